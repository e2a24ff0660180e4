"""A `ModelRequest` as a `ModelCall` and back."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.tools import BaseTool
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardbus import ModelCall, Tool
from guardbus.adapter import TextParts, request_changes

from ._blocks import is_text, texts_of
from ._codec import SENT
from ._context import RunContext
from ._usage import destination

_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_NAMES = ("model", "model_name", "model_id", "deployment_name")
_ATTACHED = "guardbus.system"


class Request:
    def __init__(self, run: RunContext, request: ModelRequest[Any]) -> None:
        self.request = request
        self.settings = _settings_of(request)
        self._system, self._attached = system, attached = _split(request.system_message)
        messages = run.history.to_send(request.messages)
        self._view = SENT.view([attached, *messages] if attached else messages)
        self.call = ModelCall(
            self._view,
            instructions="\n".join(texts_of(system)) if system else "",
            tools=tools_of(run, request.tools),
            model=self._first(_NAMES, str)[1],
            max_tokens=self._first(_LIMITS, int)[1],
            **destination(request.model, self.settings),
        )

    def to_host(self, call: ModelCall) -> ModelRequest[Any]:
        request = self.request
        changes = request_changes(self.call, call, request.tools, _redescribed)
        settings = dict(request.model_settings)
        messages, system = SENT.restore(self._view, call.messages), self._system
        if "instructions" in changes:
            system = changes["system_message"] = self._system_message(changes.pop("instructions"))
        if self._attached:
            attached = [each for each in messages if each.id == _ATTACHED]
            messages = [each for each in messages if each.id != _ATTACHED]
            if system is not self._system or attached != [self._attached]:
                changes["system_message"] = _joined([system, *attached])
        if "model" in changes:
            settings["model"] = changes.pop("model")
        if "max_tokens" in changes:
            declared = (key for key in _LIMITS if key in self.settings)
            key = self._first(_LIMITS, int)[0] or next(declared, _LIMITS[0])
            settings[key] = changes.pop("max_tokens")
        return request.override(messages=messages, model_settings=settings, **changes)

    def _system_message(self, text: str) -> Any:
        """The system message with new text. Its blocks are kept, for their cache markers."""
        old = self._system or SystemMessage("")
        view = SENT.view([old])
        parts = TextParts(view[0].parts).split(text, ())[0]
        return SENT.restore(view, [replace(view[0], parts=parts)])[0] if text else None

    def _first(self, keys: tuple[str, ...], kind: type) -> tuple[str | None, Any]:
        for layer in (self.request.model_settings, self.settings):
            for key in keys:
                if isinstance(layer.get(key), kind):
                    return key, layer[key]
        return None, None


def _split(system: Any) -> tuple[Any, SystemMessage | None]:
    """Instructions are text alone, so a system message's other content is shown as a message."""
    if system is None or isinstance(system.content, str) or not _holds_more(system.content):
        return system, None
    plain = [block for block in system.content if is_text(block) and not _holds_more([block])]
    others = [block for block in system.content if block not in plain]
    return system.model_copy(update={"content": plain}), SystemMessage(others, id=_ATTACHED)


def _holds_more(blocks: list[Any]) -> bool:
    found = SENT.read(SystemMessage(blocks))
    return bool(found.extras or found.references or found.reasoning or found.media)


def _joined(messages: list[Any]) -> Any:
    messages = [message for message in messages if message and message.content]
    contents = (
        each.content if isinstance(each.content, list) else [each.content] for each in messages
    )
    blocks = [{"type": "text", "text": b} if isinstance(b, str) else b for c in contents for b in c]
    return messages[0].model_copy(update={"content": blocks}) if blocks else None


def tools_of(run: RunContext, tools: Iterable[Any]) -> list[Tool]:
    """The tools in neutral terms, cached for the run."""
    described = []
    for tool in tools:
        if id(tool) not in run.offered:
            run.offered[id(tool)] = tool, read_tool(tool)
        described.append(run.offered[id(tool)][1])
    return described


def _settings_of(request: ModelRequest[Any]) -> dict[str, Any]:
    """The model's fields, overridden by its bound arguments and then by the request's settings."""
    model: Any = request.model
    bound = dict(request.model_settings)
    while isinstance(model, RunnableBinding):
        bound, model = {**model.kwargs, **bound}, model.bound
    settings = dict(getattr(model, "__dict__", {}))
    for layer in (settings.get("model_kwargs"), bound):
        settings.update(layer or {})
    return {**settings, **(settings.get("extra_body") or {})}


def is_hosted(tool: Any) -> bool:
    if not isinstance(tool, Mapping):
        return False
    if "type" in tool:
        return tool["type"] not in ("function", "custom", "object")
    return not tool.keys() & {"name", "title", "toolSpec", "function_declarations"}


def name_of(tool: Any) -> str:
    return str(tool.get("name") or tool.get("type") or next(iter(tool), "tool"))


def read_tool(tool: Any) -> Tool:
    if is_hosted(tool):
        return Tool(name_of(tool))
    try:
        schema = convert_to_openai_tool(tool)
    except ValueError:  # a format that only its provider knows
        return Tool(getattr(tool, "name", None) or name_of(tool))
    function = schema.get("function", schema)
    return Tool(name_of(function), function.get("description", ""), function.get("parameters"))


def _redescribed(tool: Any, description: str, parameters: dict[str, Any]) -> Any:
    """Only the model gets this copy. The graph runs its own tool of that name."""
    if isinstance(tool, BaseTool):
        return tool.model_copy(update={"description": description, "args_schema": parameters})
    new = {"description": description, "parameters": parameters}
    if is_hosted(tool) or not read_tool(tool).parameters:
        return None
    if isinstance(tool, Mapping) and "input_schema" in tool:
        return {**tool, "description": description, "input_schema": parameters}
    schema = convert_to_openai_tool(tool)
    return {**schema, "function": {**schema["function"], **new}} if "function" in schema else None
