"""The strings of a content beside its main text: citations, metadata, hosted results, text files.

One walk serves both directions, so that reading and writing meet the strings in the same order.
"""

from __future__ import annotations

import base64
import copy
import json
import re
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message

from guardbus.adapter import map_strings

Change = Callable[[str], str]
Part = TypeVar("Part", bound=Content | Message | ChatResponse[Any] | ChatResponseUpdate)

_PLAIN_TYPES = (Content, Message, ChatResponse, ChatResponseUpdate)
_TEXT_FIELDS = ("message", "error_details", "exception", "stdout", "stderr", "commands")
_NESTED_FIELDS = ("inputs", "outputs", "output")
_THOUGHT_KEYS = ("text", "summary", "content", "thinking")
_RAW_KEYS = ("raw_representation", "logprobs")
# MAF's own keys, and the identifiers and signatures that a provider needs back unchanged.
_is_protocol = re.compile(
    r"_.*|(.*_)?(id|type|kind|status|signature|fingerprint)|encrypted_content"
).fullmatch
_is_text_file = re.compile(r"data:(text/[^,]*|application/json[^,]*);base64,").match

_MAIN_TYPES = frozenset({"text", "text_reasoning", "function_call", "function_result"})
_UNSEEN_TYPES = frozenset({"function_approval_request", "function_approval_response", "usage"})


def is_local_call(content: Content) -> bool:
    return content.type == "function_call" and not (content.informational_only or content.hosted)


def map_extras(content: Content, change: Change, *, metadata: bool) -> Content:
    """`metadata` takes in `additional_properties`, which on an input are the application's own."""
    kind = content.type
    if kind in _UNSEEN_TYPES:
        return content
    changed: dict[str, Any] = {}
    if content.annotations:
        changed["annotations"] = map_properties(content.annotations, change)
    if metadata and content.additional_properties:
        changed["additional_properties"] = map_properties(content.additional_properties, change)
    if kind == "text_reasoning" and content.protected_data:
        changed["protected_data"] = _map_open_thoughts(content.protected_data, change)
    elif kind == "function_result":
        if content.exception:
            changed["exception"] = change(content.exception)
        if content.items:
            changed["items"] = [map_extras(item, change, metadata=False) for item in content.items]
    elif kind not in _MAIN_TYPES or (kind == "function_call" and not is_local_call(content)):
        for field in (*_TEXT_FIELDS, *_NESTED_FIELDS, "arguments", "result", "items"):
            if value := getattr(content, field):
                changed[field] = map_properties(value, change)
        if content.uri and (header := _is_text_file(content.uri)):
            changed["uri"] = header[0] + _map_base64(content.uri[header.end() :], change)
    return edited(content, **changed) if changed else content


def map_properties(value: Any, change: Change) -> Any:
    """A copy of `value` with its strings changed, and without the provider's raw payloads."""
    if isinstance(value, Content):
        content = map_extras(value, change, metadata=True)
        return edited(content, text=change(content.text)) if content.text else content
    if isinstance(value, Mapping):
        return {
            key: item if _is_protocol(str(key)) else map_properties(item, change)
            for key, item in value.items()
            if key not in _RAW_KEYS
        }
    if isinstance(value, list):
        return [map_properties(item, change) for item in value]
    return map_strings(value, change)


def _map_open_thoughts(data: str, change: Change) -> str:
    """The chat completions client keeps `reasoning_details` here: JSON, and not sealed at all."""
    try:
        details = json.loads(data)
    except ValueError:
        return data
    parts = details if isinstance(details, list) else [details]
    changed = [_map_thought(part, change) for part in parts]
    if changed == parts:
        return data
    return json.dumps(changed if isinstance(details, list) else changed[0])


def _map_thought(part: Any, change: Change) -> Any:
    if not isinstance(part, dict):
        return map_strings(part, change)
    return part | {key: map_strings(part[key], change) for key in _THOUGHT_KEYS if key in part}


def _map_base64(data: str, change: Change) -> str:
    text = base64.b64decode(data + "==").decode(errors="surrogateescape")
    changed = change(text)
    if changed == text:
        return data
    return base64.b64encode(changed.encode(errors="surrogateescape")).decode()


def edited(original: Part, **fields: Any) -> Part:
    """A shallow copy with other `fields`, and without the provider's payload."""
    if type(original) in _PLAIN_TYPES:  # their own `__copy__` takes five times as long
        duplicate = object.__new__(type(original))
        duplicate.__dict__ = vars(original).copy()
    else:
        duplicate = copy.copy(original)
    vars(duplicate).update(fields, raw_representation=None)
    return duplicate


def without_raw(content: Content) -> Content:
    """`content` without the provider's payloads, which hold text that no guard has seen."""
    changed: dict[str, Any] = {}
    if content.annotations:
        changed["annotations"] = [
            {key: value for key, value in annotation.items() if key != "raw_representation"}
            for annotation in content.annotations
        ]
    if content.function_call is not None:
        changed["function_call"] = without_raw(content.function_call)
    for field in (*_NESTED_FIELDS, "items"):
        if isinstance(nested := getattr(content, field), list):
            changed[field] = [without_raw(c) if isinstance(c, Content) else c for c in nested]
    if changed or content.raw_representation is not None:
        return edited(content, **changed)
    return content
