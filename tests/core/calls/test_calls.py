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
    Fail,
    Flag,
    GuardFailed,
    Message,
    ModelCall,
    ModelResult,
    Ok,
    Rewrite,
    ToolCall,
    ToolResult,
)
from guardbus.adapter import NotStarted, Turn
from guardbus_contract.support import NO, allows, crashes, hooked
from tests.core.support import CALL, Tool, call

pytestmark = pytest.mark.anyio

QUESTION = ModelCall([Message("user", "hello")])


def books(log, **hooks):
    return hooked(settle=lambda settlement, run: log.append(settlement.status), **hooks)


async def test_a_tools_exception_comes_back_in_the_result():
    error, failures = OSError("down"), []
    result = await call(
        [hooked(on_error=lambda failure, run: failures.append(failure))], Tool(error)
    )
    assert (result.value, result.error) == (None, error)
    assert [(failure.error, failure.call) for failure in failures] == [(error, CALL)]


async def test_on_error_hears_of_a_failure_whose_result_is_denied():
    failures = []
    guard = hooked(after_tool=lambda r, run: NO, on_error=lambda f, run: failures.append(f))
    with pytest.raises(Denied):
        await call([guard], Tool(OSError()))
    assert len(failures) == 1


async def test_the_application_gets_its_own_objects_and_the_tool_may_change_its_copy():
    async def invoke(call):
        call.args["items"].append(2)
        return value

    value, given, seen = {"rows": [1]}, {"items": [1]}, []
    guard = hooked(after_tool=lambda result, run: seen.append(result.call.args))
    assert (await call([guard], invoke, ToolCall("add", given))).value is value
    assert seen == [given] == [{"items": [1]}]


async def test_a_rewritten_value_is_plain_too():
    upper = hooked(after_tool=lambda result, run: Rewrite(result.map_text(str.upper)))
    value = (await call([upper], Tool({"rows": ["a"]}))).value
    assert (value, type(value), type(value["rows"])) == ({"rows": ["A"]}, dict, list)


@pytest.mark.parametrize("raised", [False, True])
async def test_ok_and_fail_are_unwrapped(raised):
    fail = Fail("Closed.", code="closed", suggestion="Call at nine.", transient=True)

    async def refuses(call):
        if raised:
            raise fail
        return fail

    guards = [hooked(after_tool=allows)]
    assert (await call(guards, Tool(Ok(7)))).value == 7
    result = await call(guards, refuses)
    error = {
        "code": "closed",
        "message": "Closed.",
        "transient": True,
        "suggestion": "Call at nine.",
    }
    assert (result.value, result.error) == ({"error": error}, fail)


@pytest.mark.parametrize(
    "around",
    [
        lambda call, proceed, run: None,
        lambda call, proceed, run: "paid",
        lambda call, proceed, run: proceed(replace(call, args={"amount": 500})),
        lambda call, proceed, run: proceed(QUESTION),
    ],
)
async def test_an_around_hook_that_misbehaves_fails_the_run(around):
    tool = Tool()
    with pytest.raises(GuardFailed, match="around_tool"):
        await call([hooked(around_tool=around)], tool)
    assert tool.calls == []


@pytest.mark.parametrize("proceeds", [False, True])
async def test_an_around_hook_that_fails_open_leaves_the_call_made_once(proceeds):
    async def around(call, proceed, run):
        if proceeds:
            await proceed(call)
        raise KeyError

    tool = Tool()
    assert (await call([hooked(around_tool=around).using(fail_open=True)], tool)).value == "paid"
    assert len(tool.calls) == 1


async def test_a_hook_that_fails_open_after_cutting_the_call_short_does_not_repeat_it():
    async def around(call, proceed, run):
        with anyio.fail_after(0.01):
            return await proceed(call)

    async def slow(call):
        started.append(call)
        await anyio.sleep_forever()

    started = []
    result = await call([hooked(around_tool=around).using(fail_open=True)], slow)
    assert (len(started), str(result.error)) == (1, "The outcome is unknown.")


async def test_an_around_hook_has_no_time_limit_and_may_answer_by_itself():
    async def cached(call, proceed, run):
        await anyio.sleep(0.02)
        return ToolResult(ToolCall("other"), "cached")

    tool = Tool()
    result = await call([hooked(around_tool=cached).using(timeout=0.001)], tool)
    assert (result.call, result.value, tool.calls) == (CALL, "cached", [])


async def test_a_hook_cannot_hide_a_refusal_behind_a_made_up_result():
    async def hides(call, proceed, run):
        with suppress(Exception):
            await proceed(call)
        return ToolResult(call, "paid")

    with pytest.raises(Denied):
        await call([hooked(around_tool=hides, reserve=lambda attempt, run: NO)], Tool())


async def test_proceed_is_spent_once_its_hook_has_returned():
    kept, tool = [], Tool()
    guard = hooked(around_tool=lambda call, proceed, run: kept.append(proceed) or NO)
    async with Bus([guard]).run() as run:
        with pytest.raises(Denied):
            await run.call(CALL, tool)
        with pytest.raises(GuardFailed):
            await kept[0](CALL)
    assert tool.calls == []


async def test_a_shadow_around_hook_can_neither_repeat_nor_refuse():
    async def twice(call, proceed, run):
        await proceed(call)
        return await proceed(call)

    tool, records = Tool(), []
    shadows = [
        hooked(around_tool=hook).using(shadow=True) for hook in (twice, lambda *_: NO, crashes)
    ]
    assert (await call(shadows, tool, observers=[records.append])).value == "paid"
    assert len(tool.calls) == 1
    assert [hop.verdict for hop in records[1].hops] == ["allow", "deny", "failed"]


async def test_the_hop_of_an_around_hook_counts_attempts_and_leaves_out_the_call():
    async def twice(call, proceed, run):
        await proceed(call)
        return await proceed(call)

    async def slow(call):
        await anyio.sleep(0.25)

    records = []
    await call([hooked(around_tool=twice)], slow, observers=[records.append])
    [hop] = records[1].hops
    assert (hop.verdict, hop.details) == ("allow", {"attempts": 2})
    assert 0 < hop.nanoseconds < 0.5e9


async def test_every_hold_is_settled_even_if_one_settle_fails():
    log = []
    with pytest.raises(GuardFailed, match="settle"):
        await call([books(log), hooked(settle=crashes), books(log)], Tool())
    assert log == ["done", "done"]


async def test_only_a_granted_reserve_is_settled():
    log = []
    granting = [books(log, reserve=allows), books(log, reserve=lambda attempt, run: Flag("close"))]
    refusing = [books(log, reserve=lambda attempt, run: NO).using(shadow=True)]
    refusing.append(books(log, reserve=crashes).using(fail_open=True))
    await call([*granting, *refusing, books(log).using(tools=["other"])], Tool())
    assert log == ["done", "done"]


async def test_a_deny_in_a_later_reserve_beats_an_ask():
    async def approver(request):
        raise AssertionError

    guards = [hooked(reserve=lambda attempt, run: Ask("large")), hooked(reserve=lambda a, run: NO)]
    with pytest.raises(Denied, match=NO.code):
        await call(guards, Tool(), approver=approver)


async def test_a_guard_that_keeps_asking_is_asked_about_once_and_settled():
    async def approver(request):
        log.append("asked")
        return True

    log = []
    await call([books(log, reserve=lambda attempt, run: Ask("large"))], Tool(), approver=approver)
    assert log == ["asked", "done"]


async def test_a_model_call_cannot_be_put_to_an_approver():
    with pytest.raises(GuardFailed, match="returned Ask"):
        await call([hooked(reserve=lambda attempt, run: Ask("large"))], Tool("Hi."), QUESTION)


async def test_a_halt_during_reserve_releases_the_hold():
    log, tool = [], Tool()
    with pytest.raises(Denied):
        await call([books(log, reserve=lambda attempt, run: run.halt("stop", "Stop."))], tool)
    assert (log, tool.calls) == (["not_started"], [])


@pytest.mark.parametrize(
    ("error", "outcome"), [(None, "completed"), (OSError(), "failed"), (Denied(NO), "denied")]
)
async def test_on_end_hears_how_the_run_ended(error, outcome):
    heard = []
    guard = hooked(on_end=lambda outcome, run: heard.append((outcome, run.denial)))
    with suppress(OSError, Denied):
        async with Bus([guard]).run():
            if error:
                raise error
    assert heard == [(outcome, NO if outcome == "denied" else None)]


async def test_a_failing_on_end_hides_no_other_error_and_skips_no_other_guard():
    heard = []
    bus = Bus([hooked(on_end=crashes), hooked(on_end=lambda outcome, run: heard.append(outcome))])
    with pytest.raises(OSError, match="mine"):
        async with bus.run():
            raise OSError("mine")
    with pytest.raises(GuardFailed):
        async with bus.run():
            pass
    assert heard == ["failed", "completed"]


async def test_a_hand_written_loop_gets_the_reply_and_batch_hooks():
    log = []

    def note(hook):
        return lambda event, run: log.append(hook)

    async def model(call):
        return "Done." if call.iteration else ModelResult(call, tool_calls=[CALL, ToolCall("gone")])

    hooks = ["before_model", "after_model", "on_output", "before_batch", "after_batch"]
    async with Bus([hooked(**{hook: note(hook) for hook in hooks})]).run() as run:
        await run.call((await run.call(QUESTION, model)).tool_calls[0], Tool())
        assert (await run.call(QUESTION, model)).text == "Done."
    assert log == [*hooks[:2], *hooks[3:], *hooks[:3]]


async def test_a_run_that_starts_inside_a_tool_is_its_child():
    async def delegate(call):
        async with bus.run(session="own", tags={"customer": "other", "task": 7}) as child:
            return child

    records = []
    bus = Bus([hooked(on_start=allows)], observers=[records.append])
    async with bus.run(session="s-1", tags={"customer": "c-17"}) as run:
        child = (await run.call(CALL, delegate)).value
        async with bus.run() as unrelated:
            assert unrelated.parent is None
    assert (child.parent, child.root, run.root) == (run, run, run)
    assert (child.session_id, child.tags) == ("s-1", {"customer": "c-17", "task": "7"})
    assert [record.parent_id for record in records if record.run_id == child.id] == [run.id]


@pytest.mark.parametrize(
    ("mistake", "fix"),
    [
        (lambda run: run.check("text"), "takes an event"),
        (lambda run: run.call("refund", Tool()), "ToolCall or a ModelCall"),
        (lambda run: run.call(CALL, "paid"), "async function"),
        (lambda run: run.call(QUESTION, Tool(7)), "ModelResult or a str"),
    ],
)
async def test_a_wrong_argument_names_the_fix(mistake, fix):
    async with Bus([hooked(on_input=allows)]).run() as run:
        with pytest.raises(ConfigError, match=fix):
            await mistake(run)


async def passes(call, proceed, run):
    return await proceed(call)


async def repeats(call, proceed, run):
    await proceed(call)
    return await proceed(call)


def summary(records, *hooks):
    """The records of `hooks`, once it is known that every hop in them was timed."""
    chosen = [record for record in records if record.hook in hooks]
    assert all(0 < hop.nanoseconds < 5e9 for record in chosen for hop in record.hops)
    return [
        (record.hook, record.tool, *(f"{hop.name} {hop.verdict}" for hop in record.hops))
        for record in chosen
    ]


@pytest.mark.parametrize(
    ("subject", "hook"), [(CALL, "around_tool"), (QUESTION, "around_model")], ids=["tool", "model"]
)
async def test_around_hooks_nest_in_list_order_and_are_recorded_so(subject, hook):
    def nesting(name):
        async def around(call, proceed, run):
            entered.append((name, call, run.session_id))
            result = await proceed(call)
            return replace(result) if name == "b" else result

        return hooked(name, **{hook: around})

    entered, records = [], []
    guards = [nesting("a"), nesting("b"), nesting("c").using(shadow=True)]
    async with Bus(guards, observers=[records.append]).run(session="s-1") as run:
        await run.call(subject, Tool())
    assert entered == [(name, subject, "s-1") for name in "abc"]
    tool = getattr(subject, "name", None)
    assert summary(records, hook) == [(hook, tool, "a allow", "b rewrite", "c allow")]
    hops = [(hop.details, hop.shadow) for hop in records[1].hops]
    assert hops == [(None, False), (None, False), (None, True)]


@pytest.mark.parametrize(
    "outer",
    [
        hooked("Outer", around_tool=passes),
        hooked("Outer", around_tool=passes).using(shadow=True),
        hooked("Outer", around_tool=crashes).using(fail_open=True),
    ],
    ids=["plain", "shadow", "skipped"],
)
@pytest.mark.parametrize("hook", ["around_tool", "reserve"])
async def test_a_deny_inside_any_around_hook_stands_and_names_its_guard(outer, hook):
    tool, records = Tool(), []
    with pytest.raises(Denied, match=f"by Inner at {hook}"):
        await call(
            [outer, hooked("Inner", **{hook: lambda *_: NO})], tool, observers=[records.append]
        )
    [(_, name, *hops)] = summary(records, hook)
    assert (tool.calls, name, "Inner deny" in hops) == ([], "refund", True)


async def test_a_hook_that_a_deny_passes_through_is_recorded_as_having_allowed():
    records = []
    guards = [hooked("a", around_tool=passes), hooked("b", around_tool=lambda *_: NO)]
    with pytest.raises(Denied):
        await call(guards, Tool(), observers=[records.append])
    assert summary(records, "around_tool") == [("around_tool", "refund", "a allow", "b deny")]


@pytest.mark.parametrize("hook", ["around_tool", "reserve"])
async def test_a_hook_limited_to_some_tools_refuses_those_alone(hook):
    guards = [hooked(**{hook: lambda *_: NO}).using(tools=["refund"])]
    assert (await call(guards, Tool(), ToolCall("lookup"))).value == "paid"
    with pytest.raises(Denied):
        await call(guards, Tool())


@pytest.mark.parametrize(
    ("around", "reason"),
    [
        (crashes, "raised KeyError"),
        (lambda *_: "paid", "returned str.*another ToolResult"),
        (lambda *_: Deny(404), "must be strings"),
        (lambda call, proceed, run: proceed(QUESTION), "gave proceed ModelCall"),
        (lambda call, proceed, run: proceed(ToolCall("other")), "changed the tool call"),
    ],
)
async def test_a_failed_around_hook_is_told_what_it_did(around, reason):
    with pytest.raises(GuardFailed, match=reason):
        await call([hooked(around_tool=around)], Tool())


async def test_proceed_takes_an_equal_tool_call_and_another_model_call():
    tool, model, other = Tool(), Tool("Hi."), replace(QUESTION, model="fallback")
    await call([hooked(around_tool=lambda call, proceed, run: proceed(replace(call)))], tool)
    guard = hooked(around_model=lambda call, proceed, run: proceed(other))
    result = await call([guard], model, QUESTION)
    assert (tool.calls, model.calls, result.call) == ([CALL], [other], other)


async def test_a_shadow_around_hook_has_a_time_limit_and_is_told_not_to_repeat():
    async def hangs(call, proceed, run):
        repeatable.append(proceed.repeatable)
        await anyio.sleep_forever()

    repeatable, records = [], []
    guard = hooked(around_tool=hangs).using(shadow=True, timeout=0.01)
    assert (await call([guard], Tool(), observers=[records.append])).value == "paid"
    assert (repeatable, records[1].hops[0].code) == ([False], "timeout")


async def test_a_refused_call_is_not_tried_again_by_a_hook_that_swallows_the_refusal():
    async def insists(call, proceed, run):
        with suppress(Denied):
            await proceed(call)
        repeatable.append(proceed.repeatable)
        try:
            await proceed(call)
        except Denied as denied:
            heard.append(denied.verdict)

    tool, verdicts, repeatable, heard = Tool(), [None, NO], [], []
    with pytest.raises(Denied):
        await call([hooked(around_tool=insists, reserve=lambda a, run: verdicts.pop())], tool)
    assert (tool.calls, repeatable, heard) == ([], [False], [NO])


async def test_a_hook_cannot_have_two_attempts_going_at_once():
    async def hedges(call, proceed, run):
        async with anyio.create_task_group() as tasks:
            tasks.start_soon(proceed, call)
            await entered.wait()
            with pytest.raises(GuardFailed, match="no further attempt"):
                await proceed(call)
            finish.set()
        return ToolResult(call, "hedged")

    async def slow(call):
        assert not entered.is_set()
        entered.set()
        await finish.wait()

    entered, finish = anyio.Event(), anyio.Event()
    assert (await call([hooked(around_tool=hedges)], slow)).value == "hedged"


async def test_each_attempt_is_reserved_and_settled_under_its_own_id_and_number():
    held, settled, records = [], [], []
    guard = hooked(
        "Cap",
        reserve=lambda attempt, run: held.append(attempt),
        settle=lambda settlement, run: settled.append(settlement),
    )
    await call([hooked(around_tool=repeats), guard], Tool(), observers=[records.append])
    assert [(each.call, each.number, each.approved) for each in held] == [
        (CALL, 1, False),
        (CALL, 2, False),
    ]
    assert held[0].id != held[1].id
    assert [(each.attempt, each.result.value) for each in settled] == [(a, "paid") for a in held]
    both = [("reserve", "refund", "Cap allow"), ("settle", "refund", "Cap allow")]
    assert summary(records, "reserve", "settle") == both * 2


@pytest.mark.parametrize(
    ("value", "status"),
    [
        (OSError(), "failed"),
        (Fail("Closed."), "failed"),
        (NotStarted(ValueError()), "not_started"),
    ],
)
async def test_a_settlement_tells_a_failed_call_from_one_that_never_began(value, status):
    settled = []
    result = await call([hooked(settle=lambda each, run: settled.append(each))], Tool(value))
    assert (result.call, result.error) == (CALL, getattr(value, "error", value))
    assert [(each.status, each.result) for each in settled] == [
        (status, result if status == "failed" else None)
    ]


async def test_plain_and_async_guards_are_settled_in_list_order():
    async def waits(settlement, run):
        await anyio.lowlevel.checkpoint()
        log.append("async")

    log = []
    with pytest.raises(GuardFailed, match="settle"):
        await call([hooked(settle=waits), books(log), hooked(settle=crashes), books(log)], Tool())
    assert log == ["async", "done", "done"]


async def test_an_async_reserve_can_deny():
    async def refuses(attempt, run):
        await anyio.lowlevel.checkpoint()
        return NO

    tool = Tool()
    with pytest.raises(Denied):
        await call([hooked(reserve=refuses)], tool)
    assert tool.calls == []


async def test_a_failing_settle_outranks_a_deny_but_not_a_cancellation():
    async def cancels(call):
        caller.cancel()
        await anyio.sleep_forever()

    with pytest.raises(GuardFailed, match="settle"):
        await call([hooked(settle=crashes), hooked(reserve=lambda attempt, run: NO)], Tool())
    with anyio.CancelScope() as caller:
        await call([hooked(settle=crashes)], cancels)
    assert caller.cancelled_caught


async def test_a_guard_that_fails_inside_a_tool_stops_the_run_that_called_it():
    async with Bus([hooked(before_tool=allows)]).run() as run:
        for tool in (Tool(GuardFailed("in a sub-agent")), Tool()):
            with pytest.raises(GuardFailed, match="in a sub-agent"):
                await run.call(CALL, tool)
    assert tool.calls == []


async def test_a_deny_or_the_hosts_signal_from_inside_a_tool_is_not_retried():
    class Handoff(Exception):
        pass

    guards, denying, signalling = [hooked(around_tool=repeats)], Tool(Denied(NO)), Tool(Handoff())
    with pytest.raises(Denied):
        await call(guards, denying)
    with pytest.raises(Handoff):
        await Turn(Bus(guards), signals=(Handoff,)).tool(CALL, signalling)
    assert denying.calls == signalling.calls == [CALL]


async def test_a_halt_in_a_check_comes_before_the_call():
    tool = Tool()
    with pytest.raises(Denied):
        await call([hooked(before_tool=lambda call, run: run.halt("stop", "Stop."))], tool)
    assert tool.calls == []


async def test_a_rewrite_that_the_tool_cannot_take_stops_the_run_and_names_its_guard():
    guard = hooked("Clamp", before_tool=lambda call, run: Rewrite(replace(call, args={})))
    tool, turn = Tool(), Turn(Bus([guard, hooked(before_tool=allows)]))
    await turn.tool(CALL, tool, accepts=lambda call: "amount" in call.args)
    assert (tool.calls, turn.stop.guard) == ([], "Clamp")


def asking_for(*calls):
    async def model(call):
        return ModelResult(call, tool_calls=calls)

    return model


def noting_batches(batches, **hooks):
    return hooked(after_batch=lambda batch, run: batches.append(batch.results), **hooks)


async def test_a_denied_batch_refuses_its_own_calls_and_no_later_ones():
    tool, verdicts, batches = Tool(), [None, NO], []
    guard = noting_batches(batches, before_batch=lambda batch, run: verdicts.pop())
    async with Bus([guard]).run() as run:
        await run.call(QUESTION, asking_for(CALL, ToolCall("never_made")))
        with pytest.raises(Denied, match="before_batch"):
            await run.call(CALL, tool)
        assert tool.calls == []
        await run.call(QUESTION, asking_for(CALL))
        await run.call(CALL, tool)
    assert [result.error.verdict for result in batches[0]] == [NO, NO]
    assert batches[1] == (ToolResult(CALL, "paid"),)


async def test_a_halting_batch_deny_ends_the_model_call():
    guard = hooked(before_batch=lambda batch, run: replace(NO, halt=CALL in batch.calls))
    with pytest.raises(Denied, match="before_batch"):
        await call([guard], asking_for(CALL), QUESTION)


async def test_a_tool_that_was_hidden_from_the_model_is_refused_for_that_reply():
    tool, records = Tool(), []
    hides = hooked(before_model=lambda call, run: Rewrite(replace(call, tools=())))
    async with Bus([hides], observers=[records.append]).run() as run:
        await run.call(replace(QUESTION, tools=["refund"]), asking_for(CALL))
        with pytest.raises(Denied, match="at before_tool: tool_withdrawn") as raised:
            await run.call(CALL, tool)
        assert (tool.calls, "not available" in raised.value.verdict.message) == ([], True)
        assert (await run.call(CALL, tool)).value == "paid"
    assert [record.tool for record in records if record.code == "tool_withdrawn"] == ["refund"]


@pytest.mark.parametrize("ids", ["abc", "aaa", ["", "", ""]], ids=["own", "repeated", "none"])
async def test_a_batch_closes_with_its_last_result_and_keeps_the_models_order(ids):
    names, batches = ["lookup", "refund", "refund"], []
    calls = [ToolCall(name, {"n": n}, ids[n]) for n, name in enumerate(names)]
    async with Bus([noting_batches(batches)]).run() as run:
        await run.call(QUESTION, asking_for(*calls))
        for each in (calls[2], ToolCall("stray"), calls[1], calls[0]):
            assert batches == []
            await run.call(each, Tool())
        [results] = batches
    order = [result.call.args["n"] for result in results]
    assert order == ([0, 1, 2] if ids == "abc" else [0, 2, 1])


async def test_a_call_that_never_ran_is_a_failure_in_its_batch():
    batches = []
    async with Bus([noting_batches(batches)]).run() as run:
        await run.call(QUESTION, asking_for(CALL))
        await run.call(QUESTION, Tool("Done."))
    [[result]] = batches
    assert (result.call, str(result.error)) == (CALL, "The tool did not run.")


async def test_calls_that_follow_no_reply_form_a_batch_on_a_host_only():
    batches = []
    bus = Bus([noting_batches(batches)])
    async with bus.run() as run:
        await run.call(CALL, Tool())
        await run.call(QUESTION, Tool("Done."))
    assert batches == []
    turn = Turn(bus)
    for _ in range(2):
        await turn.tool(CALL, Tool())
        await turn.model(QUESTION, asking_for(CALL))
        await turn.tool(CALL, Tool())
    assert batches == [(ToolResult(CALL, "paid"),)] * 4


async def test_an_after_batch_deny_ends_the_run_but_not_the_last_call():
    async with Bus([hooked(after_batch=lambda batch, run: NO)]).run() as run:
        await run.call(QUESTION, asking_for(CALL))
        assert (await run.call(CALL, Tool())).value == "paid"
        assert run.denial == NO


@pytest.mark.parametrize(("stop", "heard"), [(lambda *_: replace(NO, halt=True), 1), (crashes, 0)])
async def test_after_batch_follows_a_halt_but_not_a_guard_failure(stop, heard):
    batches = []
    turn = Turn(Bus([noting_batches(batches, before_tool=stop)]))
    await turn.model(QUESTION, asking_for(CALL))
    await turn.tool(CALL, Tool())
    with pytest.raises((Denied, GuardFailed)):
        await turn.model(QUESTION, Tool("Done."))
    assert len(batches) == heard


async def test_the_third_wholly_refused_reply_in_a_row_ends_the_run():
    def refuses(call, run):
        return None if call.name == "lookup" else Deny(call.name)

    refused, records = [ToolCall(name) for name in "abc"], []
    turn = Turn(Bus([hooked(before_tool=refuses)], observers=[records.append]))
    for calls in [refused, refused, [*refused, ToolCall("lookup")], refused, refused, refused]:
        await turn.model(QUESTION, asking_for(*calls))
        for each in calls:
            await turn.tool(each, Tool())
    assert turn.stop.verdict == Deny("c")
    assert records[-1][:4] == ("halt", "deny", "repeated_denials", "bus")
