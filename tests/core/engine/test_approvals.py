import hashlib
import json
from dataclasses import replace
from datetime import date

import anyio
import pytest

from guardbus import Approval, Ask, Bus, ConfigError, Denied, Deny, GuardFailed, ToolCall
from guardbus.adapter import Paused, Turn
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, crashes, hooked
from tests.core.support import CALL, Tool, call

pytestmark = pytest.mark.anyio

ASKS = hooked(before_tool=lambda call, run: Ask("large"))
WHO = {"session": "s-1", "tags": {"customer": "c-17"}}


@pytest.mark.parametrize(
    "approver", [lambda request: "no", lambda request: None, crashes, lambda request: Approval(1)]
)
async def test_only_a_plain_yes_approves(approver):
    tool, records = Tool(), []
    with pytest.raises(GuardFailed, match="approver") as raised:
        await call([ASKS], tool, approver=approver, observers=[records.append])
    assert (tool.calls, records[-1].verdict) == ([], "failed")
    assert not holds(raised.value, SECRET)


async def test_an_unanswered_request_lapses():
    async def approver(request):
        await anyio.sleep_forever()

    tool = Tool()
    with pytest.raises(Denied, match="approval_expired"):
        await call([ASKS], tool, approver=approver, approval_ttl=0.01)
    assert tool.calls == []


async def test_each_call_is_asked_about_anew():
    answers, tool = [False, True], Tool()
    async with Bus([ASKS], approver=lambda request: answers.pop()).run() as run:
        await run.call(CALL, tool)
        with pytest.raises(Denied, match="approval_rejected"):
            await run.call(CALL, tool)
    assert len(tool.calls) == 1


async def test_a_pause_without_a_host_is_refused():
    with pytest.raises(ConfigError, match="inline approver"):
        await call([ASKS], Tool(), approver="pause", store=":memory:")


async def pause(bus, subject=CALL):
    with pytest.raises(Paused) as paused:
        await Turn(bus, can_pause=True, **WHO).tool(subject, Tool())
    return paused.value.request


async def resume(bus, request, subject=CALL, approved=True, **who):
    tool = Tool()
    turn = Turn(bus, can_pause=True, **WHO | who)
    result = await turn.tool(subject, tool, resumed=(request.id, Approval(approved)))
    assert bool(tool.calls) == (result.error is None)
    return result.value["error"]["code"] if result.error else result.value


@pytest.fixture
def bus():
    return Bus([ASKS], approver="pause", store=":memory:")


@pytest.mark.parametrize(
    "other",
    [
        {"session": "s-2"},
        {"tags": {"customer": "c-18"}},
        {"subject": ToolCall("transfer", CALL.args)},
        {"subject": ToolCall("refund", {"amount": 6})},
        {"subject": ToolCall("refund", {"amount": "5"})},
    ],
)
async def test_a_grant_is_bound_to_the_session_the_tags_the_tool_and_the_arguments(bus, other):
    request = await pause(bus)
    assert await resume(bus, request, **other) == "approval_mismatch"
    assert await resume(bus, request) == "approval_expired"


async def test_a_mismatch_says_that_the_tags_count(bus):
    resumed = (await pause(bus)).id, Approval(True)
    turn = Turn(bus, **WHO | {"tags": {"customer": "c-18"}})
    result = await turn.tool(CALL, Tool(), resumed=resumed)
    assert "tags must all be the same" in result.value["error"]["message"]


async def test_the_digest_ignores_order_but_not_nested_values(bus):
    def subject(**changed):
        return ToolCall(
            "book", {"seats": [{"n": 1}], "on": date(2030, 1, 2), "extras": {"a", "b"}} | changed
        )

    reordered = ToolCall("book", dict(reversed(subject().args.items())))
    assert await resume(bus, await pause(bus, subject()), reordered) == "paid"
    for changed in ({"seats": [{"n": 2}]}, {"on": date(2030, 1, 3)}, {"extras": {"a"}}):
        assert (
            await resume(bus, await pause(bus, subject()), subject(**changed))
            == "approval_mismatch"
        )


async def test_a_no_spends_the_grant(bus):
    request = await pause(bus)
    assert await resume(bus, request, approved=False) == "approval_rejected"
    assert await resume(bus, request) == "approval_expired"


async def test_a_grant_is_spent_even_if_no_guard_asks_any_more(bus):
    request = await pause(bus)
    lenient = Bus([hooked(before_tool=lambda call, run: None)], store=bus.store)
    assert [await resume(lenient, request) for _ in range(2)] == ["paid", "approval_expired"]


async def test_a_grant_holds_no_arguments_and_a_newer_one_is_left_alone(bus):
    request = await pause(bus, ToolCall("refund", {"note": SECRET}))
    assert (request.session_id, request.tags) == (WHO["session"], WHO["tags"])
    [key] = await bus.store.keys("grant/")
    grant = await bus.store.update(key, lambda grant: grant | {"version": 2})
    assert SECRET not in str(grant)
    assert await resume(bus, request) == "guard_failed"
    assert await bus.store.keys("grant/") == [key]


async def test_a_store_that_is_down_stops_the_run():
    class Down:
        async def update(self, key, change, *, ttl=None):
            raise ConnectionError

        async def keys(self, prefix):
            raise ConnectionError

    tool, turn = Tool(), Turn(Bus([ASKS], approver="pause", store=Down()), can_pause=True)
    await turn.tool(CALL, tool)
    assert (tool.calls, type(turn.stop)) == ([], GuardFailed)


async def test_a_guard_can_rewrite_a_call_and_ask_about_the_result():
    tool, shown = Tool(), []
    clamped = ToolCall("refund", {"amount": 1}, CALL.id)
    guard = hooked(
        before_tool=lambda call, run: Ask("large", call=clamped) if run.can_ask else None
    )
    await call([guard], tool, approver=lambda request: shown.append(request.call) or True)
    await call([guard], tool)
    assert (shown, tool.calls) == ([clamped], [clamped, CALL])
    with pytest.raises(GuardFailed, match="cannot be applied"):
        await call([hooked(reserve=lambda attempt, run: Ask("large", call=clamped))], tool)


def decisions(records):
    chosen = [record for record in records if record.hook == "approval"]
    assert {(record.tool, record.hops[0].name) for record in chosen} == {("refund", "approver")}
    return [(record.verdict, record.code, record.hops[0].details) for record in chosen]


@pytest.mark.parametrize(
    ("answer", "decision"),
    [
        (True, ("allow", None, None)),
        (Approval(True, by="desk-4"), ("allow", None, {"by": "desk-4"})),
        (Approval(False, by="desk-4"), ("deny", "approval_rejected", {"by": "desk-4"})),
        ("yes", ("failed", None, None)),
    ],
)
async def test_an_inline_answer_is_recorded_with_who_gave_it_and_how_long_it_took(answer, decision):
    async def approver(request):
        await anyio.sleep(0.002)
        return answer

    records = []
    await Turn(Bus([ASKS], approver=approver, observers=[records.append])).tool(CALL, Tool())
    assert decisions(records) == [decision]
    assert 1e6 < records[1].hops[0].nanoseconds < 5e9


async def test_each_step_of_a_pause_is_recorded():
    records = []
    bus = Bus([ASKS], approver="pause", store=":memory:", observers=[records.append])
    approved, rejected, altered = [await pause(bus) for _ in range(3)]
    await Turn(bus, **WHO).tool(CALL, Tool(), resumed=(approved.id, Approval(True, by="desk-4")))
    await resume(bus, approved)
    await resume(bus, rejected, approved=False)
    await resume(bus, altered, replace(CALL, args={}))
    assert decisions(records) == [
        *[("ask", "large", None)] * 3,
        ("allow", None, {"by": "desk-4"}),
        *[("deny", f"approval_{why}", None) for why in ("expired", "rejected", "mismatch")],
    ]


async def test_with_no_approver_the_first_ask_becomes_the_deny():
    records, first = [], hooked(before_tool=lambda call, run: Ask("new", "A new customer."))
    with pytest.raises(Denied, match="by approver at approval:") as raised:
        await call([first, ASKS], Tool(), observers=[records.append])
    assert raised.value.verdict == Deny("new", "A new customer.")
    assert decisions(records) == [("deny", "new", None)]


async def test_an_approver_that_answers_nonsense_is_told_what_to_return():
    with pytest.raises(GuardFailed, match="'approver' failed in approval: it returned str"):
        await call([ASKS], Tool(), approver=lambda request: "yes")


async def test_nobody_is_asked_about_a_run_that_has_been_halted():
    asked, halts = [], hooked(before_tool=lambda call, run: run.halt("stop", "Stop."))
    with pytest.raises(Denied, match="stop"):
        await call([ASKS, halts], Tool(), approver=lambda request: asked.append(request) or True)
    assert asked == []


async def test_only_the_guard_that_asked_is_told_of_the_approval():
    def cap(name, verdict):
        def reserve(attempt, run):
            seen.append((name, attempt.approved))
            return None if attempt.approved else verdict

        return hooked(reserve=reserve)

    seen = []
    await call([cap("asks", Ask("large")), cap("quiet", None)], Tool(), approver=lambda _: True)
    assert seen == [("asks", False), ("quiet", False), ("asks", True), ("quiet", False)]


async def test_a_grant_lapses_in_the_store():
    bus = Bus([ASKS], approver="pause", store=":memory:", approval_ttl=0.001)
    request = await pause(bus)
    await anyio.sleep(0.03)
    assert await resume(bus, request) == "approval_expired"


async def test_a_paused_run_ends_as_paused():
    heard = []
    guards = [ASKS, hooked(on_end=lambda outcome, run: heard.append(outcome))]
    turn = Turn(Bus(guards, approver="pause", store=":memory:"), can_pause=True)
    with pytest.raises(Paused, match="refund waits"):
        await turn.tool(CALL, Tool())
    await turn.end()
    assert heard == ["paused"]


async def test_an_answer_on_a_bus_with_no_store_stops_the_run(bus):
    request, turn = await pause(bus), Turn(Bus([ASKS]))
    with pytest.raises(ConfigError, match="store=") as raised:
        await turn.reject(CALL, request.id)
    assert turn.stop is raised.value


async def test_a_store_that_never_answers_stops_the_run(bus, monkeypatch):
    async def update(self, key, change, *, ttl=None):
        await anyio.sleep_forever()

    monkeypatch.setattr("guardbus._engine.grants._STORE_SECONDS", 0.001)
    monkeypatch.setattr(type(bus.store), "update", update)
    turn = Turn(bus, can_pause=True)
    await turn.tool(CALL, Tool())
    assert "'approver' failed in approval: the store raised TimeoutError" in str(turn.stop)


@pytest.mark.parametrize("cancelled", [False, True])
async def test_a_run_that_is_stopped_after_a_pause_voids_its_grant(bus, cancelled, monkeypatch):
    async def slowly(self, *arguments, **options):
        await anyio.lowlevel.checkpoint()
        return await update(self, *arguments, **options)

    update = type(bus.store).update
    monkeypatch.setattr(type(bus.store), "update", slowly)
    turn = Turn(bus, can_pause=True, **WHO)
    with pytest.raises(Paused) as paused:
        await turn.tool(CALL, Tool())
    turn.run.halt("stop", "Stop.")
    with anyio.CancelScope() as scope:
        if cancelled:
            scope.cancel()
        await turn.end()
    assert await resume(bus, paused.value.request) == "approval_expired"


@pytest.mark.parametrize("waiting_for", ["approver", "store"])
async def test_a_cancellation_is_no_failure_of_the_approver_or_the_store(waiting_for, monkeypatch):
    async def cancels(*arguments, **options):
        scope.cancel()
        await anyio.lowlevel.checkpoint()

    bus = Bus([ASKS], approver="pause" if waiting_for == "store" else cancels, store=":memory:")
    monkeypatch.setattr(type(bus.store), "update", cancels)
    turn = Turn(bus, can_pause=True)
    with anyio.CancelScope() as scope:
        await turn.tool(CALL, Tool())
    assert (scope.cancelled_caught, turn.stop) == (True, None)


async def test_the_digest_is_of_json_that_any_process_and_release_would_write(bus):
    await pause(bus, ToolCall("book", {"seats": ({"n": 1},), "rows": {9, 1}, "note": None}))
    [key] = await bus.store.keys("grant/")
    arguments = {"'note'": None, "'rows'": ["1", "9"], "'seats'": [{"'n'": 1}]}
    bound = json.dumps([WHO["session"], WHO["tags"], "book", arguments])
    grant = await bus.store.update(key, lambda grant: grant)
    assert grant["digest"] == hashlib.sha256(bound.encode()).hexdigest()


async def test_an_answer_on_a_bus_with_another_store_is_a_wrong_set_up(bus):
    request, turn = await pause(bus), Turn(Bus([ASKS], store=":memory:"), **WHO)
    await turn.tool(CALL, Tool(), resumed=(request.id, Approval(True)))
    assert isinstance(turn.stop, ConfigError)
    assert "another store" in str(turn.stop)


async def test_a_grant_that_is_in_the_store_counts_even_if_the_stores_id_is_lost(bus):
    request = await pause(bus)
    await bus.store.update("store-id", lambda _: None)
    assert await resume(bus, request) == "paid"


async def test_an_ask_that_nobody_can_approve_keeps_its_details():
    asks = hooked(before_tool=lambda call, run: Ask("large", details={"limit": 5}))
    with pytest.raises(Denied) as raised:
        await call([asks], Tool())
    assert raised.value.verdict.details == {"limit": 5}
