from contextlib import suppress
from dataclasses import replace

import anyio
import pytest

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Denied,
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
from tests.contract.support import NO, allows, crashes, hooked

from .support import CALL, Tool, call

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
