"""Guards one tool call. CrewAI's own hooks cannot retry a call, and their errors are ignored."""

from __future__ import annotations

import json
from collections.abc import Collection
from dataclasses import replace
from typing import Any
from uuid import uuid4

from crewai.tools import BaseTool
from crewai.tools.agent_tools.base_agent_tools import BaseAgentTool
from crewai.tools.tool_failure import ToolFailure, ToolFailureReason, failure_from_exception
from crewai.utilities.agent_utils import format_native_tool_output_for_agent
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import Field, ValidationError

from guardbus import ConfigError, Denied, Fail, Ok, Output, ToolCall, ToolResult
from guardbus.adapter import (
    Arguments,
    NotStarted,
    Options,
    Turn,
    as_text,
    identical,
    in_thread,
    thaw,
)

from ._codec import Item
from ._context import TaskContext, calling

_SHARED = ("name", "description", "args_schema", "result_as_answer", "tool_failure_policy")


class GuardedTool(BaseTool):
    """Stands for `inner` in one task. `cache` is read only once the guards have allowed a call."""

    inner: Any = Field(exclude=True, repr=False)
    task: Any = Field(exclude=True, repr=False)
    cache: Any = Field(exclude=True, repr=False)

    def run(self, /, *unused: Any, **sent: Any) -> Any:
        outcome = self.task.run.wait(self._call, self.task, sent)
        if isinstance(outcome, Exception):
            raise outcome
        return outcome

    def _run(self, /, *unused: Any, **sent: Any) -> Any:
        """For a call that the model wrote as text. CrewAI would repeat one that raises."""
        try:
            return self.run(**sent)
        except Exception as error:
            return failure_from_exception(error)

    async def _call(self, task: TaskContext, sent: Item) -> str | ToolFailure | Exception:
        turn, schema = task.turn, self.args_schema
        arguments = Arguments(sent, schema if schema.model_fields else None)
        delegates = isinstance(self.inner, BaseAgentTool)
        call = replace(self._claim(task, sent), args=arguments.args, delegates=delegates)
        reported: ToolFailure | None = None

        async def invoke(checked: ToolCall) -> Any:
            nonlocal reported
            task.acted, reported = True, None
            value = await in_thread(self._execute)(thaw(arguments.restore(checked.args)))
            if isinstance(value, ToolFailure):
                reported = value
                failure = Fail(value.message, transient=value.retryable)
                if value.reason is ToolFailureReason.USAGE_LIMIT:
                    raise NotStarted(failure)
                return ToolResult(checked, value.as_agent_message(), failure)
            return value

        result = await turn.tool(call, invoke, blocking=True, accepts=arguments.accepts)
        if result.error is not None and result.value is None:
            return result.error
        text = as_text(result)
        if result.error is not None:
            if reported and not turn.reads_results and not turn.stop:
                return reported
            return ToolFailure(message=text, retryable=bool(reported and reported.retryable))
        if self.result_as_answer:
            try:
                return (await turn.check(Output(text))).text
            except Denied as denied:
                return ToolFailure(message=as_text(denied.verdict))
        return text

    def _claim(self, task: TaskContext, sent: Item) -> ToolCall:
        """Find the model's call for `sent`. The application's hooks may have changed arguments."""
        name = sanitize_tool_name(self.name)
        named = [call for call in task.open_calls if call.name == name]
        if call := next((c for c in named if identical(thaw(c.args), sent)), named and named[0]):
            task.open_calls.remove(call)
            return call
        if guards := task.turn.guards_on("before_batch", "after_batch"):
            raise task.turn.fail(
                ConfigError(
                    f"This model writes its tool calls as text, so {', '.join(guards)} cannot see "
                    "them as a batch. Use a model that supports function calling."
                )
            )
        return ToolCall(name, sent, f"call_{uuid4().hex}")

    def _execute(self, args: Item) -> Any:
        """The tool's text, or its failure."""
        calling.set(self.task)  # in this thread's own copy of the context
        key = sanitize_tool_name(self.name), json.dumps(args, default=str)
        if (value := self.cache and self.cache.read(*key)) is None:
            try:
                value = self.inner.run(**args)
            except ValueError as error:
                if _is_misfit(error, self.args_schema.__name__):
                    raise NotStarted(error) from None
                raise
            if self.cache and self.inner.cache_function(args, value):
                self.cache.add(*key, value)
        if isinstance(value, Fail | ToolFailure):
            return value
        value = value.value if isinstance(value, Ok) else value
        return format_native_tool_output_for_agent(self.inner, value)


def require_spelling(turn: Turn, options: Options, names: Collection[str]) -> None:
    """Refuse a guard that names "Issue Refund", which guards see as `issue_refund`."""
    try:
        options.require_spelling(names, lambda name, tool: sanitize_tool_name(name) == tool)
    except ConfigError as error:
        raise turn.fail(error) from None


def guarded_tool(tool: BaseTool, task: TaskContext, cache: object) -> GuardedTool:
    if isinstance(tool, BaseAgentTool):  # it may name agents from outside the crew
        tool = tool.model_copy(update={"agents": [*map(task.run.copy_of, tool.agents)]})
    tool.reset_usage_count()
    shared = {name: getattr(tool, name) for name in _SHARED}
    return GuardedTool(inner=tool, task=task, cache=cache, **shared)


def _is_misfit(error: ValueError, schema: str) -> bool:
    return isinstance(error.__cause__, ValidationError) and error.__cause__.title == schema
