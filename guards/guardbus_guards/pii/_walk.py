"""Reaches every value in an event, as `map_text` does, but with numbers and field names too.

`{"phone": 5550104477}` holds no string, and only its key says what the number is.
"""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from decimal import Decimal
from operator import is_
from typing import Any, TypeAlias, TypeVar

from guardbus import Input, Memory, Message, ModelCall, ModelResult, Output, ToolCall, ToolResult
from guardbus.adapter import map_strings

Change: TypeAlias = Callable[[str, str], str]  # (the field's name or "", the text) -> the new text
Conversation = TypeVar("Conversation", Input, Memory, ModelCall)
Speech = TypeVar("Speech", Message, ModelResult)

MAX_DEPTH = 100
_LARGEST_NUMBER = 10**40


class TooDeep(Exception):
    pass


def _unlabelled(change: Change) -> Callable[[str], str]:
    return lambda text: change("", text)


def _value(value: Any, change: Change, label: str, depth: int) -> Any:
    """`value` itself if nothing in it changed."""
    if type(value) in (str, int, Decimal) or (type(value) is float and value.is_integer()):
        if type(value) is int and abs(value) > _LARGEST_NUMBER:
            return value
        text = str(value)
        changed = change(label, text)
        return value if changed == text else changed
    if depth > MAX_DEPTH:
        raise TooDeep
    if isinstance(value, (dict, Mapping)):  # the test for a dict is the faster
        return _mapping(value, change, depth + 1)
    if isinstance(value, (list, tuple)):
        items = [_value(item, change, label, depth + 1) for item in value]
        if _same(items, value):
            return value
        return tuple(items) if isinstance(value, tuple) else items
    if fields := _fields(value):
        return _with_fields(value, fields, _mapping(fields, change, depth + 1))
    return map_strings(value, lambda text: change(label, text))


def _fields(value: Any) -> dict[str, Any]:
    """Those of a dataclass or a pydantic model."""
    if isinstance(value, type):
        return {}
    if dataclasses.is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return dict(value) if hasattr(type(value), "model_fields") else {}


def _with_fields(value: Any, old: dict[str, Any], new: dict[str, Any]) -> Any:
    if new is old:
        return value
    if new.keys() != old.keys():  # the name of an extra field was itself a value
        return new
    if hasattr(value, "model_copy"):
        return value.model_copy(update=new)
    duplicate = copy.copy(value)
    for name, item in new.items():
        object.__setattr__(duplicate, name, item)
    return duplicate


def _mapping(mapping: Mapping[Any, Any], change: Change, depth: int) -> Any:
    mapped: dict[Any, Any] = {}
    same = True
    for key, item in mapping.items():
        label = key if isinstance(key, str) else ""
        is_field_name = len(label) < 20 and label.isascii() and label.replace("_", "").isalpha()
        new_key = key if is_field_name else _value(key, change, "", depth)
        if new_key is not key and (new_key in mapped or new_key in mapping):
            new_key = f"{new_key} ({len(mapped) + 1})"  # two keys, one placeholder
        mapped[new_key] = _value(item, change, label, depth)
        same = same and new_key is key and mapped[new_key] is item
    return mapping if same else mapped


def _same(new: Sequence[object], old: Sequence[object]) -> bool:
    return all(map(is_, new, old))


def output(event: Output, change: Change) -> Output:
    return event.map_text(_unlabelled(change))


def tool_call(call: ToolCall, change: Change) -> ToolCall:
    args = _value(call.args, change, "", 0)
    return call if args is call.args else replace(call, args=args)


def tool_result(result: ToolResult, change: Change) -> ToolResult:
    if result.value is None:
        return result.map_text(_unlabelled(change))
    value = _value(result.value, change, "", 0)
    extras = [change("", extra) for extra in result.extras]
    references = [change("", each) for each in result.references]
    if value is result.value and extras + references == [*result.extras, *result.references]:
        return result
    return replace(result, value=value, extras=extras, references=references)


def words(speech: Speech, change: Change) -> Speech:
    """All but its tool calls."""
    if not speech.tool_calls:
        return speech.map_text(_unlabelled(change))
    if not (speech.text or speech.reasoning or speech.extras or getattr(speech, "references", ())):
        return speech
    bare = replace(speech, tool_calls=())
    changed = bare.map_text(_unlabelled(change))
    return speech if changed is bare else replace(changed, tool_calls=speech.tool_calls)


def calls(speech: Speech, change: Change, tools: frozenset[str] | None = None) -> Speech:
    """Its calls of these tools, or of any."""
    if not speech.tool_calls:
        return speech
    changed = [
        tool_call(call, change) if tools is None or call.name in tools else call
        for call in speech.tool_calls
    ]
    return speech if _same(changed, speech.tool_calls) else replace(speech, tool_calls=changed)


def _message(message: Message, change: Change) -> Message:
    others = message.reasoning or message.extras or message.references
    if message.tool_calls or message.tool_replies or others:
        return calls(words(message, change), change)
    # Most of a history is plain text, which this reads several times faster than `map_text`.
    for part in message.parts:
        if change("", part) != part:
            return words(message, change)
    return message


def messages(event: Conversation, change: Change) -> Conversation:
    old = list(event.messages)
    new = [_message(message, change) for message in old]
    return event if _same(new, old) else replace(event, messages=new)


def instructions(call: ModelCall, change: Change) -> ModelCall:
    changed = change("", call.instructions)
    return call if changed == call.instructions else replace(call, instructions=changed)
