"""The function middleware, through which each tool call goes.

MAF turns an exception from this middleware into a tool error and continues, so guardbus's errors
are not raised here. The call gets a result instead, and the run ends at the next model call.
"""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from contextlib import suppress
from inspect import iscoroutinefunction
from typing import Any

from agent_framework import (
    FunctionInvocationContext,
    FunctionMiddleware,
    FunctionTool,
    MiddlewareFailure,
    MiddlewareTermination,
)
from pydantic import BaseModel

from guardbus import ConfigError, Denied, Fail, GuardFailed, ToolCall, ToolResult
from guardbus.adapter import (
    WITHHELD,
    Arguments,
    NotStarted,
    Paused,
    identical,
    serialised_returns,
    thaw,
)

from ._context import RunContext, wired_run
from ._pause import pause, restore_snapshot, resume
from ._results import CARRIER, ToolOutput, judges_results, stand_in, unwrapped

CallNext = Callable[[], Awaitable[None]]

_SEEN = "guardbus"
#: If this metadata is set, MAF compares the approved arguments with it, not with the actual ones.
_APPROVED = "original_arguments_for_messages"


class _FunctionSeam(FunctionMiddleware):
    """The innermost middleware, so it checks exactly what runs and sees the result first."""

    async def process(self, context: FunctionInvocationContext, call_next: CallNext) -> None:
        context.metadata[_SEEN] = True
        await _Invocation(wired_run(), context, call_next).guard()


class _OuterFunctionSeam(FunctionMiddleware):
    """The outermost middleware. It checks a call that other middleware answers by itself."""

    async def process(self, context: FunctionInvocationContext, call_next: CallNext) -> None:
        run = wired_run()
        termination = None
        try:
            await call_next()
        except MiddlewareTermination as raised:
            termination = raised
        output = context.result
        if _SEEN not in context.metadata and not getattr(output, "user_input_request", False):
            if output is None and termination:
                output = termination.result

            async def replay() -> None:
                context.result = output

            result = await _Invocation(run, context, replay).guard()
            if result.error is not None:
                return
        if termination:
            raise termination


class _Invocation:
    def __init__(
        self, run: RunContext, context: FunctionInvocationContext, call_next: CallNext
    ) -> None:
        self._run = run
        self._context = context
        self._call_next = call_next
        given = context.arguments
        self._given = (
            given.model_dump(exclude_unset=True) if isinstance(given, BaseModel) else given
        )
        self._output: ToolOutput | None = None
        asked, self._resumed = resume(run, context)
        arguments = self._given if asked is None else asked
        if asked is not None:  # the arguments were stored as JSON
            with suppress(ValueError):
                arguments = self._parse(asked)
        tool = context.function
        self._body: Any = tool.func.func if isinstance(tool.func, FunctionTool) else tool.func
        delegates = getattr(self._body, "__qualname__", "").startswith("BaseAgent.as_tool.")
        call_id = context.metadata.get("call_id", "")
        self._call = ToolCall(tool.name, arguments, call_id, delegates=delegates)

    async def guard(self) -> ToolResult:
        run, context, call = self._run, self._context, self._call
        refusal = None
        try:
            refusal = restore_snapshot(run, call)
            if run.replies == 0:  # a resumed run starts with its tools
                run.require_tools(context.tools or ())
        except ConfigError:
            pass  # the error has stopped the run, so this call is refused below
        try:
            result = await run.turn.tool(
                call,
                self._invoke,
                blocking=not iscoroutinefunction(self._body),
                accepts=self._accepts,
                resumed=self._resumed,
                refusal=refusal,
            )
        except Paused as paused:
            pause(run, context, paused.call, paused.request.call, paused.request)
        self._write(result)
        if result.error is not None and result.value is None:
            raise result.error
        return result

    def _write(self, result: ToolResult) -> None:
        context, turn = self._context, self._run.turn
        if result.error is None and self._output is not None:
            try:
                self._output.write(result, context, turn)
                return
            except Denied as denied:
                result = ToolResult(result.call, denied.verdict.to_dict())
            except GuardFailed:  # the failure has stopped the run
                result = ToolResult(result.call, WITHHELD)
        if result.value is not None or judges_results(turn):
            context.metadata.pop(CARRIER, None)
        reported_by_maf = result.error is not None and result.value is None
        context.result = None if reported_by_maf else stand_in(result)

    def _parse(self, arguments: dict[str, Any]) -> dict[str, Any]:
        model = self._context.function.input_model
        return (
            model.model_validate(arguments).model_dump(exclude_unset=True) if model else arguments
        )

    def _accepts(self, rewritten: ToolCall) -> bool:
        context = self._context
        arguments = Arguments(self._call.args, context.function.parameters(), self._parse)
        if not arguments.accepts(rewritten):
            return False
        if (
            "approval_response" in context.metadata
            and self._resumed is None
            and arguments.fits(rewritten.args)
            and not identical(self._parse(thaw(rewritten.args)), self._given)
        ):
            # MAF asked for this approval before the rewrite, so ask again with the new arguments.
            pause(self._run, context, self._call, rewritten)
        return True

    async def _invoke(self, call: ToolCall) -> ToolResult | Fail:
        context, tool = self._context, self._context.function
        given, entered = context.arguments, tool.invocation_count
        if self._resumed:  # MAF would ask again about an approver's own edit
            context.metadata.setdefault(_APPROVED, self._given)
        context.arguments = call.args
        self._output = None
        try:
            with serialised_returns() as serialised:
                await self._call_next()
        except (MiddlewareTermination, MiddlewareFailure):
            raise
        except Exception as error:
            if tool.invocation_count == entered:
                raise NotStarted(error) from None
            raise
        finally:
            context.arguments = given
        output = unwrapped(context.result, serialised)
        if isinstance(output, Fail):
            return output
        self._output = ToolOutput(self._call, output, context)
        return self._output.result


FUNCTION_SEAM = _FunctionSeam()
OUTER_FUNCTION_SEAM = _OuterFunctionSeam()
