"""The SDK's conversation items as `Message`s, one for each, and back."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias
from uuid import uuid4

from agents.models.fake_id import FAKE_RESPONSES_ID

from guardbus import Message, ToolCall, ToolReply
from guardbus.adapter import Messages

from ._arguments import decode, rewritten

Item: TypeAlias = dict[str, Any]

_TRANSLATED = ("message", "function_call", "function_call_output")

_TEXT_KEYS = dict.fromkeys(
    ("input_text", "output_text", "summary_text", "reasoning_text", "text"), "text"
) | {"refusal": "refusal"}

# Identifiers, enumerations and encoded data. Every other string of an item counts as text.
_NOT_TEXT = frozenset(
    {"type", "id", "status", "role", "name", "server_label", "execution", "caller", "detail"}
    | {"encrypted_content", "provider_data", "image_url", "file_data", "input_schema", "parameters"}
)


def view(items: Sequence[Any]) -> Messages[Any]:
    return Messages(items, read_item)


def restore(seen: Messages[Any], messages: Sequence[Message]) -> list[Any]:
    """`messages`, which guards made of `seen`, as the SDK's items."""
    restored = seen.restore(messages, write_item)
    if messages is seen:
        return restored
    items: list[Any] = []
    cut_off = False
    for entry in restored:
        written = isinstance(entry, list)
        for item in entry if written else [entry]:
            fields = plain(item)
            from_model = kind_of(fields) == "function_call" or fields.get("role") == "assistant"
            cut_off = written if kind_of(fields) == "reasoning" else cut_off and from_model
            items.append(unlinked(fields) if cut_off else item)
    return items


def plain(item: Any) -> Item:
    fields: Item = item if isinstance(item, dict) else item.model_dump(exclude_unset=True)
    return fields


def kind_of(item: Item) -> str | None:
    return item.get("type") or ("message" if "role" in item else None)


def unlinked(item: Item) -> Item:
    """`item` without its ties to the provider's own copy, which holds what a guard removed."""
    kind = kind_of(item)
    if kind == "reasoning":
        # The SDK does not send reasoning that has `provider_data` to the Responses API.
        model = (item.get("provider_data") or {}).get("model", "guardbus")
        item = {**item, "provider_data": {"model": model}}
        item.pop("encrypted_content", None)
    if kind in ("reasoning", "message", "function_call") and item.get("id"):
        return {**item, "id": FAKE_RESPONSES_ID}
    return item


def read_item(source: Any) -> Message:
    item = plain(source)
    kind = kind_of(item)
    if kind == "message":
        content = item.get("content")
        return Message(item["role"], _texts(content), extras=_citations(content), source=source)
    if kind == "function_call":
        call = ToolCall(item["name"], decode(item.get("arguments", "")), item.get("call_id") or "")
        return Message("assistant", tool_calls=(call,), source=source)
    if kind == "function_call_output":
        reply = ToolReply(item.get("call_id") or "", "\n".join(_texts(item.get("output"))))
        return Message("tool", tool_replies=(reply,), source=source)
    if kind == "reasoning":
        thoughts = _texts(item.get("summary")) + _texts(item.get("content"))
        return Message("assistant", reasoning=thoughts, source=source)
    role = "tool" if (kind or "").endswith("_output") else "assistant"
    return Message(role, extras=_strings(item), source=source)


def write_item(message: Message) -> list[Item]:
    """The items for a message that a guard made or changed. Images and files stay as they were."""
    source = plain(message.source) if message.source is not None else {}
    kind = kind_of(source)

    def base(wanted: str) -> Item:
        return source if kind == wanted else {"type": wanted}

    items = []
    if kind == "reasoning":
        items.append(_write_reasoning(source, message.reasoning))
    elif source and kind not in _TRANSLATED and len(message.extras) == len(_strings(source)):
        items.append(_with_strings(source, message.extras))
    if message.parts or kind == "message":
        items.append(_write_message(base("message"), message))
    items += [write_call(base("function_call"), call) for call in message.tool_calls]
    for reply in message.tool_replies:
        item = base("function_call_output")
        output = _with_texts(item.get("output"), [reply.text], "input_text")
        items.append({**item, "call_id": reply.call_id, "output": output})
    return items


def write_call(item: Item, call: ToolCall) -> Item:
    arguments = rewritten(item.get("arguments", "{}"), call.args)
    return {**item, "call_id": call.id or new_call_id(), "name": call.name, "arguments": arguments}


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def _write_message(item: Item, message: Message) -> Item:
    content = item.get("content")
    if isinstance(content, list):
        content = _with_citations(content, message.extras)
    kind = "output_text" if message.role == "assistant" else "input_text"
    return {**item, "role": message.role, "content": _with_texts(content, message.parts, kind)}


def _write_reasoning(item: Item, texts: Sequence[str]) -> Item:
    count = len(_texts(item.get("summary"))) if item.get("content") else len(texts)
    item = {
        **item,
        "summary": _with_texts(item.get("summary") or [], texts[:count], "summary_text"),
    }
    if item.get("content"):
        item["content"] = _with_texts(item["content"], texts[count:], "reasoning_text")
    return unlinked(item)


def _texts(content: Any) -> tuple[str, ...]:
    if isinstance(content, str):
        return (content,)
    return tuple(part[key] for part in content or () if (key := _TEXT_KEYS.get(part.get("type"))))


def _with_texts(content: Any, texts: Sequence[str], kind: str) -> Any:
    if content is None or isinstance(content, str):
        return "\n".join(texts)
    left, parts = list(texts), []
    for part in content:
        if (key := _TEXT_KEYS.get(part.get("type"))) is None:
            parts.append(part)
        elif left:
            spelt_out: Item = {"logprobs": []} if part.get("logprobs") else {}  # a second copy
            parts.append({**part, key: left.pop(0), **spelt_out})
    required: Item = {"annotations": []} if kind == "output_text" else {}
    return parts + [{"type": kind, "text": text, **required} for text in left]


def _citations(content: Any) -> tuple[str, ...]:
    if content is None or isinstance(content, str):
        return ()
    return _strings([part.get("annotations") for part in content])


def _with_citations(content: list[Item], texts: Sequence[str]) -> list[Item]:
    cited = [part.get("annotations") for part in content]
    kept = (
        _with_strings(cited, texts) if len(texts) == len(_strings(cited)) else [[] for _ in cited]
    )
    return [
        {**part, "annotations": annotations} if part.get("annotations") else part
        for part, annotations in zip(content, kept, strict=True)
    ]


def _strings(value: Any) -> tuple[str, ...]:
    found: list[str] = []
    _map_strings(value, found.append)
    return tuple(found)


def _with_strings(value: Any, texts: Sequence[str]) -> Any:
    left = iter(texts)
    return _map_strings(value, lambda _: next(left))


def _map_strings(value: Any, change: Callable[[str], object]) -> Any:
    if isinstance(value, str):
        return change(value)
    if isinstance(value, list):
        return [_map_strings(entry, change) for entry in value]
    if isinstance(value, dict):
        image = "result" if value.get("type") == "image_generation_call" else None
        return {
            key: entry
            if key in _NOT_TEXT or key == image or key.endswith("_id")
            else _map_strings(entry, change)
            for key, entry in value.items()
        }
    return value
