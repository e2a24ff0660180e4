"""Namespaces, erasure and the expiry of session state."""

import time
from dataclasses import dataclass

import anyio
import pytest

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, Input, Message, ModelCall, ToolCall
from guardbus.adapter import Paused, Turn
from guardbus.stores import open_store
from guardbus_contract.leaks import holds
from guardbus_contract.support import allows, hooked
from guardbus_guards import PII, TrimHistory
from tests.core.support import Tool

pytestmark = pytest.mark.anyio


@dataclass(frozen=True)
class Last:
    said: str = ""


async def remembers(event, run):
    await run.session.update(Last, lambda _: Last(event.text))


def service(store, **options):
    guards = [
        hooked(on_input=remembers, before_tool=lambda call, run: Ask("sure")),
        TrimHistory(1, summarize=lambda messages: messages[0].text),
        PII(action="pseudonymize", scan=["input"]),
    ]
    return Bus(guards, store=store, approver=ApprovalQueue(), **options)


async def answers(call):
    return "Done."


async def talk(bus, session, who, **tags):
    """Leaves `who` in a vault, session state, a summary and a request."""
    async with Turn(bus, session=session, tags=tags, can_pause=True) as turn:
        await turn.check(Input(f"{who}@example.org"))
        history = [Message(role, who) for role in ("user", "assistant") * 2]
        await turn.model(ModelCall([*history, Message("user", "and?")]), answers)
        with pytest.raises(Paused):
            await turn.tool(ToolCall("mail", {"to": who}), Tool())


@pytest.mark.parametrize(
    ("whose", "sessions"),
    [
        ({"tags": {"customer": "c/1"}}, ("s", "s/2")),
        ({"tags": {"tenant": "t", "customer": "c/1"}}, ("s", "s/2")),
        ({"session": "s"}, ("s",)),
    ],
)
async def test_forgetting_removes_those_conversations_and_no_other(whose, sessions):
    store = open_store(":memory:")
    bus = service(store)
    await talk(bus, "s", "mira", tenant="t", customer="c/1")
    await talk(bus, "s/2", "noor", tenant="t", customer="c/1")
    await talk(bus, "s2", "omar", tenant="t", customer="c/10")
    await bus.approvals.decide((await bus.approvals.pending())[0], False, note="mira")
    gone = await Bus([hooked(on_input=allows)], store=store).forget(**whose)
    counts = {gone.vaults, gone.states, gone.summaries, gone.requests}
    assert (gone.sessions, counts) == (sessions, {len(sessions)})
    kept = [who for who in ("mira", "noor", "omar") if holds(store, who)]
    assert kept == ["noor", "omar"][len(sessions) - 1 :]
    assert len(await bus.approvals.pending()) == len(kept)
    assert (await bus.forget(**whose)).sessions == ()


async def test_a_session_is_found_by_tags_that_only_a_later_run_had():
    bus = service(":memory:")
    await talk(bus, "s", "mira")
    assert (await bus.forget(tags={"customer": 17})).sessions == ()
    async with bus.run(session="s", tags={"customer": 17}):
        pass
    assert (await bus.forget(session="s", tags={"customer": 18})).sessions == ()
    assert (await bus.forget(tags={"customer": 17})).requests == 1
    assert not holds(bus.store, "mira")


@pytest.mark.parametrize("whose", [{}, {"tags": {}}, {"session": ""}, {"tags": {"customer": ""}}])
async def test_an_empty_forget_is_refused(whose):
    with pytest.raises(ConfigError):
        await service(":memory:").forget(**whose)


async def test_namespaces_share_nothing():
    store = open_store(":memory:")
    buses = [service(store, namespace=name) for name in ("a", "a/b", None)]
    for bus, who in zip(buses, ("mira", "noor", "omar"), strict=True):
        await talk(bus, "s", who, customer="c")
    [request] = await buses[0].approvals.pending()
    with pytest.raises(ConfigError, match="namespace"):
        await buses[1].approvals.decide(request, True)
    await buses[0].forget(tags={"customer": "c"})
    await buses[2].forget(session="s")
    assert [holds(store, who) for who in ("mira", "noor", "omar")] == [False, True, False]
    for wrong in ({"namespace": ""}, {"namespace": 7}, {"session_ttl": 0}):
        with pytest.raises(ConfigError, match=next(iter(wrong))):
            service(store, **wrong)


async def test_session_state_expires_some_time_after_its_last_use(monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(time, "time", lambda: now[0])
    bus, seen = Bus([hooked(on_input=allows)], store=":memory:", session_ttl=100), []
    async with bus.run(session="s") as run:
        await run.session.update(Last, lambda _: Last("hello"))
        for wait in (90, 90, 101):
            now[0] += wait
            seen.append((await run.session.get(Last)).said)
    assert seen == ["hello", "hello", ""]


async def test_an_outage_of_the_store_alone_does_not_stop_a_tagged_run(caplog):
    class Down:
        async def update(self, key, change, *, ttl=None):
            raise ConnectionError

        keys = update

    async with Bus([hooked(on_input=allows)], store=Down()).run(session="s", tags={"a": "b"}):
        assert "forget(tags=) misses" in caplog.text


async def test_one_customer_is_listed_and_forgotten_without_reading_the_rest_of_the_tenant():
    class Watched:
        inner, touched = open_store(":memory:"), set()
        keys = inner.keys

        async def update(self, key, change, *, ttl=None):
            self.touched.add(key)
            return await self.inner.update(key, change, ttl=ttl)

    bus, whose = service(Watched()), {"tenant": "t", "customer": "mira"}
    for who in ("mira", "noor"):
        await talk(bus, who, who, tenant="t", customer=who)
    [_, other] = await bus.approvals.pending()
    Watched.touched.clear()
    assert len(await bus.approvals.pending(tags=whose)) == 1
    assert (await bus.forget(tags=whose)).requests == 1
    assert [key for key in Watched.touched if other.id in key] == []


@pytest.mark.parametrize(("seconds", "found"), [(0.01, 20), (999, 0)], ids=["busy", "silent"])
async def test_a_run_waits_to_be_listed_while_the_store_answers(
    monkeypatch, caplog, seconds, found
):
    class OneAtATime:
        inner, turn = open_store(":memory:"), anyio.Lock()
        keys = inner.keys

        async def update(self, key, change, *, ttl=None):
            async with self.turn:
                await anyio.sleep(seconds)
            return await self.inner.update(key, change, ttl=ttl)

    async def start(session):
        async with bus.run(session=session, tags={"customer": "c"}):
            pass

    monkeypatch.setattr("guardbus._engine.sessions._PATIENCE", 0.2)
    bus = Bus([hooked(on_input=allows)], store=OneAtATime())
    async with anyio.create_task_group() as tasks:
        for n in range(20):
            tasks.start_soon(start, str(n))
    gone = await Bus(bus.guards, store=OneAtATime.inner).forget(tags={"customer": "c"})
    assert (len(gone.sessions), len(caplog.records)) == (found, 20 - found)
