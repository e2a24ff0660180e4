from dataclasses import dataclass, field, make_dataclass, replace

import anyio
import pytest
from pydantic import BaseModel, ConfigDict

from guardbus import Bus, ConfigError, Guard, Output, guard
from guardbus_contract.support import allows, hooked

pytestmark = pytest.mark.anyio

IDLE = hooked(on_input=allows)


@dataclass(frozen=True)
class Count:
    n: int = 0


def bump(count):
    return replace(count, n=count.n + 1)


class Counter(Guard):
    def __init__(self):
        self.seen = []

    async def on_output(self, event, run):
        self.seen.append(
            (run.state.update(Count, bump).n, (await run.session.update(Count, bump)).n)
        )


async def turns(guards, *sessions, store=":memory:"):
    async with Bus(guards, store=store) as bus:
        for session in sessions:
            async with bus.run(session=session) as run:
                await run.check(Output("one"))
                await run.check(Output("two"))


async def test_run_state_starts_afresh_and_session_state_outlasts_a_restart(tmp_path):
    counter = Counter()
    await turns([counter], "a", "b", store=tmp_path / "bus.db")
    await turns([counter], "a", store=tmp_path / "bus.db")
    assert counter.seen == [(1, 1), (2, 2), (1, 1), (2, 2), (1, 3), (2, 4)]


async def test_twins_and_shadows_do_not_trample_each_other():
    twins = [Counter(), Counter(), Counter().using(name="x"), Counter().using(name="x")]
    twins.append(Counter().using(shadow=True))
    await turns(twins, "a")
    assert [twin.seen for twin in twins] == [[(1, 1), (2, 2)]] * 5


async def test_named_twins_keep_their_session_state_when_they_swap_places(tmp_path):
    first, second = Counter().using(name="a"), Counter().using(name="b")
    await turns([first, Counter().using(name="c")], "s", store=tmp_path / "bus.db")
    await turns([second, first], "s", store=tmp_path / "bus.db")
    assert (first.seen[-1], second.seen[-1]) == ((2, 4), (2, 2))


async def test_different_guards_share_state_by_its_type():
    seen = []

    @guard
    def writes(event: Output, run):
        run.state.update(Count, bump)

    @guard
    def reads(event: Output, run):
        seen.append(run.state.get(Count).n)

    await turns([writes, reads], "a")
    assert seen == [1, 2]


async def test_concurrent_updates_of_one_session_are_all_kept(tmp_path):
    async def one():
        async with bus.run(session="s") as run:
            await run.session.update(Count, bump)

    async with Bus([IDLE], store=tmp_path / "bus.db") as bus:
        async with anyio.create_task_group() as tasks:
            for _ in range(40):
                tasks.start_soon(one)
        async with bus.run(session="s") as run:
            assert await run.session.get(Count) == Count(40)


def version(**fields):
    return make_dataclass(
        "Prefs", [(n, type(v), field(default=v)) for n, v in fields.items()], frozen=True
    )


async def test_a_class_may_gain_and_lose_fields_but_a_changed_type_is_named():
    old, new = version(colour="red", size=1), version(size=1, muted=False)
    async with Bus([IDLE], store=":memory:").run(session="s") as run:
        await run.session.update(old, lambda _: old("blue", 2))
        assert await run.session.update(new, lambda prefs: replace(prefs, muted=True)) == new(
            2, True
        )
        assert await run.session.get(old) == old("blue", 2)
        with pytest.raises(ConfigError, match="in: colour") as raised:
            await run.session.get(version(colour=0))
    assert "blue" not in str(raised.value)


async def test_a_frozen_pydantic_model_is_a_state_too():
    class Allowed(BaseModel):
        model_config = ConfigDict(frozen=True, extra="forbid")
        tools: frozenset[str] = frozenset()

    async with Bus([IDLE], store=":memory:").run(session="s") as run:
        await run.session.update(Allowed, lambda _: Allowed(tools={"refund"}))
        assert (await run.session.get(Allowed)).tools == frozenset({"refund"})


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda run: run.state.get(dict), "frozen=True"),
        (lambda run: run.state.get(make_dataclass("Loose", [])), "frozen=True"),
        (lambda run: run.state.get(make_dataclass("Needy", ["n"], frozen=True)), "default"),
        (lambda run: run.state.update(Count, lambda count: count.n + 1), "must return a Count"),
        (lambda run: run.session, "needs a session"),
    ],
)
async def test_a_wrong_state_names_the_fix(mistake, fix):
    async with Bus([IDLE], store=":memory:").run() as run:
        with pytest.raises(ConfigError, match=fix):
            mistake(run)


async def test_state_from_a_newer_format_is_refused_and_kept():
    async with Bus([IDLE], store=":memory:").run(session="s") as run:
        await run.session.update(Count, bump)
        [key] = await run.store.keys("")
        newer = await run.store.update(key, lambda stored: stored | {"version": 2})
        with pytest.raises(ConfigError, match="newer"):
            await run.session.update(Count, bump)
        assert await run.store.update(key, lambda stored: stored) == newer
