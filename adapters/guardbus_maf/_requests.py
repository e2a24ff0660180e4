"""Translates MAF's request into a `ModelCall`, and applies the guards' changes to its options."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any
from weakref import WeakKeyDictionary

from agent_framework import FunctionTool

from guardbus import Message, ModelCall, Tool
from guardbus.adapter import as_text, request_changes

from ._usage import destination

_described: WeakKeyDictionary[FunctionTool, Tool] = WeakKeyDictionary()


def read_call(
    messages: Sequence[Message], options: Mapping[str, Any], client: object, iteration: int
) -> ModelCall:
    return ModelCall(
        messages,
        instructions=as_text(options.get("instructions") or ""),
        tools=tuple(map(describe, options.get("tools") or ())),
        model=options.get("model") or getattr(client, "model", None),
        max_tokens=options.get("max_tokens"),
        iteration=iteration,
        **destination(client, options),
    )


def write_options(options: Mapping[str, Any], read: ModelCall, call: ModelCall) -> dict[str, Any]:
    """Return `options` with the changes that the guards made from `read` to `call`."""
    changed = request_changes(read, call, options.get("tools") or (), _redescribed)
    if changed.get("tools") == []:
        changed["tool_choice"] = None
    kept = {name: value for name, value in options.items() if name not in changed}
    return kept | {name: value for name, value in changed.items() if value}


def describe(tool: object) -> Tool:
    if not isinstance(tool, FunctionTool):
        return Tool(name_of(tool))
    known = _described.get(tool)
    if known is None or (known, known.description) != (tool.name, tool.description):
        known = _described[tool] = Tool(tool.name, tool.description, tool.parameters())
    return known


def out_of_reach(tools: Iterable[object]) -> list[str]:
    """Name the tools that the provider or the application runs, which no middleware sees."""
    return [
        name_of(tool)
        for tool in tools
        if not isinstance(tool, FunctionTool) or tool.declaration_only
    ]


def _redescribed(tool: object, description: str, parameters: dict[str, Any]) -> object | None:
    """Copy a tool for the request only. MAF runs the original, from its own list of tools."""
    if not isinstance(tool, FunctionTool) or tool.kind == "shell":
        return None
    return FunctionTool(
        name=tool.name,
        description=description,
        input_model=parameters,
        kind=tool.kind,
        additional_properties=tool.additional_properties,
    )


def name_of(tool: object) -> str:
    if isinstance(tool, FunctionTool):
        return tool.name
    fields = tool if isinstance(tool, Mapping) else getattr(tool, "__dict__", {})
    fields = fields.get("function") or fields
    name = fields.get("name") or fields.get("server_label") or fields.get("type")
    return str(name or type(tool).__name__)
