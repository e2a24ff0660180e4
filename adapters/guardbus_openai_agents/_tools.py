"""Guarded copies of function tools.

The SDK asks whether a call needs approval before it invokes the tool, but the bus learns that only
by running the checks. So if guards can pause, the checks start when the SDK asks, and the call then
waits until the SDK invokes the tool.
"""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Sequence
from typing import Any

from agents import (
    FunctionTool,
    ModelBehaviorError,
    ModelResponse,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    Usage,
)
from agents.tool_context import ToolContext
from openai.types.responses import ResponseFunctionToolCall

from guardbus import (
    Approval,
    ConfigError,
    Denied,
    Deny,
    Fail,
    GuardFailed,
    Ok,
    ToolCall,
    ToolResult,
)
from guardbus.adapter import WITHHELD, NotStarted, Paused, as_text, with_fields

from ._arguments import as_object, decode, rewritten
from ._codec import new_call_id
from ._context import RunContext, calling_run, current_run
from ._function_tool import RealTool, duplicate, real_tool
from ._pause import Pause
from ._requests import describe
from ._results import ToolOutput

_CLEANUP_SECONDS = 5
_POSTPONED = Deny("approval_pending", "The call needs a further approval, and is made again.")


def guarded_tool(tool: Any, *, pauses: bool) -> Any:
    if not isinstance(tool, FunctionTool) or real_tool(tool):
        return tool
    invoker, outer = _Invoker(tool), duplicate(tool)
    outer.on_invoke_tool = invoker
    outer.timeout_seconds = None  # it applies to each attempt, and not to the wait for an approver
    if pauses or tool.needs_approval is not False:
        outer.needs_approval = invoker.needs_approval
    if tool.output_json_schema is not None:
        outer.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), _UNTYPED_ERRORS]
    return outer


class _Invoker(RealTool):
    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        run, ended = current_run(), asyncio.get_running_loop().create_future()
        if task := asyncio.current_task():
            run.running[ended] = task
        try:
            await run.get_under_way()
            return await _Invocation(run, self, context, decode(arguments)).output()
        finally:
            ended.set_result(None)
            run.running.pop(ended, None)

    async def needs_approval(
        self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        run = current_run()
        if call_id in run.pauses:
            return True
        if run.turn.refuses(ToolCall(self.original.name)):
            return False  # nobody need be asked about a call that will be refused
        if await self.wants_approval(context, args, call_id):
            return True
        if not run.turn.pauses:
            return False
        await run.get_under_way()
        arguments = self.arguments(args)
        call = ToolCall(self.original.name, arguments.args, call_id, delegates=self.delegates)
        try:
            run.checked[call_id] = await run.turn.begin_tool(
                call, blocking=self.blocking, accepts=arguments.accepts
            )
        except Paused as paused:
            run.pauses[call_id] = Pause.of(paused, call.args)
        return call_id in run.pauses


class _Invocation:
    def __init__(
        self, run: RunContext, tool: RealTool, context: ToolContext[Any], sent: dict[str, Any]
    ) -> None:
        self._run = run
        self._tool = tool
        self._context = context
        self._id = context.tool_call_id
        self._arguments = tool.arguments(sent)
        self._output: ToolOutput | None = None
        self._raised = False

    async def output(self) -> Any:
        """What the SDK gets."""
        run, context = self._run, self._context
        pause = run.pauses.pop(self._id, None)
        try:
            result = await self._checked(pause)
        except Paused as paused:
            run.failed.add(self._id)
            # The SDK pauses once for each call, so a further approval needs a further call.
            if (pause and not pause.approved) or context.tool_call is None:
                where = "for a tool that is approved with always_approve"
                cannot_pause(run, context.tool_name, where)
            else:
                again = Pause.of(paused, self._arguments.args)
                run.postponed.append((context.tool_call, again))
            return as_text(_POSTPONED)
        if result.error is None:
            try:
                return self._output.write(result, context) if self._output else result.value
            except Denied as denied:
                result = ToolResult(result.call, denied.verdict)
            except GuardFailed:  # it has stopped the run
                result = ToolResult(result.call, WITHHELD)
        run.failed.add(self._id)
        if result.value is None and result.error is not None:
            return await self._tool.report(context, result.error, own=self._raised)
        return as_text(result)

    async def _checked(self, pause: Pause | None) -> ToolResult:
        run, tool, arguments = self._run, self._tool, self._arguments
        if pending := run.checked.pop(self._id, None):
            return await pending.run(self._attempt)
        name = tool.original.name
        if not run.call_ids:  # the run has resumed, so no model call has listed the tool
            run.turn.describe_tool(describe(tool.original))
        args = arguments.args if pause is None or pause.edit is None else pause.edit
        call = ToolCall(name, args, self._id, delegates=tool.delegates)
        if pause is None and self._id in run.answers and run.answers[self._id].tool == name:
            pause = run.answers.pop(self._id)
        resumed = None
        if pause and pause.approved is not None:
            resumed = pause.request, Approval(pause.approved, by=pause.by, args=pause.args)
        return await run.turn.tool(
            call, self._attempt, blocking=tool.blocking, accepts=arguments.accepts, resumed=resumed
        )

    async def _attempt(self, call: ToolCall) -> ToolResult | Fail:
        run, tool, context = self._run, self._tool, copy.copy(self._context)
        context.run_config = run.config
        args = self._arguments.restore(call.args)
        context.tool_arguments = rewritten(context.tool_arguments, args)
        given, self._output, self._raised = dict(vars(context)), None, False
        run.ran.add(self._id)
        token = calling_run.set(run)
        try:
            returned = await tool.run(context, context.tool_arguments)
        except Exception as error:
            self._raised = True
            if isinstance(error, ModelBehaviorError) and not self._arguments.fits(call.args):
                raise NotStarted(error) from None
            raise
        finally:
            calling_run.reset(token)
        if isinstance(returned, Fail | ToolResult):
            return returned
        attached = {key: new for key, new in vars(context).items() if new is not given.get(key)}
        value = returned.value if isinstance(returned, Ok) else returned
        printed = tool.original.output_json_schema is None
        self._output = ToolOutput(run.turn, call, value, attached, printed=printed)
        return self._output.result


def open_batch(run: RunContext, response: ModelResponse, tools: Sequence[Any]) -> ModelResponse:
    """Note the reply's calls. Wrap arguments that are no JSON object, or the SDK would pause."""
    calls = [item for item in response.output if isinstance(item, ResponseFunctionToolCall)]
    run.call_ids = {call.name: call.call_id for call in reversed(calls)}
    if not calls:
        return response
    never_paused = {
        tool.name
        for tool in tools
        if (real := real_tool(tool)) and tool.needs_approval is not False
        if real.original.needs_approval is False or run.turn.refuses(ToolCall(tool.name))
    }
    if never_paused.isdisjoint(run.call_ids):
        return response
    output = [
        item.model_copy(update={"arguments": as_object(item.arguments)})
        if isinstance(item, ResponseFunctionToolCall) and item.name in never_paused
        else item
        for item in response.output
    ]
    return with_fields(response, output=output)


async def close_batch(run: RunContext) -> None:
    """Release what was reserved for the calls that the SDK did not invoke after all."""
    while run.checked:
        await run.checked.popitem()[1].abandon()


async def settle_calls(run: RunContext) -> None:
    """The SDK cancels running tools without waiting, and they must settle before `on_end`."""
    for task in run.running.values():
        if not task.cancelling():
            task.cancel()
    if run.running:
        await asyncio.wait(run.running, timeout=_CLEANUP_SECONDS)
    await close_batch(run)


def reissued(run: RunContext, tools: Sequence[Any]) -> ModelResponse | None:
    """A made-up reply that repeats the postponed calls, or None if there are none."""
    postponed, run.postponed = run.postponed, []
    if not postponed or run.turn.stop:
        return None
    output: list[Any] = []
    for call, pause in postponed:
        if not any(tool.name == call.name for tool in tools):
            raise cannot_pause(run, call.name, "after a handoff")
        fields = call.model_dump(exclude_unset=True, exclude={"id"})
        again = ResponseFunctionToolCall(**{**fields, "call_id": new_call_id()})
        run.pauses[again.call_id] = pause
        output.append(again)
    return ModelResponse(output, Usage(), None)


def cannot_pause(run: RunContext, tool: str, where: str) -> Exception:
    why = f"A guard asks for approval of {tool}, but the SDK cannot pause {where}."
    return run.turn.fail(ConfigError(f"{why} Use an inline approver."))


def _untyped_errors(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Pass an error as a guardrail's rejection, which is exempt from the tool's output type."""
    if data.context.tool_call_id in current_run().failed:
        return ToolGuardrailFunctionOutput.reject_content(data.output)
    return ToolGuardrailFunctionOutput.allow()


_UNTYPED_ERRORS: ToolOutputGuardrail[Any] = ToolOutputGuardrail(_untyped_errors, "guardbus")
