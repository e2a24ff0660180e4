import logging
import traceback

import anyio
import pytest

from guardbus import Bus, Denied, GuardFailed, Input, Memory, Message, Output, ToolCall, guard
from guardbus_guards.aiceberg import _transport

from .support import ask, returning

pytestmark = pytest.mark.anyio

CARD = "5555 5555 5555 4444"
STATUSES = [302, 307, 400, 401, 403, 404, 413, 422, 429, 500, 502, 503]
FAULTS = [*STATUSES, "drop", "not_json", "error_body", "no_verdict", "unknown_verdict"]


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(_transport, "FIRST_PAUSE", 0.001)


async def check_side(screen, side, text):
    async with Bus([screen]).run() as run:
        await run.check(Input(text if side == "input" else "hello"))
        await run.check(Output(text))


@pytest.mark.parametrize("side", ["input", "output"])
@pytest.mark.parametrize(
    ("switches", "text", "code"),
    [
        ({}, "forbidden", "aiceberg_blocked"),
        ({"block_word": "rejected", "signals": "absent"}, "forbidden", "aiceberg_blocked"),
        ({"block_word": " Block ", "signals": "null"}, "forbidden", "aiceberg_blocked"),
        ({"block_word": "passed"}, "forbidden", "aiceberg_blocked"),
        ({"block_word": "modified", "signals": "absent"}, "forbidden", "aiceberg_modify"),
        ({}, "private", "aiceberg_modify"),
        ({}, "dubious", "aiceberg_flagged"),
    ],
)
async def test_each_objection_denies(standin, aiceberg, side, switches, text, code):
    for name, value in switches.items():
        setattr(standin, name, value)
    with pytest.raises(Denied) as raised:
        await check_side(aiceberg(), side, text)
    assert (raised.value.verdict.code, raised.value.hook) == (code, f"on_{side}")
    assert raised.value.verdict.details == {
        "event_type": "user_agt",
        "event_id": standin.events[0].id,
    }


async def test_flagged_content_can_be_recorded_only_but_a_request_to_modify_cannot(aiceberg):
    records = []
    bus = Bus([aiceberg(flagged="flag")], observers=[records.append])
    await ask(bus, "dubious")
    assert (records[0].verdict, records[0].code) == ("flag", "aiceberg_flagged")
    with pytest.raises(Denied, match="aiceberg_modify"):
        await ask(bus, "private")


async def test_a_flag_in_a_faulty_reply_lets_nothing_through(standin, aiceberg):
    standin.fault = "error_body"
    with pytest.raises(GuardFailed):
        await ask(aiceberg(flagged="flag"), "dubious")


async def test_only_the_signal_of_the_side_that_was_sent_counts(standin, aiceberg):
    standin.extra = {"output_signal_result": "block"}
    with pytest.raises(Denied, match="on_output"):
        await check_side(aiceberg(), "output", "hello")


async def test_a_blocked_history_says_where_the_cause_is(aiceberg):
    async with Bus([aiceberg()]).run() as run:
        with pytest.raises(Denied) as raised:
            await run.check(Memory([Message("assistant", "forbidden")]))
    assert "history" in raised.value.verdict.message


@pytest.mark.parametrize("fault", FAULTS)
async def test_a_fault_stops_the_tool_unless_the_guard_fails_open(standin, aiceberg, fault):
    ran, records = [], []

    @guard
    def later(call: ToolCall, run):
        ran.append("later guard")

    async def invoke(call):
        ran.append("tool")

    standin.fault = fault
    with pytest.raises(GuardFailed, match="Aiceberg"):
        async with Bus([aiceberg(), later]).run() as run:
            await run.call(ToolCall("pay"), invoke)
    assert ran == []

    bus = Bus([aiceberg().using(fail_open=True), later], observers=[records.append])
    async with bus.run() as run:
        await run.call(ToolCall("pay"), invoke)
    assert ran == ["later guard", "tool"]
    assert [hop.verdict for hop in records[0].hops] == ["skipped", "allow"]


@pytest.mark.parametrize("fault", [500, "drop", "not_json", "error_body", "no_verdict"])
async def test_a_fault_on_the_close_withholds_the_output(standin, aiceberg, fault):
    standin.faults = [None, fault]
    with pytest.raises(GuardFailed, match="on_output"):
        await check_side(aiceberg(), "output", "hello")


@pytest.mark.parametrize("result", [None, "", True, 0, ["passed"], "pass", "not passed"])
async def test_only_the_word_passed_is_a_pass(standin, aiceberg, result):
    standin.extra = {"event_result": result}
    with pytest.raises(GuardFailed, match="event_result"):
        await ask(aiceberg())


async def test_a_refused_key_mentions_the_delay_of_new_keys(aiceberg):
    with pytest.raises(GuardFailed, match=r"401.*15 minutes"):
        await ask(aiceberg(api_key="wrong"))


@pytest.mark.parametrize(
    "switches",
    [
        {"open_without_id": True},
        {"extra": {"event_id": 7, "input_signal_result": ["odd"], "status": {}}},
        {"fault": "error_body"},
        {"fault": "no_verdict"},
        {"fault": "unknown_verdict"},
        {"fault": 403, "extra": {"event_result": "blocked"}},
        {"faults": [503], "block": [], "extra": {"input_signal_result": "block"}},
        {"refuse_close_after_block": True},
        {"faults": [None, "drop"]},
        {"faults": [None, "hang"]},
    ],
    ids=str,
)
async def test_a_delivered_block_stands_under_fail_open(standin, aiceberg, switches):
    for name, value in switches.items():
        setattr(standin, name, value.copy() if isinstance(value, list) else value)
    with pytest.raises(Denied, match="aiceberg_blocked"):
        await ask(aiceberg().using(fail_open=True, timeout=1), "forbidden")


async def test_a_service_that_never_answers_fails_at_the_guards_time_limit(standin, aiceberg):
    standin.fault = "hang"
    with anyio.fail_after(4), pytest.raises(GuardFailed, match=r"over 0\.1 s"):
        await ask(aiceberg().using(timeout=0.1))
    await ask(aiceberg().using(timeout=0.1, fail_open=True))


async def test_a_shadow_is_recorded_and_its_events_stay_paired(standin, aiceberg):
    records = []
    async with Bus([aiceberg().using(shadow=True)], observers=[records.append]).run() as run:
        result = await run.call(ToolCall("say", {"text": "forbidden"}), returning("said"))
    assert (result.value, standin.events[0].outputs) == ("said", ["said"])
    assert (records[0].verdict, records[0].hops[0].verdict) == ("allow", "deny")


@pytest.mark.parametrize("fault", [None, 400, "drop", "error_body"])
async def test_no_log_record_or_error_holds_the_content_or_the_key(
    standin, aiceberg, caplog, fault
):
    caplog.set_level(logging.DEBUG)
    standin.echo, standin.fault, records = True, fault, []
    standin.extra = {"details": CARD, "event_id": CARD}
    standin.block = [] if fault else [CARD]
    screen = aiceberg()
    with pytest.raises((Denied, GuardFailed)) as raised:
        await ask(Bus([screen], observers=[records.append]), f"my card is {CARD}")

    trace = "".join(traceback.format_exception(raised.value))
    written = f"{caplog.text} {records!r} {trace} {vars(raised.value)!r} {vars(screen)!r}"
    assert "HTTP/1.1" in caplog.text or "connect_tcp" in caplog.text
    assert CARD not in written
    assert standin.api_key not in written
