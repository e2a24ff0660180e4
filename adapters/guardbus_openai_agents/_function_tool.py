"""An application's function tool: its arguments, its own approval policy, and how it fails."""

from __future__ import annotations

import copy
import inspect
from collections.abc import Mapping
from functools import cached_property
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolOriginType,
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

from guardbus.adapter import Arguments, identical

from ._arguments import encode


class AgentInvoker:
    """The base of what invokes a guarded sub-agent."""


class RealTool:
    """The application's own tool behind a guarded copy."""

    def __init__(self, original: FunctionTool) -> None:
        self.original = original
        origin = get_function_tool_origin(original)
        self.delegates = origin is not None and origin.type is ToolOriginType.AGENT_AS_TOOL
        self._function = getattr(original, "__wrapped__", None)

    async def wants_approval(
        self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        """Ask the tool's own policy. As in the SDK, arguments that parsing changes always ask."""
        policy = self.original.needs_approval
        if not callable(policy):
            return policy
        if self._parameters is not None:
            try:
                parsed = self._parameters.model_validate_json(encode(args))
            except ValueError:
                return True
            if not identical(dict(parsed), args):
                return True
        return bool(await resolved(policy(context, args, call_id)))

    @property
    def blocking(self) -> bool:
        function = self._function
        return function is not None and not any(
            map(inspect.iscoroutinefunction, (function, type(function).__call__))
        )

    def arguments(self, sent: Mapping[str, Any]) -> Arguments:
        return Arguments(sent, self.original.params_json_schema, self._parse)

    async def run(self, context: ToolContext[Any], arguments: str) -> Any:
        """Run the real tool. Its exception, or its own timeout, is raised."""
        return await invoke_function_tool(
            function_tool=self._raising, context=context, arguments=arguments
        )

    async def report(self, context: ToolContext[Any], error: Exception, *, own: bool) -> str:
        """The text that the SDK would give the model for `error`. Raises if the SDK would.

        `own` is true if the tool raised the error, and false if a guard did.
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
        tool = duplicate(self.original)
        tool.strict_json_schema = False  # or the SDK's copy would work through the schema again
        tool = set_function_tool_failure_error_function(copy.copy(tool), None)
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

    def _parse(self, args: dict[str, Any]) -> Mapping[str, Any]:
        text = encode(args)
        if self._parameters is None:
            return args
        return self._parameters.model_validate_json(text).model_dump(by_alias=True, warnings=False)


def duplicate(tool: FunctionTool) -> FunctionTool:
    """A copy with the very same invoker and schema. `copy.copy` remakes both, which is slow."""
    made = object.__new__(type(tool))
    vars(made).update(vars(tool))
    return made


def real_tool(tool: Any) -> RealTool | None:
    """None unless `tool` is a guarded copy."""
    invoker = getattr(tool, "on_invoke_tool", None)
    return invoker if isinstance(invoker, RealTool) else None


async def resolved(value: Any) -> Any:
    return await value if inspect.isawaitable(value) else value
