"""A guard keeps its name, its state and its approvals when the list round it changes."""

from dataclasses import dataclass

import pytest

from guardbus import Approval, Ask, Bus, Guard, Input
from guardbus.adapter import Paused, Turn
from guardbus.stores import open_store
from tests.core.support import CALL, Tool

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class Seen:
    words: tuple[str, ...] = ()


class Notes(Guard):
    """Notes the inputs that start with its name, and tells what it has."""

    async def on_input(self, event, run):
        name = self.guard_options.name or "unnamed"
        if event.text.startswith(name):
            await run.session.update(Seen, lambda seen: Seen((*seen.words, event.text)))
        run.emit((name, (await run.session.get(Seen)).words))


class Other(Notes):
    pass


async def say(guards, store, text):
    async with Bus(guards, store=store).run(session="s") as run:
        with run.listen() as notices:
            await run.check(Input(text))
        return dict([notice.value async for notice in notices])


WEB, UPLOADS = Notes().using(name="web"), Notes().using(name="uploads")


@pytest.mark.parametrize("pair", [(WEB, UPLOADS), (UPLOADS, WEB)])
async def test_a_named_guard_keeps_its_state_whatever_its_neighbours(pair):
    store = open_store(":memory:")
    await say([WEB], store, "web 1")
    assert await say(pair, store, "look") == {"web": ("web 1",), "uploads": ()}
    await say(pair, store, "uploads 1")
    assert await say(pair, store, "web 2") == {"web": ("web 1", "web 2"), "uploads": ("uploads 1",)}
    assert await say([WEB], store, "look") == {"web": ("web 1", "web 2")}
    assert await say([UPLOADS], store, "look") == {"uploads": ("uploads 1",)}


@pytest.mark.parametrize("pair", [(WEB, UPLOADS), (UPLOADS, WEB)])
async def test_each_instance_starts_from_a_copy_of_state_that_names_no_writer(pair):
    store, old = open_store(":memory:"), {"version": 1, "fields": {"words": ["old"]}}
    await store.update(f"state/s//{__name__}.Seen", lambda _: old)
    assert await say(pair, store, "web 1") == {"web": ("old", "web 1"), "uploads": ("old",)}
    after = await say(pair, store, "uploads 1")
    assert after == {"web": ("old", "web 1"), "uploads": ("old", "uploads 1")}


async def test_what_a_named_twin_stored_under_its_own_name_is_still_its_own():
    store, old = open_store(":memory:"), {"version": 1, "fields": {"words": ["old"]}}
    await store.update(f"state/s/web/{__name__}.Seen", lambda _: old)
    assert await say([WEB, UPLOADS], store, "look") == {"web": ("old",), "uploads": ()}


@pytest.mark.parametrize("other", [Other(), Other().using(name="other")])
async def test_guards_of_different_classes_share_state(other):
    assert set((await say([WEB, other], open_store(":memory:"), "web 1")).values()) == {("web 1",)}


async def test_an_unnamed_guard_keeps_its_state_beside_a_named_one():
    store, pair = open_store(":memory:"), [UPLOADS, Notes()]
    await say(pair, store, "uploads 1")
    assert await say(pair, store, "unnamed 1") == {
        "uploads": ("uploads 1",),
        "unnamed": ("unnamed 1",),
    }
    assert await say([Notes()], store, "look") == {"unnamed": ("unnamed 1",)}


class Limit(Guard):
    def __init__(self, above):
        self.above = above

    def describe_settings(self):
        return {"above": self.above}

    def before_tool(self, call, run):
        return Ask("large") if call.args["amount"] > self.above else None


async def test_namesakes_are_numbered_and_a_shadow_renames_none():
    records = []
    bus = Bus([Limit(7).using(shadow=True), Limit(8), Limit(9)], observers=[records.append])
    async with bus.run() as run:
        await run.check(CALL)
    assert [hop.name for hop in records[0].hops] == ["Limit #3", "Limit", "Limit #2"]
    assert "Limit #3 (shadow), Limit, Limit #2" in bus.explain()


@pytest.mark.parametrize(
    ("deployed", "runs"),
    [
        ([Limit(1).using(shadow=True), Limit(1)], True),
        ([Limit(100), Limit(1)], True),
        ([Limit(2)], True),
        ([Limit(2), Limit(1)], False),  # the new guard's ask has not been seen
    ],
)
async def test_an_approval_follows_the_guard_that_asked(deployed, runs):
    def turn(guards):
        return Turn(Bus(guards, store=store, approver="pause"), session="s", can_pause=True)

    store, tool = open_store(":memory:"), Tool()
    with pytest.raises(Paused) as paused:
        await turn([Limit(1)]).tool(CALL, tool)
    resuming = turn(deployed).tool(CALL, tool, resumed=(paused.value.request.id, Approval(True)))
    if runs:
        await resuming
    else:
        with pytest.raises(Paused):
            await resuming
    assert len(tool.calls) == runs
