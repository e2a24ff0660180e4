"""Converts events to JSON data. The copy is made at once, since an object may change later."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import is_dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Any, TypeAlias
from uuid import UUID

from guardbus import (
    Fail,
    Message,
    ModelCall,
    ModelResult,
    Output,
    ToolCall,
    ToolResult,
    Usage,
    diagnose,
)

Data: TypeAlias = dict[str, Any]

_LEAVES = frozenset({str, int, float, bool, type(None)})
_TYPED = {Decimal: "decimal", datetime: "datetime", date: "date", UUID: "uuid"}
_DEEPEST = 100
_MOST_VALUES = 1_000_000
_FRAMING = 8  # tokens of overhead for each part of a request, as a spend cap assumes

_to_json = json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).encode
_without_secrets = re.compile(r"(?<=//)[^/]*@|[?#].*").sub


class TooLarge(Exception):
    """A value is too large or too deep to record, or contains itself."""


def given(**fields: Any) -> Data:
    """The `fields` that are not empty."""
    return {name: value for name, value in fields.items() if value}


def plain(value: Any) -> Any:
    """`value` as JSON data. Raises `TooLarge`."""
    return value if type(value) in _LEAVES else _plain(value, _DEEPEST, [_MOST_VALUES])


def _plain(value: Any, depth: int, left: list[int]) -> Any:
    if type(value) in _LEAVES:
        return value
    if isinstance(value, Enum):
        return _plain(value.value, depth, left)
    if isinstance(value, (Mapping, list, tuple, set, frozenset)):
        left[0] -= len(value) + 1
        if not depth or left[0] < 0:
            raise TooLarge
        if not isinstance(value, Mapping):
            return [_plain(item, depth - 1, left) for item in value]
        return {
            key if type(key) is str else str(_plain(key, depth - 1, left)): _plain(
                item, depth - 1, left
            )
            for key, item in value.items()
        }
    if isinstance(value, (str, int, float)):
        return value
    if kind := _TYPED.get(type(value)):
        return {"$type": kind, "value": str(value)}
    fields = getattr(type(value), "model_fields", None)
    if names := value.__dataclass_fields__ if is_dataclass(value) else fields:
        public = {name: getattr(value, name, None) for name in names if name[0] != "_"}
        return {"$type": "object", "value": _plain(public, depth, left)}
    try:  # only what guards could read: its repr may show more
        return ToolResult(ToolCall(""), value).texts()
    except RuntimeError:
        raise TooLarge from None


def of_call(call: ToolCall) -> Data:
    return {"name": call.name, "id": str(call.id), "args": plain(call.args)}


def of_message(message: Message) -> Data:
    return given(
        role=message.role,
        parts=message.parts,
        calls=[of_call(call) for call in message.tool_calls],
        results=[{"id": str(each.call_id), "text": each.text} for each in message.tool_replies],
        reasoning=message.reasoning,
        extras=message.extras,
        references=message.references,
        media=message.media,
        retrieved=message.retrieved,
    )


def of_history(messages: Sequence[Message]) -> Data:
    """Retrieved context in full. Of the rest, only its length and the tools that it quotes."""
    names: dict[str, str] = {}
    retrieved, quoted = [], set()
    for message in messages:
        if message.retrieved:
            retrieved.append(of_message(message))
        elif message.tool_calls or message.tool_replies:
            names |= {call.id: call.name for call in message.tool_calls}
            quoted |= {names.get(reply.call_id, "") for reply in message.tool_replies}
    length = len(messages) - len(retrieved)
    return given(length=length, results_of=sorted(quoted), retrieved=retrieved)


def of_request(call: ModelCall) -> Data:
    return {"tools": call.tools} | given(
        model=call.model,
        max_tokens=call.max_tokens,
        instructions=len(call.instructions),
        provider=call.provider,
        base_url=call.base_url and _without_secrets("", call.base_url),
        service_tier=call.service_tier,
    )


def of_words(reply: ModelResult | Output) -> Data:
    return {
        "text": reply.text,
        **given(reasoning=reply.reasoning, extras=reply.extras, media=reply.media),
    }


def of_result(result: ToolResult) -> Data:
    """Leaves out the result's call, whose arguments may hold revealed values."""
    data = given(extras=result.extras, references=result.references, media=result.media)
    data["value"] = plain(result.value)
    if result.error is not None:
        data["error"] = of_error(result.error)
        if result.value is None:  # otherwise no guard has read the message
            data["error"]["message"] = str(result.error)
    return data


def of_error(error: Exception) -> Data:
    """The facts that decide whether a failed call is charged. The message could quote content."""
    found = diagnose(error)
    return given(
        type=type(error).__name__,
        code=isinstance(error, Fail) and (str(error.code) or "tool_failed"),
        status=found.status,
        refused=found.refused,
    )


def of_usage(usage: Usage) -> Data:
    return {name: each for name in Usage.__dataclass_fields__ if (each := getattr(usage, name))}


def size_of(call: ModelCall) -> int:
    """The bytes of a request with their framing, which is what a cap on tokens holds for it."""
    return sum(_FRAMING + len(text.encode(errors="surrogatepass")) for text in _parts(call))


def _parts(call: ModelCall) -> Iterator[str]:
    yield call.instructions
    for tool in call.tools:
        yield tool.name + tool.description + _to_json(tool.parameters)
    for message in call.messages:
        yield "".join((*message.parts, *message.reasoning))
        yield from (each.id + each.name + _to_json(each.args) for each in message.tool_calls)
        yield from (reply.call_id + reply.text for reply in message.tool_replies)
