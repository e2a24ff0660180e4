"""The function seam: each tool call.

MAF turns an exception raised here into a tool error and goes on, so none of ours is raised. The
call gets a result, and the run ends at the next model call.
"""

from __future__ import annotations

import copy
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

from guardbus import ConfigError, Denied, Deny, Fail, ToolCall, ToolResult
from guardbus.adapter import NotStarted, Paused, serialised_returns

from ._arguments import arguments_of, coerced
from ._pause import pause, resume
from ._results import read_result, unwrapped, write_result
from ._session import take
from ._visit import Visit, current, wired_visit

CallNext = Callable[[], Awaitable[None]]

_SEEN = "guardbus"


class _FunctionSeam(FunctionMiddleware):
    """Innermost, so that it checks exactly what runs, and is first to see the result."""

    async def process(self, context: FunctionInvocationContext, call_next: CallNext) -> None:
        context.metadata[_SEEN] = True
        await _Invocation(wired_visit(), context, call_next).guard()


class _OuterFunctionSeam(FunctionMiddleware):
    """Outermost, for a call that other middleware answers by itself, such as a handoff."""

    async def process(self, context: FunctionInvocationContext, call_next: CallNext) -> None:
        visit = wired_visit()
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

            result = await _Invocation(visit, context, replay).guard()
            if result.error is not None:
                return
        if termination:
            raise termination


class _Invocation:
    def __init__(
        self, visit: Visit, context: FunctionInvocationContext, call_next: CallNext
    ) -> None:
        self._visit = visit
        self._context = context
        self._call_next = call_next
        self._given = arguments_of(context)
        self._approved = "approval_response" in context.metadata
        self._output: Any = None
        self._raw: ToolResult | None = None
        self._error: Exception | None = None
        arguments, self._resumed = resume(visit, context)
        tool = context.function
        self._body: Any = tool.func.func if isinstance(tool.func, FunctionTool) else tool.func
        delegates = getattr(self._body, "__qualname__", "").startswith("BaseAgent.as_tool.")
        call_id = context.metadata.get("call_id", "")
        self._call = ToolCall(tool.name, arguments, call_id, delegates=delegates)

    async def guard(self) -> ToolResult:
        visit, context, call = self._visit, self._context, self._call
        known_keys = set(context.metadata)
        refusal = take(visit.session, "refused", call.id)
        if visit.replies == 0:  # a resumed run starts with its tools
            with suppress(ConfigError):  # it has stopped the run, so this call is refused
                visit.require_tools(context.tools or ())
        try:
            result = await visit.turn.tool(
                call,
                self._invoke,
                blocking=not iscoroutinefunction(self._body),
                accepts=self._accepts,
                resumed=self._resumed,
                refusal=Deny(**refusal) if refusal and visit.replies == 0 else None,
            )
        except Paused as paused:
            pause(visit, context, call, paused.request.call, paused.request)
        if not isinstance(result.error, Denied) and (self._raw or self._error):
            visit.ran.add(call.id)
        if self._is_untouched(result):
            context.result = self._output
        else:
            # MCP notes the raw result in the metadata, and MAF would store it from there.
            for key in context.metadata.keys() - known_keys:
                del context.metadata[key]
            context.result = write_result(result, self._output)
        if result.error is not None and result.value is None:
            raise result.error
        return result

    def _is_untouched(self, result: ToolResult) -> bool:
        if result.error is not None:
            return result.error is self._error and result.value is None
        raw = self._raw
        return raw is not None and (result.value, result.extras) == (raw.value, raw.extras)

    def _accepts(self, rewritten: ToolCall) -> bool:
        tool = self._context.function
        arguments = coerced(tool, rewritten.args)
        if arguments is None:
            return coerced(tool, self._call.args) is None  # then the model's did not fit either
        if self._approved and arguments != self._given and self._resumed is None:
            # The person has approved other arguments, at MAF's own request.
            pause(self._visit, self._context, self._call, rewritten)
        return True

    async def _invoke(self, call: ToolCall) -> ToolResult | Fail:
        context, tool = self._context, self._context.function
        given, entered = context.arguments, tool.invocation_count
        # MAF insists on the very values that were approved, which these are equal to.
        context.arguments = copy.deepcopy(self._given) if self._resumed else call.args
        self._raw = self._error = None
        token = current.set(None)
        try:
            with serialised_returns() as serialised:
                await self._call_next()
        except (MiddlewareTermination, MiddlewareFailure):
            raise
        except Exception as error:
            self._error = error
            if tool.invocation_count == entered:
                raise NotStarted(error) from None
            raise
        finally:
            current.reset(token)
            context.arguments = given
        output = unwrapped(context.result, serialised)
        if isinstance(output, Fail):
            return output
        self._output, self._raw = output, read_result(call, output)
        return self._raw


FUNCTION_SEAM = _FunctionSeam()
OUTER_FUNCTION_SEAM = _OuterFunctionSeam()
