"""What around hooks and reservations can rely on, and what an adapter gets from one tool call."""

import time
from contextlib import suppress
from dataclasses import replace

import anyio
import pytest

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Denied,
    Deny,
    GuardFailed,
    ModelCall,
    ModelResult,
    Ok,
    Rewrite,
    ToolCall,
    ToolResult,
)
from guardbus.adapter import WITHHELD, Turn, serialised_returns
from guardbus_contract.support import NO, allows, crashes, hooked
from tests.core.support import CALL, Tool, call

pytestmark = pytest.mark.anyio


async def test_an_around_hook_may_return_any_awaitable():
    class Later:
        def __init__(self, call, proceed, run):
            self.work = proceed(call)

        def __await__(self):
            return self.work.__await__()

    guard = hooked(around_tool=lambda call, proceed, run: Later(call, proceed, run))
    assert (await call([guard], Tool())).value == "paid"


async def test_an_around_hook_that_returns_nothing_is_told_so():
    with pytest.raises(GuardFailed, match=r"it returned None\. Return"):
        await call([hooked(around_tool=allows)], Tool())


async def test_proceed_raises_a_refusal_and_is_repeatable_only_before_it():
    async def around(call, proceed, run):
        seen.append(proceed.repeatable)
        try:
            await proceed(call)
        except Denied as denied:
            seen.extend([denied.verdict, proceed.repeatable])

    seen = []
    with pytest.raises(Denied):
        await call([hooked(around_tool=around, reserve=lambda attempt, run: NO)], Tool())
    assert seen == [True, NO, False]


async def test_a_shadow_is_shown_the_result_once():
    async def around(call, proceed, run):
        seen.append((await proceed(call)).value)
        with suppress(GuardFailed):
            seen.append(await proceed(call))

    seen = []
    await call([hooked(around_tool=around).using(shadow=True)], Tool())
    assert seen == ["paid"]


async def test_a_shadow_that_allows_a_reservation_is_recorded_as_a_shadow():
    records = []
    await call([hooked(reserve=allows).using(shadow=True)], Tool(), observers=[records.append])
    hops = [hop for record in records if record.hook == "reserve" for hop in record.hops]
    assert [(hop.verdict, hop.shadow) for hop in hops] == [("allow", True)]


async def test_a_reservation_that_no_guard_looks_at_leaves_no_record():
    records, guard = [], hooked(reserve=allows, around_tool=crashes).using(tools=["other"])
    await call([guard], Tool(), observers=[records.append])
    assert not {"reserve", "around_tool"} & {record.hook for record in records}


async def test_an_attempt_cannot_be_rewritten_by_way_of_an_ask():
    with pytest.raises(GuardFailed, match="Attempt cannot replace Attempt"):
        await call([hooked(reserve=lambda attempt, run: Ask("large", call=attempt))], Tool())


async def test_a_wrong_set_up_in_one_settle_skips_no_other():
    settled = []
    needs_a_store = hooked(settle=lambda settlement, run: run.store)
    with pytest.raises(ConfigError, match="needs a store"):
        await call([needs_a_store, hooked(settle=lambda s, run: settled.append(s.status))], Tool())
    assert settled == ["done"]


class Stalls(Tool):
    """Cancels `scope`, as a deadline would while the tool is at work."""

    async def __call__(self, call):
        self.calls.append(call)
        self.scope.cancel()
        await anyio.lowlevel.checkpoint()


def gives_up(tool, times):
    async def around(call, proceed, run):
        for _ in range(times):
            with anyio.CancelScope() as tool.scope:
                await proceed(call)
        return ToolResult(call, error=TimeoutError())

    return hooked(around_tool=around)


@pytest.mark.parametrize("blocking", [False, True])
async def test_a_call_that_was_given_up_is_refused_next_time_only_if_it_blocks(blocking):
    tool = Stalls()
    turn = Turn(Bus([gives_up(tool, times=1)]))
    await turn.tool(CALL, tool, blocking=blocking)
    again = await turn.tool(CALL, tool, blocking=blocking)
    if blocking:
        assert (len(tool.calls), again.value["error"]["code"]) == (1, "outcome_unknown")
    else:
        assert len(tool.calls) == 2


async def test_a_hook_cannot_repeat_a_blocking_call_that_it_gave_up():
    tool = Stalls()
    turn = Turn(Bus([gives_up(tool, times=2)]))
    await turn.tool(CALL, tool, blocking=True)
    assert len(tool.calls) == 1
    assert "no further attempt was allowed" in str(turn.stop)


async def test_no_guard_is_asked_about_a_call_in_a_run_that_has_stopped():
    seen = []
    turn = Turn(Bus([hooked(before_tool=lambda call, run: seen.append(call))]))
    turn.run.halt("stop", "Stop.")
    assert (await turn.tool(CALL, Tool())).value["error"]["code"] == "stop"
    assert seen == []


@pytest.mark.parametrize(
    ("hook", "code"), [("before_tool", "guard_failed"), ("after_tool", WITHHELD.code)]
)
async def test_after_a_guard_failure_the_model_reads_whether_the_tool_ran(hook, code):
    result = await Turn(Bus([hooked(**{hook: crashes})])).tool(CALL, Tool())
    assert result.value["error"]["code"] == code


async def test_the_tool_is_asked_whether_it_accepts_rewritten_arguments_only():
    clamp = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"amount": 1})))
    for guard in (clamp, hooked(before_tool=allows)):
        turn = Turn(Bus([guard]))
        result = await turn.tool(CALL, Tool(), accepts=lambda call: call.args["amount"] == 1)
        assert result.value == "paid"


async def test_a_rewrite_that_the_tool_cannot_take_is_on_the_record():
    records = []
    guard = hooked("Clamp", before_tool=lambda call, run: Rewrite(replace(call, args={})))
    turn = Turn(Bus([guard], observers=[records.append]))
    await turn.tool(CALL, Tool(), accepts=lambda call: False)
    assert turn.stop.hook == records[-1].hook == "before_tool"
    assert (records[-1].verdict, records[-1].guard) == ("failed", "Clamp")


async def test_a_result_that_the_adapter_has_built_is_taken_as_that_of_the_checked_call():
    built = ToolResult(ToolCall("other"), "paid", extras=["receipt"])
    assert await Turn(Bus([hooked(after_tool=allows)])).tool(CALL, Tool(built)) == replace(
        built, call=CALL
    )


async def test_what_a_sub_runs_tool_returns_is_not_taken_for_its_parents():
    async def invoke(call):
        return str(Ok("paid"))

    with serialised_returns() as parents:
        await call([hooked(after_tool=allows)], invoke)
    assert parents == []


async def test_a_batch_keeps_the_tools_own_failure_when_on_error_ends_the_run():
    batches, error = [], OSError()
    guard = hooked(
        on_error=lambda failure, run: Deny("too_many"),
        after_batch=lambda batch, run: batches.append(batch),
    )

    async def model(call):
        return ModelResult(call, tool_calls=[CALL])

    turn = Turn(Bus([guard]))
    await turn.model(ModelCall(), model)
    await turn.tool(CALL, Tool(error))
    assert [result.error for batch in batches for result in batch.results] == [error]


async def test_a_note_reaches_the_hop_of_its_own_guard_and_attempt_only():
    async def reserve(attempt, run):
        run.note(attempt, held=attempt.call.args["amount"])
        await anyio.sleep(0)

    def settle(settlement, run):
        run.note(settlement.attempt, charged=1)

    def note_and_crash(attempt, run):
        run.note(attempt, held="lost")
        raise KeyError

    records = []
    guards = [
        hooked("Cap", reserve=reserve, settle=settle),
        hooked("Broken", reserve=note_and_crash).using(fail_open=True),
        hooked("Silent", reserve=allows, settle=allows),
    ]
    bus = Bus(guards, observers=[records.append])
    async with bus.run() as run, anyio.create_task_group() as tasks:
        for amount in (1, 2):
            tasks.start_soon(run.call, ToolCall("refund", {"amount": amount}, str(amount)), Tool())
    ends = {
        (r.hook, r.call_id): (r.verdict, r.hops[0].details, r.hops[-1].details)
        for r in records
        if r.hops
    }
    assert [ends["reserve", id] for id in "12"] == [("allow", {"held": n}, None) for n in (1, 2)]
    assert ends["settle", "1"] == ("allow", {"charged": 1}, None)


@pytest.mark.parametrize("hook", ["before_tool", "reserve", "settle"])
async def test_the_time_limit_stops_in_an_untimed_block_and_then_runs_on(hook):
    def guard(afterwards):
        async def wait(event, run):
            with run.untimed():
                await anyio.sleep(0.3)
            await afterwards()

        return hooked(**{hook: wait}).using(timeout=0.2)

    assert (await call([guard(anyio.lowlevel.checkpoint)], Tool())).value == "paid"
    with pytest.raises(GuardFailed):
        await call([guard(anyio.sleep_forever)], Tool())


async def test_a_hook_is_not_timed_while_a_busy_event_loop_keeps_its_task_from_starting():
    async def hog():
        time.sleep(0.3)

    def settle(settlement, run):
        tasks.start_soon(hog)
        return later()

    async def later():
        return None

    async with anyio.create_task_group() as tasks:
        assert (await call([hooked(settle=settle).using(timeout=0.2)], Tool())).value == "paid"
