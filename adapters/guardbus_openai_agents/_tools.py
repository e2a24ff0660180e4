"""The tool seam: a copy of each function tool that runs the real one behind the bus."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolOriginType,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    ToolTimeoutError,
)
from agents.function_schema import function_schema
from agents.tool import (
    default_tool_timeout_error_message,
    get_function_tool_origin,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from pydantic import BaseModel

from guardbus import ToolCall
from guardbus.adapter import DeclaredArguments

from ._arguments import encode
from ._current import current_run


class AgentInvoker:
    """The base of what invokes a guarded sub-agent."""


class GuardedTool:
    """The `on_invoke_tool` of a guarded copy, and all that is known about the real tool."""

    def __init__(self, original: FunctionTool) -> None:
        self.original = original
        origin = get_function_tool_origin(original)
        self.delegates = origin is not None and origin.type is ToolOriginType.AGENT_AS_TOOL
        self._function = getattr(original, "__wrapped__", None)

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        return await current_run().calls.invoke(self, context, arguments)

    async def needs_approval(
        self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        call = ToolCall(self.original.name, args, call_id, delegates=self.delegates)
        return await current_run().calls.must_wait(self, context, call, args)

    async def wants_approval(
        self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        """Ask the tool's own policy, which the SDK trusts only with the values the tool gets."""
        policy = self.original.needs_approval
        if not callable(policy):
            return policy
        if self._parameters is not None:
            parsed = self._validated(args)
            if parsed is None or repr(sorted(dict(parsed).items())) != repr(sorted(args.items())):
                return True
        return bool(await resolved(policy(context, args, call_id)))

    @property
    def blocking(self) -> bool:
        function = self._function
        return function is not None and not any(
            map(inspect.iscoroutinefunction, (function, type(function).__call__))
        )

    def declared(self, args: Mapping[str, Any]) -> DeclaredArguments:
        def parse(args: Mapping[str, Any]) -> dict[str, Any] | None:
            parsed = self._validated(args) if self._parameters else None
            return None if parsed is None else parsed.model_dump(by_alias=True, warnings=False)

        return DeclaredArguments(args, parse)

    def accepts(self, call: ToolCall) -> bool:
        try:
            encode(call.args)
        except (TypeError, ValueError):
            return False
        return self._parameters is None or self._validated(call.args) is not None

    async def run(self, context: ToolContext[Any], arguments: str) -> Any:
        """Run the real tool. Its exception, or its own timeout, is raised."""
        return await invoke_function_tool(
            function_tool=self._raising, context=context, arguments=arguments
        )

    async def report(self, context: ToolContext[Any], error: Exception, *, own: bool) -> str:
        """What the SDK would tell the model of `error`. Raises it where the SDK would.

        `own` says that the tool raised it, and not a guard.
        """
        tool = self.original
        message: str | None = None
        if isinstance(error, ToolTimeoutError) and tool.timeout_seconds is not None:
            if tool.timeout_behavior == "error_as_result":
                message = await self._timed_out(context, error)
        elif self._handles_errors or not own:
            message = await maybe_invoke_function_tool_failure_error_function(
                function_tool=tool, context=context, error=error
            )
        if message is None:
            raise error
        return message

    async def _timed_out(self, context: ToolContext[Any], error: ToolTimeoutError) -> Any:
        if describe := self.original.timeout_error_function:
            return await resolved(describe(context, error))
        return default_tool_timeout_error_message(
            tool_name=error.tool_name, timeout_seconds=error.timeout_seconds
        )

    @cached_property
    def _raising(self) -> FunctionTool:
        tool = set_function_tool_failure_error_function(copy.copy(self.original), None)
        tool.timeout_behavior = "raise_exception"
        if inspect.ismethod(self.original.on_invoke_tool):  # a copy would bind it to itself
            tool.on_invoke_tool = self.original.on_invoke_tool
        return tool

    @property
    def _handles_errors(self) -> bool:
        # An invoker that turns errors into text is bound to its tool, so a copy gets a new one.
        return self.delegates or self._raising.on_invoke_tool is not self.original.on_invoke_tool

    @cached_property
    def _parameters(self) -> type[BaseModel] | None:
        function = self._function
        if function is None:
            return None
        schema = function_schema(
            function if inspect.isroutine(function) else function.__call__,
            use_docstring_info=False,
            strict_json_schema=False,
        )
        return schema.params_pydantic_model

    def _validated(self, args: Mapping[str, Any]) -> BaseModel | None:
        assert self._parameters is not None
        try:
            return self._parameters.model_validate_json(encode(args))
        except ValueError:
            return None


def guarded_tool(tool: Any, *, pauses: bool) -> Any:
    """`pauses` says that the guards may pause the run, which the SDK wants to know beforehand."""
    if not isinstance(tool, FunctionTool) or guard_of(tool):
        return tool
    guard, outer = GuardedTool(tool), copy.copy(tool)
    outer.on_invoke_tool = guard
    outer.timeout_seconds = None  # it applies to each attempt, and not to the wait for an approver
    if pauses or tool.needs_approval is not False:
        outer.needs_approval = guard.needs_approval
    if tool.output_json_schema is not None:
        outer.tool_output_guardrails = [*(tool.tool_output_guardrails or ()), _UNTYPED_ERRORS]
    return outer


def guard_of(tool: Any) -> GuardedTool | None:
    invoker = getattr(tool, "on_invoke_tool", None)
    return invoker if isinstance(invoker, GuardedTool) else None


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value


def _untyped_errors(data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
    """Only what a guardrail puts in its place is exempt from a tool's declared output type."""
    if data.context.tool_call_id in current_run().calls.failed:
        return ToolGuardrailFunctionOutput.reject_content(data.output)
    return ToolGuardrailFunctionOutput.allow()


_UNTYPED_ERRORS: ToolOutputGuardrail[Any] = ToolOutputGuardrail(_untyped_errors, "guardbus")
