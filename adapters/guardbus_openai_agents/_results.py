"""What a tool returns as a `ToolResult`, and the checked one as what the SDK gets."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from agents import ItemHelpers, ToolCallOutputItem
from openai.types.responses import ResponseFunctionToolCall
from pydantic import BaseModel

from guardbus import Message, ToolCall, ToolResult
from guardbus.adapter import Codec, Turn, Visitor, identical, map_strings, thaw

from ._codec import map_part

_ANY_CALL = ResponseFunctionToolCall(type="function_call", call_id="any", name="any", arguments="")


class _PartCodec(Codec[Any]):
    """A content part of a result: a dict, or a model such as `ToolOutputImage`."""

    def role(self, message: Any) -> str:
        return "tool"

    def map(self, message: Any, visit: Visitor) -> Any:
        if not isinstance(message, BaseModel):
            return map_part(message, visit)
        mapped = map_part(message.model_dump(exclude_none=True), visit)
        return mapped and type(message).model_construct(**mapped)

    def add(self, message: Any, added: Message) -> list[Any]:
        return [message] * bool(message) + [{"type": "text", "text": text} for text in added.parts]


_PARTS = _PartCodec()


class ToolOutput:
    """What one attempt at a tool returned. Guards see `result`.

    The value of `result` is the text of content parts, such as an MCP tool returns, or else the
    returned object. `attached` is what the tool left on its context, such as MCP's custom data. If
    the object has unreadable parts and the SDK prints it (`printed`), guards also read that text.
    """

    def __init__(
        self, turn: Turn, call: ToolCall, returned: Any, attached: dict[str, Any], *, printed: bool
    ) -> None:
        self._turn = turn
        self._returned = returned
        self._attached = attached
        is_read = turn.reads_results
        self._parts = parts = _parts_of(returned) if is_read else None
        result = ToolResult(call, returned) if parts is None else _PARTS.read_result(call, parts)
        self._printed = is_read and printed and parts is None and bool(result.unread)
        self._copies: tuple[str, ...] = (str(returned),) if self._printed else ()
        if is_read and attached:
            self._copies += strings_in([*attached.values()])
        if self._copies:
            result = replace(result, extras=(*result.extras, *self._copies))
        self.result = result

    def write(self, checked: ToolResult, context: object) -> Any:
        """The value to give the SDK. Only an intact result keeps what was attached to it."""
        raw = self.result
        if (checked.extras, checked.references) == (raw.extras, raw.references) and (
            checked.value is raw.value or identical(checked.value, raw.value)
        ):
            vars(context).update(self._attached)
            return self._returned
        extras = checked.extras if len(checked.extras) == len(raw.extras) else ()
        if self._parts is not None:
            own = replace(checked, extras=extras[: len(extras) - len(self._copies)])
            return list(self._turn.write_result(self._parts, own, _PARTS)) or ""
        value = thaw(checked.value)
        if self._printed and extras and extras[0] not in (self._copies[0], str(value)):
            return extras[0]
        return value


def strings_in(value: Any) -> tuple[str, ...]:
    found: dict[str, str] = {}
    map_strings(value, lambda text: found.setdefault(text, text))
    return tuple(filter(None, found))


def set_output(item: ToolCallOutputItem, text: str) -> None:
    raw: Any = item.raw_item
    item.output, item.raw_item, item.custom_data = text, {**raw, "output": text}, None


def _parts_of(returned: Any) -> list[Any] | None:
    parts = list(returned) if isinstance(returned, list | tuple) else [returned]
    first = parts[0] if parts else None
    if not ("type" in first if isinstance(first, dict) else isinstance(first, BaseModel)):
        return None
    output = ItemHelpers.tool_call_output_item(_ANY_CALL, returned)["output"]
    return None if isinstance(output, str) else parts
