"""A function's result as an event, and back."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

from semantic_kernel.contents import TextContent
from semantic_kernel.functions import FunctionResult

from guardbus import Fail, Ok, ToolCall, ToolResult
from guardbus.adapter import Turn, identical

from ._codec import COPIES, VALUES, holds_content


def read_result(turn: Turn, call: ToolCall, result: FunctionResult) -> Any:
    """What `Turn.tool` should take for the function's value."""
    value = result.value = result.value.value if isinstance(result.value, Ok) else result.value
    if isinstance(value, Fail) or not turn.reads_results:
        return value
    if holds_content(value):
        return VALUES.read_result(call, [value, *_notes(result)])
    if notes := _notes(result):
        return replace(VALUES.read_result(call, notes), value=value)
    return value


def write_result(turn: Turn, raw: FunctionResult, checked: ToolResult) -> FunctionResult:
    """`raw` as the guards left it: `raw` itself if they changed nothing. May raise `Denied`."""
    value = checked.value
    if value is raw.value and not _notes(raw):
        return raw
    if checked.error is None and holds_content(raw.value):
        output = [raw.value, *_notes(raw)]
        if (written := turn.write_result(output, checked, VALUES)) is output:
            return raw
        kept = [each for each in written if not isinstance(each, _Notes)]
        value = kept[0] if len(kept) == 1 else kept or ""
    elif _notes(raw) and identical(read_result(turn, checked.call, raw), checked):
        return raw
    return FunctionResult(function=raw.function, value=value)


class _Notes(TextContent):
    """Carries a result's own metadata, which the thread stores, to the guards."""


def _notes(result: FunctionResult) -> list[_Notes]:
    own = {key: value for key, value in result.metadata.items() if key not in COPIES}
    return [_Notes(text="", metadata=own)] if own else []
