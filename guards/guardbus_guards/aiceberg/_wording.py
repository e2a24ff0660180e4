"""The text that Aiceberg is sent for each event: all of it, and readable rather than escaped."""

from __future__ import annotations

import dataclasses
import json
import math
import secrets
from collections.abc import Iterable, Mapping

from guardbus import Input, Memory, Message, ModelCall, ModelResult, Output, ToolCall, ToolResult
from guardbus.adapter import map_strings


def of_input(event: Input) -> str:
    """The new messages. Those that are not from the user are labelled with their role."""
    return _lines(_said(m) if m.role == "user" else _labelled(m) for m in event.messages)


def of_memory(event: Memory) -> str:
    return _lines(map(_labelled, event.messages))


def of_output(event: Output) -> str:
    return _lines(event.texts())


def of_model_call(call: ModelCall) -> str:
    return _json(
        {
            "instructions": call.instructions,
            "messages": [_message(message) for message in call.messages],
            "tools": [{"name": tool.name, "description": tool.description} for tool in call.tools],
        }
    )


def of_model_result(result: ModelResult) -> str:
    """The reply's text, or JSON if it has more than text."""
    more = _beside_text(result)
    return _json({"content": result.text, **more}) if more else result.text


def of_tool_call(call: ToolCall) -> str:
    """The service requires an id, and a call made without a framework may have none."""
    return _json(_tool_call(call) | {"tool_call_id": call.id or f"call_{secrets.token_hex(8)}"})


def of_tool_result(result: ToolResult) -> str:
    hidden: list[str] = []
    if result.value is None:
        error = result.error
        text = "" if error is None else f"{type(error).__name__}: {error}"
    else:
        value, hidden = _shown(result.value)
        text = value if isinstance(value, str) else _json(value)
    return _lines([text, *hidden, *result.extras, *result.references])


def _said(message: Message) -> str:
    calls = (_json(_tool_call(call)) for call in message.tool_calls)
    return _lines([*message.reasoning, message.text, *calls, *message.extras, *message.references])


def _labelled(message: Message) -> str:
    text = _said(message)
    return f"{message.role}: {text}" if text else ""


def _message(message: Message) -> dict[str, object]:
    fields = {"role": message.role, "content": _lines(message.parts), **_beside_text(message)}
    if any(message.references):
        fields["references"] = message.references
    if message.tool_replies:
        fields["tool_results"] = [
            {"tool_call_id": reply.call_id, "content": reply.text} for reply in message.tool_replies
        ]
    return fields


def _beside_text(content: Message | ModelResult) -> dict[str, object]:
    fields: dict[str, object] = {}
    if content.tool_calls:
        fields["tool_calls"] = [_tool_call(call) for call in content.tool_calls]
    if any(content.reasoning):
        fields["reasoning"] = content.reasoning
    if any(content.extras):
        fields["extras"] = content.extras
    return fields


def _tool_call(call: ToolCall) -> dict[str, object]:
    args, hidden = _shown(call.args)
    fields = {"tool_name": call.name, "tool_args": args or {}, "tool_call_id": call.id}
    return fields | {"extras": hidden} if hidden else fields


def _lines(texts: Iterable[str]) -> str:
    return "\n".join(filter(None, texts))


def _json(value: object) -> str:
    # This JSON travels inside a string, where the service would read an escape as its letters.
    return json.dumps(value, ensure_ascii=False)


def _shown(value: object) -> tuple[object, list[str]]:
    """`value` as JSON data, and the strings that this leaves out, such as attributes."""
    strings = _strings_in(value)
    try:
        data = _plain(value)
    except Exception:  # it holds itself, or its `__str__` raises
        data = ""
    shown = _strings_in(data)
    return data, [text for text in strings if text not in shown]


def _strings_in(value: object) -> dict[str, str]:
    found: dict[str, str] = {}
    map_strings(value, lambda text: found.setdefault(text, text))
    return found


def _plain(value: object) -> object:
    """Any value as strict JSON data."""
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, float) and math.isfinite(value):
        return value
    if isinstance(value, Mapping):
        plain = {str(key): _plain(item) for key, item in value.items()}
        keys_collide = len(plain) < len(value)  # such as 1 and "1"
        return _plain(list(value.items())) if keys_collide else plain
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_plain(item) for item in value]
    if isinstance(value, (bytes, bytearray)):
        return value.decode(errors="replace")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {f.name: _plain(getattr(value, f.name)) for f in dataclasses.fields(value)}
    if hasattr(type(value), "model_fields") and isinstance(value, Iterable):  # a pydantic model
        return _plain(dict(value))
    return str(value)
