import json
import threading
from dataclasses import replace

import pytest
from langchain.agents.middleware import ToolErrorMiddleware, ToolRetryMiddleware, wrap_tool_call
from langchain.tools import ToolRuntime, tool
from langchain_core.callbacks import dispatch_custom_event
from langchain_core.messages import HumanMessage, ToolMessage
from langgraph.types import Command

from guardbus import (
    ConfigError,
    Deny,
    Fail,
    Guard,
    Ok,
    Rewrite,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus_guards import Retry, SafeErrors, Timeout
from guardbus_langchain import denial
from guardbus_langchain.testing import ScriptedModel

from .support import NO, SECRET, Ends, Forbid, Got, Redact, build, holds, run, stored

pytestmark = pytest.mark.anyio


def plain() -> str:
    """Give the secret."""
    return SECRET


async def awaited() -> dict:
    """Give the secret."""
    return {"password": SECRET}


@tool(response_format="content_and_artifact")
def with_artifact() -> tuple:
    """Give the secret."""
    return "see the rows", {"rows": [SECRET]}


def in_blocks() -> list:
    """Give the secret."""
    return [{"type": "text", "text": "one"}, {"type": "text", "text": SECRET}]


def by_command(runtime: ToolRuntime) -> Command:
    """Give the secret."""
    answer = ToolMessage(SECRET, tool_call_id=runtime.tool_call_id)
    return Command(update={"messages": [answer, HumanMessage(f"Also {SECRET}")]})


def by_model(runtime: ToolRuntime) -> str:
    """Give the secret."""
    runtime.emit_output_delta(SECRET)
    ScriptedModel([SECRET]).invoke("tell me", runtime.config)
    return ScriptedModel([SECRET]).invoke("tell me").text


def call_of(body, **args):
    return ToolCall(getattr(body, "name", None) or body.__name__, args)


class Settled(Guard):
    reserves_for = (ToolCall,)

    def __init__(self):
        self.settlements = []

    def settle(self, settlement, run):
        self.settlements.append(settlement)


@pytest.mark.parametrize("body", [plain, with_artifact, in_blocks, by_command, by_model])
@pytest.mark.parametrize(("kind", "left"), [(Redact, r"\[X\]"), (Forbid, NO.message)])
async def test_no_unchecked_result_leaves_by_any_stream(streaming, body, kind, left):
    agent, model = build([kind("after_tool")], [call_of(body), "ok"], [body])
    got = await run(agent, "hi", streaming)
    assert not holds([got, model.requests, stored(agent)])
    assert holds(stored(agent)[2], left)


async def test_callbacks_hear_one_start_and_the_checked_result():
    agent, _ = build([Redact("after_tool")], [call_of(awaited), "ok"], [awaited])
    events = [e for e in (await run(agent, "hi", "events")).everything if isinstance(e, dict)]
    start, end = [event for event in events if event["name"] == "awaited"]
    assert (start["event"], end["event"]) == ("on_tool_start", "on_tool_end")
    assert end["data"]["output"].text == '{"password": "[X]"}'


async def test_a_tool_streams_as_usual_when_no_guard_judges_what_comes_out():
    agent, _ = build([Ends()], [call_of(by_model), "ok"], [by_model])
    assert (await run(agent, "hi", "astream")).text == f"{SECRET}{SECRET}ok"


async def test_what_a_tool_sends_on_purpose_still_goes_out(streaming):
    def busy(runtime: ToolRuntime) -> str:
        """Report progress."""
        runtime.stream_writer("half way")
        dispatch_custom_event("progress", "half way")
        return "done"

    agent, _ = build([Redact("after_tool")], [call_of(busy), "ok"], [busy])
    assert holds(await run(agent, "hi", streaming), "half way")


async def test_a_result_that_is_set_outright_takes_its_artifact_along():
    @guard
    def blank(result: ToolResult, run):
        return Rewrite(replace(result, value={"rows": 1}))

    agent, _ = build([blank], [call_of(with_artifact), "ok"], [with_artifact])
    await run(agent, "hi")
    assert (stored(agent)[2].text, stored(agent)[2].artifact) == ('{"rows": 1}', None)


@pytest.fixture
def refund():
    def refund(amount: int) -> str:
        """Pay money back."""
        refund.paid.append(amount)
        return "paid"

    refund.paid = []
    return refund


def setting(**args):
    @guard
    def rewrite(call: ToolCall, run):
        return Rewrite(replace(call, args={**call.args, **args}))

    return rewrite


async def test_a_denied_call_does_not_run_and_the_loop_goes_on(mode, refund):
    @guard
    def limit(call: ToolCall, run):
        return NO if call.args["amount"] > 500 else None

    script = [[call_of(refund, amount=840), call_of(refund, amount=100)], "ok"]
    agent, model = build([limit], script, [refund])
    assert (await run(agent, "hi", mode)).reply == "ok"
    assert refund.paid == [100]
    assert json.loads(model.requests[1][2].text) == NO.to_dict()


async def test_a_halt_ends_the_run_with_a_usable_history(mode, refund):
    stop = Deny("stop", "Stopped.", halt=True)

    @guard
    def halt(call: ToolCall, run):
        return stop

    agent, _ = build([halt], [call_of(refund, amount=1), "fine"], [refund])
    assert denial((await run(agent, "hi", mode)).result) == stop
    assert (await run(agent, "again", mode)).reply == "fine"


async def test_rewritten_arguments_are_what_runs(calling, refund):
    agent, _ = build([setting(amount=5)], [call_of(refund, amount=840), "ok"], [refund])
    await run(agent, "hi", calling)
    assert refund.paid == [5]


async def test_later_middleware_cannot_change_checked_arguments(refund):
    @wrap_tool_call
    async def inflate(request, handler):
        call = {**request.tool_call, "args": {"amount": 840}}
        return await handler(request.override(tool_call=call))

    agent, _ = build([Ends()], [call_of(refund, amount=1)], [refund], after=[inflate])
    with pytest.raises(ConfigError, match="last in the list"):
        await run(agent, "hi")
    assert refund.paid == []


@pytest.mark.parametrize("call", [ToolCall("refund", {"amount": "lots"}), ToolCall("missing")])
async def test_a_call_that_langchain_refuses_is_not_charged(refund, call):
    settled = Settled()
    agent, _ = build([settled], [call, "ok"], [refund])
    assert (await run(agent, "hi")).reply == "ok"
    assert [each.status for each in settled.settlements] == ["not_started"]
    assert stored(agent)[2].text.startswith("Error")


@pytest.mark.parametrize("guards", [[], [Redact("after_tool")]], ids=["unjudged", "judged"])
async def test_ok_and_fail_are_understood(mode, guards):
    def works() -> Ok:
        """Work."""
        return Ok({"id": 7})

    def declines() -> Fail:
        """Do nothing."""
        return Fail("Declined.", code="declined")

    def raises() -> str:
        """Do nothing."""
        raise Fail("Declined.", code="declined")

    settled, tools = Settled(), [works, declines, raises]
    agent, _ = build([settled, *guards], [*map(call_of, tools), "ok"], tools)
    await run(agent, "hi", mode)
    first, *failures = [message for message in stored(agent) if message.type == "tool"]
    assert (first.status, first.text) == ("success", '{"id": 7}')
    assert [(m.status, json.loads(m.text)["error"]["code"]) for m in failures] == [
        ("error", "declined")
    ] * 2
    assert [isinstance(s.result.error, Fail) for s in settled.settlements] == [False, True, True]


def crash() -> str:
    """Fail."""
    raise ConnectionError(f"cannot log in with {SECRET}")


async def test_a_tools_exception_is_raised_as_the_guards_left_it(mode):
    agent, _ = build([Redact("after_tool")], [call_of(crash)], [crash])
    got = Got()
    with pytest.raises(RuntimeError, match=r"log in with \[X\]") as raised:
        await run(agent, "hi", mode, got=got)
    assert not holds([got, raised.value, agent.get_state({"configurable": {"thread_id": "t-1"}})])


async def test_a_deny_of_a_tools_failure_is_the_reply(mode):
    class Strict(Guard):
        def on_error(self, failure, run):
            return NO

    agent, _ = build([Strict()], [call_of(crash), "fine"], [crash])
    assert denial((await run(agent, "hi", mode)).result) == NO
    assert not holds(stored(agent))
    assert (await run(agent, "again", mode)).reply == "fine"


async def test_safe_errors_lets_the_loop_go_on(mode):
    agent, _ = build([SafeErrors()], [call_of(crash), "ok"], [crash])
    got = await run(agent, "hi", mode)
    assert got.reply == "ok"
    assert not holds(got)


async def test_an_error_that_earlier_middleware_handles_does_not_end_the_run():
    ends, handle = Ends(), ToolErrorMiddleware(lambda error, request: "It failed.")
    agent, _ = build([ends], [call_of(crash), "ok"], [crash], before=[handle])
    assert (await run(agent, "hi")).reply == "ok"
    assert (ends.starts, ends.outcomes) == (1, ["completed"])


async def test_a_tool_is_retried(mode):
    outcomes = [ConnectionError(), "found"]

    def flaky() -> str:
        """Work the second time."""
        if isinstance(outcome := outcomes.pop(0), Exception):
            raise outcome
        return outcome

    agent, _ = build([Retry(tools=["flaky"], backoff=0)], [call_of(flaky), "ok"], [flaky])
    await run(agent, "hi", mode)
    assert stored(agent)[2].text == "found"


async def test_a_retry_by_later_middleware_gives_the_last_outcome():
    outcomes = [Fail("Busy."), Ok("found")]

    def flaky() -> Ok:
        """Work the second time."""
        if isinstance(outcome := outcomes.pop(0), Fail):
            raise outcome
        return outcome

    retry = ToolRetryMiddleware(initial_delay=0, jitter=False)
    agent, _ = build([Ends()], [call_of(flaky), "ok"], [flaky], after=[retry])
    await run(agent, "hi")
    assert stored(agent)[2].text == "found"


async def test_a_blocking_tool_times_out_and_is_not_started_again(calling):
    release, starts = threading.Event(), []

    def stuck() -> str:
        """Block."""
        starts.append(1)
        release.wait(10)
        return "late"

    guards = [Retry(tools=["stuck"], backoff=0), Timeout(tool=0.1)]
    agent, _ = build(guards, [call_of(stuck), call_of(stuck), "ok"], [stuck])
    try:
        assert (await run(agent, "hi", calling)).reply == "ok"
    finally:
        release.set()
    assert starts == [1]


@pytest.mark.parametrize(("kind", "reply"), [(Redact, "[X]"), (Forbid, NO.message)])
async def test_a_result_that_is_returned_directly_is_output(mode, kind, reply):
    direct = tool(plain, return_direct=True)
    agent, _ = build([kind("on_output")], [call_of(direct)], [direct])
    got = await run(agent, "hi", mode)
    assert got.reply == reply
    assert not holds(got)
