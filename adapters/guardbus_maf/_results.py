"""A tool's result as a `ToolResult`, and the checked one as what MAF gives the model."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from agent_framework import Content, FunctionTool

import guardbus
from guardbus import Fail, Ok, ToolCall, ToolResult
from guardbus.adapter import thaw

from ._messages import Reading, Writing


def unwrapped(output: Any, serialised: Sequence[Ok[Any] | Fail]) -> Any:
    """See through the text that MAF has made of an `Ok` or a `Fail`."""
    if not serialised or output != FunctionTool.parse_result(returned := serialised[-1]):
        return output.value if isinstance(output, Ok) else output
    return FunctionTool.parse_result(returned.value) if isinstance(returned, Ok) else returned


def read_result(call: ToolCall, output: Any) -> ToolResult:
    if not _is_contents(output):  # a tool with SKIP_PARSING
        return ToolResult(call, output)
    reading = _reading_of(output)
    value = reading.parts if len(reading.parts) > 1 else "".join(reading.parts)
    return ToolResult(call, value, extras=reading.extras)


def write_result(result: ToolResult, output: Any) -> list[Content]:
    """`output` is what the tool gave. Its images stay, unless the call failed or was denied."""
    value = thaw(result.value)
    if result.error is not None or not _is_contents(output):
        return FunctionTool.parse_result(value)
    reading = _reading_of(output)
    if not (len(reading.parts) > 1 and isinstance(value, list) and _all_text(value)):
        value = [content.text or "" for content in FunctionTool.parse_result(value)]
    writing = Writing(reading, guardbus.Message("tool", value, extras=result.extras))
    return writing.contents(output) + writing.additions()


def _reading_of(output: list[Content]) -> Reading:
    reading = Reading(metadata=True)
    reading.contents(output)
    return reading


def _is_contents(output: Any) -> bool:
    return isinstance(output, list) and all(isinstance(item, Content) for item in output)


def _all_text(items: list[Any]) -> bool:
    return all(isinstance(item, str) for item in items)
