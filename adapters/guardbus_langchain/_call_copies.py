"""A message's tool calls, and the copies of them that providers keep in its content."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any

from langchain_core.messages import BaseMessage

from guardbus import ToolCall
from guardbus.adapter import identical, thaw

_BLOCKS = ("custom_tool_call", "function_call", "tool_call", "tool_call_chunk", "tool_use")
_ARGUMENTS = ("input", "args", "arguments", "partial_json")

HostCall = Mapping[str, Any]


def calls_of(message: BaseMessage) -> list[ToolCall]:
    return [*map(read_call, getattr(message, "tool_calls", ()))]


def read_call(call: HostCall) -> ToolCall:
    return ToolCall(call["name"], call["args"], call["id"] or "")


def write_call(old: HostCall | None, call: ToolCall) -> HostCall:
    new = {"name": call.name, "args": thaw(call.args), "id": call.id, "type": "tool_call"}
    return {**(old or {}), **new}


def is_copy(block: Any, calls: Sequence[HostCall]) -> bool:
    """Whether `block` only repeats one of `calls`, so that guards need not read it."""
    return block.get("type") in _BLOCKS and _repeats(_id_of(block), block, calls)


def are_copies(listed: Any, calls: Sequence[HostCall]) -> bool:
    """As `is_copy`, for `tool_calls` or `function_call` in `additional_kwargs`."""
    return all(
        isinstance(each, dict)
        and isinstance(function := each.get("function", each), dict)
        and {*each, *function} <= {"id", "index", "type", "function", "name", "arguments"}
        and _repeats(each.get("id"), function, calls)
        for each in (listed if isinstance(listed, list) else [listed])
    )


def repeated_keys(block: Mapping[str, Any]) -> list[str]:
    return [key for key in ("name", *_ARGUMENTS) if key in block]


def with_calls(content: list[Any], old: Sequence[HostCall], new: Sequence[HostCall]) -> list[Any]:
    """`content` with copies of the `new` calls. They keep their ids and signatures."""
    places = [at for at, b in enumerate(content) if isinstance(b, dict) and is_copy(b, old)]
    copies = {_id_of(content[at]): content[at] for at in places}
    due = (_updated(copies.pop(call["id"]), call) for call in new if call["id"] in copies)
    blocks = [next(due, None) if at in places else block for at, block in enumerate(content)]
    return [block for block in blocks if block is not None]


def _id_of(block: Mapping[str, Any]) -> Any:
    return block.get("call_id") or block.get("id")


def _repeats(call_id: Any, copy: Mapping[str, Any], calls: Sequence[HostCall]) -> bool:
    return any(
        call_id in (None, call["id"])
        and copy.get("name") == call["name"]
        and all(_spells(copy[key], call["args"]) for key in _ARGUMENTS if copy.get(key))
        for call in calls
    )


def _spells(value: Any, args: Mapping[str, Any]) -> bool:
    try:
        return identical(json.loads(value) if isinstance(value, str) else value, args)
    except ValueError:
        return False


def _updated(block: Mapping[str, Any], call: HostCall) -> dict[str, Any]:
    text = json.dumps(call["args"], ensure_ascii=False, default=str)
    forms = {
        k: text if isinstance(block[k], str) else call["args"] for k in _ARGUMENTS if k in block
    }
    return {**block, "name": call["name"], **forms}
