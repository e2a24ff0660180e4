"""Translates the SDK's items, one `Message` for each. The originals are never changed."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias
from uuid import uuid4

from agents.models.fake_id import FAKE_RESPONSES_ID

from guardbus import Message, ToolCall
from guardbus.adapter import Codec, Messages, Visitor

from ._arguments import decode, rewritten

Item: TypeAlias = dict[str, Any]

_TEXT_KEYS = dict.fromkeys(
    ("input_text", "output_text", "summary_text", "reasoning_text", "text"), "text"
) | {"refusal": "refusal"}

# The keys that need no general walk: protocol fields, and what the code below reads by itself.
_ITEM = frozenset({"type", "id", "status", "call_id", "caller", "created_by", "provider_data"})
_MESSAGE = _ITEM | {"role", "phase", "content"}
_CALL = _ITEM | {"name", "namespace", "arguments"}
_OUTPUT = _ITEM | {"name", "namespace", "output"}
_REASONING = _ITEM | {"summary", "content", "encrypted_content"}
_TEXT = frozenset({"type", "annotations", "logprobs"})
_PART = {key: _TEXT | {key} for key in _TEXT_KEYS.values()}
_PLAIN_MESSAGE = _MESSAGE - {"provider_data"}
_OF_THE_PROVIDER = {
    "model",
    "response_id",
    "thought_signature",
    "_chat_completions_reasoning_field",
}


class ItemCodec(Codec[Any]):
    """An item is a dict or a pydantic model. Where a call stood, `map` gives a list of items."""

    def role(self, message: Any) -> str:
        item = plain(message)
        if (kind := kind_of(item)) == "message":
            return str(item.get("role", "assistant"))
        return "tool" if kind.endswith("_output") else "assistant"

    def with_role(self, message: Any, role: str) -> Item | None:
        item = plain(message)
        # The assistant's parts have types of their own.
        if kind_of(item) != "message" or "assistant" in (role, self.role(item)):
            return None
        return {**item, "role": role}

    def signatures(self, message: Any) -> Sequence[str]:
        """Anthropic's signatures. OpenAI's reasoning has no `provider_data`, and is not signed."""
        if type(message) is dict and "provider_data" not in message:  # the fast path
            return ()
        item = plain(message)
        if item.get("type") != "reasoning" or not (data := item.get("provider_data")):
            return ()
        blocks = data.get("thinking_blocks") or ()
        seals = [block.get("signature") or block.get("data") for block in blocks]
        return [*filter(None, seals or [item.get("encrypted_content")])]

    def unsigned(self, message: Any) -> Any:
        return None if self.signatures(message) else message

    def read(self, message: Any) -> Message:
        if type(message) is dict and "role" in message and _PLAIN_MESSAGE.issuperset(message):
            text = message.get("content")
            if type(text) is list and len(text) == 1 and _is_bare_text(text[0]):
                text = text[0]["text"]
            if type(text) is str:
                return Message(message["role"], (text,), source=message)
        return super().read(message)

    def map(self, message: Any, visit: Visitor) -> Any:
        item = plain(message)
        return _WALKS.get(kind_of(item), _map_other)(item, visit)

    def add(self, message: Any, added: Message) -> list[Any]:
        items = flattened([message] if message else [])
        if added.parts:
            last = items[-1] if items else {}
            if kind_of(last) == "message":
                items[-1] = {**last, "content": _extended(last, added.parts)}
            else:
                items.append({"type": "message", "role": added.role})
                items[-1]["content"] = "\n".join(added.parts)
        items += [_write_call(None, call) for call in added.tool_calls]
        items += [
            {"type": "function_call_output", "call_id": reply.call_id, "output": reply.text}
            for reply in added.tool_replies
        ]
        return items

    def restore(self, view: Messages[Any], checked: Sequence[Message]) -> list[Any]:
        restored = super().restore(view, checked)
        if checked is view:
            return restored
        items, cut_off = flattened(restored), False
        # The provider refuses an item whose id ties it to reasoning that it is not sent.
        for place, item in enumerate(map(plain, items)):
            if item.get("type") == "reasoning":
                cut_off = item.get("id") == FAKE_RESPONSES_ID
            elif cut_off := cut_off and self.role(item) == "assistant":
                items[place] = unlinked(item)
        return items


ITEMS = ItemCodec()


def plain(item: Any) -> Item:
    if isinstance(item, dict):
        return item
    fields: Item = item.model_dump(exclude_unset=True, by_alias=True, warnings=False)
    return fields


def kind_of(item: Item) -> str:
    return item.get("type") or ("message" if "role" in item else "")


def flattened(written: Sequence[Any]) -> list[Any]:
    return [item for each in written for item in (each if type(each) is list else (each,))]


def new_call_id() -> str:
    return f"call_{uuid4().hex[:24]}"


def unlinked(item: Item) -> Item:
    """`item` without the ids that lead to the provider's copy, which holds what a guard removed."""
    kind = kind_of(item)
    if kind == "reasoning":
        # The SDK does not send reasoning that has `provider_data` to the Responses API.
        model = (item.get("provider_data") or {}).get("model", "guardbus")
        item = {**item, "id": FAKE_RESPONSES_ID, "provider_data": {"model": model}}
        item.pop("encrypted_content", None)
    elif kind in ("message", "function_call") and item.get("id"):
        return {**item, "id": FAKE_RESPONSES_ID}
    return item


def map_part(part: Any, visit: Visitor, field: str = "text") -> Any:
    """One part of a content list. `field` is the visitor's method for its text."""
    if (key := _text_key(part)) is None:
        return visit.block(part)
    text = getattr(visit, field)(part[key])
    part = _map_text_fields(part, key, visit)
    return None if text is None else {**part, key: text}


def _text_key(part: Any) -> str | None:
    key = _TEXT_KEYS.get(str(part.get("type"))) if isinstance(part, dict) else None
    return key if key and isinstance(part.get(key), str) else None


def _is_bare_text(part: Any) -> bool:
    return (
        type(part) is dict
        and _PART["text"].issuperset(part)
        and _text_key(part) == "text"
        and not (part.get("annotations") or part.get("logprobs"))
    )


def _map_text_fields(part: Item, key: str, visit: Visitor) -> Item:
    """All that a text part holds beside its text."""
    if citations := part.get("annotations"):
        part = {**part, "annotations": [new for old in citations if (new := visit.block(old))]}
    if tokens := part.get("logprobs"):  # a second copy of the text, which goes with any rewrite
        if (spelt := "".join(token.get("token", "") for token in tokens)) != part[key]:
            visit.extra(spelt)
        part = {**part, "logprobs": []}
    return _map_unknown(part, _PART[key], visit)


def _map_unknown(item: Item, known: frozenset[str], visit: Visitor) -> Item:
    if not known.issuperset(item):
        others = visit.fields({key: value for key, value in item.items() if key not in known})
        item = {**{key: value for key, value in item.items() if key in known}, **others}
    if "provider_data" in known and (data := item.get("provider_data")):
        item = {**item, "provider_data": visit.fields(data, _OF_THE_PROVIDER)}
    return item


def _map_content(content: Any, visit: Visitor, field: str = "text") -> Any:
    if isinstance(content, str):
        return getattr(visit, field)(content)
    if not isinstance(content, list | tuple):
        return visit.block(content)
    return [new for old in content if (new := map_part(old, visit, field)) is not None]


def _map_message(item: Item, visit: Visitor) -> Item | None:
    content = _map_content(item.get("content"), visit)
    from_model = item.get("role") == "assistant"
    mapped = _map_unknown(item, _MESSAGE, visit if from_model else visit.labels())
    if item.get("content") and not content:
        return None if from_model else {**mapped, "content": ""}
    return {**mapped, "content": content}


def _extended(message: Item, texts: Sequence[str]) -> Any:
    content = message.get("content")
    if not isinstance(content, list):
        return "\n".join(filter(None, [content, *texts]))
    from_model = message.get("role") == "assistant"
    blank = {"type": "output_text", "annotations": []} if from_model else {"type": "input_text"}
    filled = [part for part in content if not _is_bare_text(part) or part["text"]]
    return filled + [{**blank, "text": text} for text in texts]


def _map_call(item: Item, visit: Visitor) -> list[Item]:
    call = ToolCall(item["name"], decode(item.get("arguments", "")), item.get("call_id") or "")
    mapped = _map_unknown(item, _CALL, visit)
    written = visit.call(call, item, _write_call)
    if not visit.writing:
        return written
    own = {key: value for key, value in mapped.items() if key not in ("name", "arguments")}
    return [
        _bare_call(new) | own if new.get("call_id") == item.get("call_id") else _bare_call(new)
        for new in written
    ]


def _bare_call(item: Item) -> Item:
    """A call with only its protocol fields. A moved call's other fields are checked elsewhere."""
    bare = {key: value for key, value in item.items() if key in _CALL}
    if data := bare.get("provider_data"):
        bare["provider_data"] = {key: data[key] for key in data if key in _OF_THE_PROVIDER}
    return bare


def _write_call(item: Item | None, call: ToolCall) -> Item:
    item = item or {"type": "function_call"}
    arguments = rewritten(item.get("arguments", "{}"), call.args)
    return {**item, "call_id": call.id or new_call_id(), "name": call.name, "arguments": arguments}


def _map_output(item: Item, visit: Visitor) -> Item | None:
    """Guards get one reply, with a line for each text part."""
    call_id, output = item.get("call_id") or "", item.get("output")
    if isinstance(output, str):
        text = output = visit.reply(call_id, output)
    elif isinstance(output, list):
        keys = list(map(_text_key, output))
        old = "\n".join(part[key] for part, key in zip(output, keys, strict=True) if key)
        text = visit.reply(call_id, old)
        parts = [
            _map_text_fields(part, key, visit) if key else visit.block(part)
            for part, key in zip(output, keys, strict=True)
        ]
        if text != old:
            parts = [None if key else part for part, key in zip(parts, keys, strict=True)]
            first = next((place for place, key in enumerate(keys) if key), 0)
            parts.insert(first, {"type": "input_text", "text": text})
        output = [part for part in parts if part is not None] or ""
    else:
        text, output = visit.reply(call_id, ""), visit.data(output)
        output = text or output or ""
    item = _map_unknown(item, _OUTPUT, visit)
    return None if text is None else {**item, "output": output}


def _map_reasoning(item: Item, visit: Visitor) -> Item | None:
    mapped = dict(_map_unknown(item, _REASONING, visit))
    for key in ("summary", "content"):
        if item.get(key):
            mapped[key] = _map_content(item[key], visit, "reasoning") or []
    if mapped == item:
        return item
    return None if ITEMS.signatures(item) else unlinked(mapped)  # a signature would not match


def _map_other(item: Item, visit: Visitor) -> Item | None:
    """A hosted tool's call or result, or a kind that is not known."""
    if item.get("type") == "image_generation_call" and isinstance(item.get("result"), str):
        image = visit.file(item["result"], f"image/{item.get('output_format') or 'png'}")
        rest = visit.block({**item, "result": None})
        return None if rest is None or image is None else {**rest, "result": image}
    return visit.block(item)


_WALKS = {
    "message": _map_message,
    "function_call": _map_call,
    "function_call_output": _map_output,
    "reasoning": _map_reasoning,
}
