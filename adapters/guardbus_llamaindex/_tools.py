"""One tool call."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from llama_index.core.agent.workflow import workflow_events as li
from llama_index.core.tools import BaseTool, FunctionTool, ToolMetadata, ToolOutput
from llama_index.core.tools.types import BaseToolAsyncAdapter, DefaultToolFnSchema
from pydantic import BaseModel, ValidationError
from pydantic_core import to_jsonable_python
from workflows import Context

from guardbus import ConfigError, Denied, Fail, GuardFailed, Ok, Output, Tool, ToolCall, ToolResult
from guardbus.adapter import (
    WITHHELD,
    Arguments,
    NotStarted,
    Paused,
    as_text,
    identical,
    request_fields,
    thaw,
    with_fields,
)

from ._codec import OUTPUTS
from ._context import KEY, RunContext, StepContext

#: Guards get such a value itself, since LlamaIndex prints it as Python and not as JSON.
_DATA = (str, int, float, bool, bytes, dict, list, tuple)


class AgentTool(FunctionTool):
    """A tool that runs an agent."""


def as_tool(agent: BaseWorkflowAgent | AgentWorkflow, name: str, description: str) -> FunctionTool:
    """Make a tool that runs an agent.

    The tool has one argument, `task`, and returns the agent's response. Guards see its calls with
    `delegates` set. If `agent` is guarded, each of its runs is a child of the calling run.

    :param agent: The agent or workflow to run.
    :param name: The tool's name.
    :param description: The tool's description, for the model.
    :return: The tool.
    """

    async def delegate(task: str) -> str:
        return str(await agent.run(user_msg=task))

    return AgentTool.from_defaults(delegate, name=name, description=description)


def read_tool(tool: Any) -> Tool:
    metadata = tool.metadata
    if type(metadata) is ToolMetadata:  # making a schema takes as long as a whole check
        return _described(metadata.get_name(), metadata.description, metadata.fn_schema)
    return Tool(metadata.get_name(), metadata.description, metadata.get_parameters_dict())


@lru_cache(512)
def _described(name: str, description: str, schema: type[BaseModel] | None) -> Tool:
    return Tool(name, description, ToolMetadata(description, name, schema).get_parameters_dict())


def describing(tool: BaseTool, description: str, schema: dict[str, Any]) -> BaseTool:
    """What the model is shown in place of `tool`. It is never called."""

    class Parameters(BaseModel):
        @classmethod
        def model_json_schema(cls, *_: Any, **__: Any) -> dict[str, Any]:
            return copy.deepcopy(schema)

    return FunctionTool(tool, ToolMetadata(description, tool.metadata.name, Parameters))


async def call_tool(run: RunContext, ctx: Context, event: li.ToolCall) -> li.ToolCallResult:
    """The framework's step inside the guards. Its result has a request if the call has to wait."""
    request = dict(run.requests.pop(event.get(KEY), {}))
    approval = request.pop("answer", None)
    if request and approval is None:
        return _waiting(event, request)
    if not request:
        ctx.write_event_to_stream(event)
    owner = [(await run.agent(ctx)).name] if isinstance(run.plain, AgentWorkflow) else []
    tools = await run.plain.get_tools(*owner, event.tool_name)
    tool = {each.metadata.name: each for each in tools}.get(event.tool_name)
    if tool and request:
        run.turn.describe_tool(read_tool(tool))
    step = _ToolStep(run, ctx, event, tool)
    try:
        result = await step.run((request["id"], approval) if request else None)
    except Paused as paused:
        start = to_jsonable_python(thaw(paused.call.args), fallback=str)
        return _waiting(event, {**request_fields(paused.request), "start": start})
    ctx.write_event_to_stream(result)
    return result


def _waiting(event: li.ToolCall, request: Mapping[str, Any]) -> li.ToolCallResult:
    result = _result(event, ToolOutput(event.tool_name, raw_input={}))
    result[KEY] = request
    return result


def _result(call: li.ToolCall, output: ToolOutput, *, direct: bool = False) -> li.ToolCallResult:
    return li.ToolCallResult(
        tool_name=call.tool_name,
        tool_kwargs=call.tool_kwargs,
        tool_id=call.tool_id,
        tool_output=output,
        return_direct=direct,
    )


class _ToolStep:
    def __init__(self, run: RunContext, ctx: Context, event: li.ToolCall, tool: Any) -> None:
        self._run, self._turn, self._event, self._tool = run, run.turn, event, tool
        self._ctx = StepContext.of(ctx, hides=self._is_unchecked)
        schema = tool and tool.metadata.fn_schema
        # A tool with the default schema, such as a query engine, takes any arguments.
        self._schema = None if schema is DefaultToolFnSchema else schema
        self._hands_off = event.tool_name == "handoff" and len(run.agents) > 1
        self._output: ToolOutput | None = None
        self._is_data = False

    def _is_unchecked(self, event: object) -> bool:
        ours = isinstance(event, li.ToolCall | li.ToolCallResult)
        return ours and getattr(event, "tool_id", None) == self._event.tool_id

    async def _only_tool(self, *_: object) -> list[BaseTool]:
        """A retriever that is asked again may find another tool than the one that was checked."""
        return [self._tool] if self._tool else []

    async def run(self, resumed: Any) -> li.ToolCallResult:
        event, tool = self._event, self._tool
        arguments = Arguments(event.tool_kwargs, self._schema)
        delegates = self._hands_off or isinstance(tool, AgentTool)
        result = await self._turn.tool(
            ToolCall(event.tool_name, arguments.args, event.tool_id, delegates=delegates),
            self._invoke,
            blocking=_blocks(tool),
            accepts=arguments.accepts,
            resumed=resumed,
        )
        output = self._written(result)
        direct = bool(tool and tool.metadata.return_direct) and not output.is_error
        if direct and not self._hands_off:
            output = await self._as_response(output)
        return _result(self._event, output, direct=direct and not output.is_error)

    async def _invoke(self, call: ToolCall) -> Any:
        # The framework hands a tool whatever the model sent, so "840" would stay a string.
        args = thaw(Arguments(call.args, self._schema).args)
        event = li.ToolCall(tool_name=call.name, tool_kwargs=args, tool_id=call.id)
        self._output = None
        try:
            if self._schema:
                self._schema.model_validate(args)
        except ValidationError as misfit:
            raise NotStarted(misfit) from None
        stand_in = with_fields(self._run.plain, get_tools=self._only_tool)
        output: ToolOutput = (await stand_in.call_tool(self._ctx, event)).tool_output
        if not identical(args, self._event.tool_kwargs):  # a guard may have put a real value back
            output = with_fields(output, raw_input=self._event.tool_kwargs)
        if self._tool is None:
            raise NotStarted(LookupError(output.content))
        if output.exception is not None:
            raise output.exception
        value = output.raw_output
        if isinstance(value, Fail):
            return value
        if isinstance(value, Ok):
            output = self._showing(value := value.value)
        self._output = output
        self._is_data = type(value) in _DATA and not output.is_error
        self._is_data = self._is_data and len(output.blocks) == 1 and output.content == str(value)
        if self._is_data and self._turn.reads_results:
            return value
        error = RuntimeError("The tool reported an error.") if output.is_error else None
        return OUTPUTS.read_result(call, [output] * self._turn.reads_results, error)

    def _written(self, result: ToolResult) -> ToolOutput:
        """The tool's own output if the guards left it alone."""
        output, error = self._output, result.error
        if error is not None and result.value is None:
            return self._failure(str(error), error)
        if error is not None and not (output and output.is_error and type(error) is RuntimeError):
            return self._failure(as_text(result))
        if output is not None and not self._turn.reads_results:
            return output
        if output is None or self._is_data:
            same = output is not None and result.value is output.raw_output
            return output if output and same else self._showing(result.value)
        try:
            return self._turn.write_result([output], result, OUTPUTS)[0]
        except Denied as denied:
            return self._failure(as_text(denied.verdict))
        except GuardFailed:
            return self._failure(as_text(WITHHELD))

    async def _as_response(self, output: ToolOutput) -> ToolOutput:
        """With `return_direct`, a result goes to the caller with no model call in between."""
        try:
            text = (await self._turn.check(Output(output.content))).text
        except (Denied, GuardFailed, ConfigError):  # it has stopped the run
            return self._failure(as_text(WITHHELD))
        return output if text == output.content else self._showing(text)

    def _showing(self, value: object) -> ToolOutput:
        """As the framework shows a function's value."""
        output = FunctionTool(lambda: value, ToolMetadata("", self._event.tool_name)).call()
        output.raw_input = self._event.tool_kwargs
        return output

    def _failure(self, text: str, error: Exception | None = None) -> ToolOutput:
        name, args = self._event.tool_name, self._event.tool_kwargs
        return ToolOutput(
            name, text, raw_input=args, raw_output=text, is_error=True, exception=error
        )


def _blocks(tool: object) -> bool:
    """Whether the framework runs `tool` in a thread."""
    if isinstance(tool, FunctionTool):
        return getattr(tool.async_fn, "__module__", None) == FunctionTool.__module__
    return isinstance(tool, BaseToolAsyncAdapter)
