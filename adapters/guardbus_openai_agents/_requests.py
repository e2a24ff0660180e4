"""A request to a model as a `ModelCall`, and back."""

from __future__ import annotations

from collections.abc import AsyncIterator, Mapping
from dataclasses import dataclass, replace
from typing import Any

from agents import FunctionTool, Handoff, Model, ModelSettings, ModelTracing

from guardbus import ModelCall, Tool
from guardbus.adapter import request_changes, with_fields

from ._codec import ITEMS
from ._usage import destination


@dataclass(frozen=True)
class Request:
    """The arguments of `Model.get_response`. `rest` holds the keyword-only ones."""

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

    def read(self, model: Model, name: str | None) -> ModelCall:
        return ModelCall(
            ITEMS.view(self.input),
            instructions=self.system_instructions or "",
            tools=tuple(map(describe, (*self.tools, *self.handoffs))),
            model=name,
            max_tokens=self.model_settings.max_tokens,
            **destination(model, self.model_settings),
        )

    def changed(self, before: Any, after: ModelCall) -> Request:
        """This request with the guards' changes, which turned `before` into `after`."""
        if after is before:
            return self
        changes = request_changes(before, after, [*self.tools, *self.handoffs], _redescribed)
        fields: dict[str, Any] = {"input": ITEMS.restore(before.messages, after.messages)}
        if "instructions" in changes:
            fields["system_instructions"] = after.instructions or None
        if "max_tokens" in changes:
            fields["model_settings"] = replace(self.model_settings, max_tokens=after.max_tokens)
        if (tools := changes.get("tools")) is not None:
            fields["tools"] = [tool for tool in tools if not isinstance(tool, Handoff)]
            fields["handoffs"] = [tool for tool in tools if isinstance(tool, Handoff)]
        return replace(self, **fields)


def name_of(tool: Any) -> str:
    return tool.tool_name if isinstance(tool, Handoff) else str(tool.name)


def describe(tool: Any) -> Tool:
    if isinstance(tool, Handoff):
        return Tool(tool.tool_name, tool.tool_description, tool.input_json_schema)
    if isinstance(tool, FunctionTool):
        return Tool(tool.name, tool.description, tool.params_json_schema)
    return Tool(tool.name)


def _redescribed(tool: Any, description: str, parameters: dict[str, Any]) -> Any:
    if isinstance(tool, Handoff):
        return with_fields(tool, tool_description=description, input_json_schema=parameters)
    if isinstance(tool, FunctionTool):
        return with_fields(tool, description=description, params_json_schema=parameters)
    return None
