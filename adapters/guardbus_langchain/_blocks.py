"""Reaches the strings of a LangChain message, in its standard form and in the providers' own."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from langchain_core.messages import BaseMessage

#: Gives a string's replacement, or None to drop whatever holds it.
Change = Callable[[str], str | None]

_REASONING = {"reasoning", "reasoning_content", "reasoning_details", "thinking"}
_CALLS = {
    "custom_tool_call",
    "function_call",
    "input_json_delta",
    "invalid_tool_call",
    "tool_call",
    "tool_call_chunk",
    "tool_calls",
    "tool_use",
}
_MEDIA = {"audio", "document", "file", "image", "image_url", "media", "video"}
_MEDIA |= {"input_audio", "input_file", "input_image", "redacted_thinking"}
_OPAQUE = {"type", "base64", "mime_type", "cache_control", "encrypted_content", "encrypted_index"}
_OPAQUE |= {"signature", "thought_signature"}
_STRUCTURE = {"id", "index", "name", "status", "phase", "source_type", "format", "data"}
_STRUCTURE |= {"call_id", "tool_call_id", "tool_use_id"}
_DROPPED: Any = object()


class Changes(NamedTuple):
    text: Change
    reasoning: Change
    extra: Change


def map_fields(message: BaseMessage, changes: Changes) -> dict[str, Any]:
    """The fields of `message` that hold strings, with `changes` applied in a fixed order."""
    content: Any = message.content
    if isinstance(content, str):
        content = changes.text(content) or ""
    else:
        content = [new for block in content if (new := _block(block, changes)) is not _DROPPED]
    fields = {"content": content or ""}
    if message.additional_kwargs:
        fields["additional_kwargs"] = _additional(message.additional_kwargs, changes)
    if invalid := getattr(message, "invalid_tool_calls", None):
        fields["invalid_tool_calls"] = [
            {
                **call,
                **{key: changes.extra(call[key]) for key in ("args", "error") if call.get(key)},
            }
            for call in invalid
        ]
    return fields


def is_text(block: Any) -> bool:
    return isinstance(block, str) or (isinstance(block.get("text"), str) and not is_thought(block))


def is_thought(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _REASONING


def without_calls(fields: dict[str, Any]) -> dict[str, Any]:
    """`fields` without the provider's copies of the tool calls, which clients rebuild."""
    content = fields["content"]
    if isinstance(content, list):
        content = [b for b in content if isinstance(b, str) or b.get("type") not in _CALLS] or ""
    additional = {k: v for k, v in fields.get("additional_kwargs", {}).items() if k not in _CALLS}
    return {**fields, "content": content, "additional_kwargs": additional}


def _block(block: Any, changes: Changes) -> Any:
    if isinstance(block, str):
        return changes.text(block) or _DROPPED
    if is_text(block):
        text = changes.text(block["text"])
        notes = _members({k: v for k, v in block.items() if k != "text"}, changes.extra)
        if not text and block["text"]:  # providers refuse an empty block
            return _DROPPED
        return {**{k: v for k, v in notes.items() if v is not _DROPPED}, "text": text or ""}
    if is_thought(block):
        new = _whole(block, changes.reasoning)
        signed = "signature" in block or "signature" in block.get("extras", ())
        return _DROPPED if signed and new != block else new  # the signature would not match
    source = block.get("source")
    if isinstance(source, dict) and source.get("type") == "text":
        text = changes.text(source.get("data", ""))
        return {**block, "source": {**source, "data": text}} if text else _DROPPED
    if block.get("type") in _CALLS or block.get("type") in _MEDIA:
        return block
    return _whole(block, changes.extra)


def _additional(kwargs: dict[str, Any], changes: Changes) -> dict[str, Any]:
    mapped = {}
    for key, value in kwargs.items():
        if key not in _CALLS and key != "parsed" and not key.startswith("__"):
            change = changes.reasoning if key in _REASONING else changes.extra
            value = _whole(value, change) if isinstance(value, dict) else _nested(value, change)
        if value is not _DROPPED:
            mapped[key] = value
    return mapped


def _members(block: dict[str, Any], change: Change) -> dict[str, Any]:
    return {
        key: value if key in _STRUCTURE or key in _OPAQUE else _nested(value, change)
        for key, value in block.items()
    }


def _whole(block: dict[str, Any], change: Change) -> Any:
    mapped = _members(block, change)
    return _unless_dropped(mapped, mapped.values())


def _nested(value: Any, change: Change) -> Any:
    if isinstance(value, str) and value:
        changed = change(value)
        return _DROPPED if changed is None else changed
    if isinstance(value, (list, tuple)):
        items = [_nested(item, change) for item in value]
        return _unless_dropped(items, items)
    if isinstance(value, dict) and value.get("type") != "base64":
        mapped = {k: v if k in _OPAQUE else _nested(v, change) for k, v in value.items()}
        return _unless_dropped(mapped, mapped.values())
    return value


def _unless_dropped(holder: Any, members: Any) -> Any:
    return _DROPPED if any(member is _DROPPED for member in members) else holder
