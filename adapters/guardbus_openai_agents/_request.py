"""A request to a model as a `ModelCall`, and back."""

from __future__ import annotations

import copy
from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agents import FunctionTool, Handoff, Model, ModelSettings, ModelTracing

from guardbus import GuardFailed, ModelCall, Tool

from ._items import restore, view


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.get_response`. `rest` are those that only have names."""

    system_instructions: str | None
    input: list[Any]
    model_settings: ModelSettings
    tools: list[Any]
    output_schema: Any
    handoffs: list[Handoff[Any, Any]]
    tracing: ModelTracing
    rest: Mapping[str, Any]

    def get(self, model: Model) -> Any:
        arguments = {name: value for name, value in vars(self).items() if name != "rest"}
        return model.get_response(**arguments, **self.rest)

    def stream(self, model: Model) -> AsyncIterator[Any]:
        *arguments, rest = vars(self).values()
        return model.stream_response(*arguments, **rest)

    def read(self, model: str | None) -> ModelCall:
        return ModelCall(
            view(self.input),
            instructions=self.system_instructions or "",
            tools=[_read_tool(tool) for tool in (*self.tools, *self.handoffs)],
            model=model,
            max_tokens=self.model_settings.max_tokens,
        )

    def changed(self, before: Any, after: ModelCall) -> Request:
        """This request with what the guards did to `before`, which `read` gave."""
        if after.messages is not before.messages:
            self = replace(self, input=restore(before.messages, after.messages))
        if after.instructions != before.instructions:
            self = replace(self, system_instructions=after.instructions or None)
        if after.max_tokens != before.max_tokens:
            settings = replace(self.model_settings, max_tokens=after.max_tokens)
            self = replace(self, model_settings=settings)
        if after.tools is not before.tools:
            self = self._offering(before, after)
        return self

    def _offering(self, before: ModelCall, after: ModelCall) -> Request:
        wanted = {tool.name: tool for tool in after.tools}
        if unknown := wanted.keys() - set(before.tools):
            raise unapplied(f"{min(unknown)!r} is not among the agent's tools")
        seen = {id(tool) for tool in before.tools}
        kept = [
            tool if id(wanted[name]) in seen else _write_tool(tool, wanted[name])
            for tool, name in zip((*self.tools, *self.handoffs), before.tools, strict=True)
            if name in wanted
        ]
        return replace(
            self,
            tools=[tool for tool in kept if not isinstance(tool, Handoff)],
            handoffs=[tool for tool in kept if isinstance(tool, Handoff)],
        )


def unapplied(why: str) -> GuardFailed:
    return GuardFailed(f"A rewrite of the model call cannot be applied: {why}.")


def _read_tool(tool: Any) -> Tool:
    if isinstance(tool, Handoff):
        return Tool(tool.tool_name, tool.tool_description, tool.input_json_schema)
    if isinstance(tool, FunctionTool):
        return Tool(tool.name, tool.description, tool.params_json_schema)
    return Tool(tool.name)


def _write_tool(original: Any, tool: Tool) -> Any:
    """A bare name stands for the tool as it was."""
    if not (tool.description or tool.parameters):
        return original
    written, schema = copy.copy(original), copy.deepcopy(dict(tool.parameters))
    if isinstance(written, Handoff):
        written.tool_description = tool.description or written.tool_description
        written.input_json_schema = schema or written.input_json_schema
    elif isinstance(written, FunctionTool):
        written.description = tool.description or written.description
        written.params_json_schema = schema or written.params_json_schema
    else:
        raise unapplied(f"{tool.name} is defined by the provider")
    return written
