"""Translates a tool's output into a `ToolResult`, and gives the checked result back to MAF."""

from __future__ import annotations

import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace
from operator import is_not
from typing import Any

from agent_framework import Content, FunctionInvocationContext, FunctionTool, Message

from guardbus import Fail, Ok, ToolCall, ToolResult
from guardbus.adapter import Turn, as_text, identical

from ._codec import MESSAGES
from ._contents import is_plain_text, without_raw

#: The metadata key of an MCP tool's whole result, which MAF then stores with the tool's result.
CARRIER = "_function_result_carrier"


def unwrapped(output: Any, serialised: Sequence[Ok[Any] | Fail]) -> Any:
    """Recover the `Ok` value or the `Fail` that MAF has turned into text."""
    if not serialised or output != FunctionTool.parse_result(returned := serialised[-1]):
        return output.value if isinstance(output, Ok) else output
    return FunctionTool.parse_result(returned.value) if isinstance(returned, Ok) else returned


class ToolOutput:
    """The output of one attempt at a tool call. Guards see `result`."""

    def __init__(self, call: ToolCall, output: Any, context: FunctionInvocationContext) -> None:
        self._output = output
        self._carrier = context.metadata.get(CARRIER)
        # With SKIP_PARSING, the output can be any object, and MAF converts it to text later.
        self._contents = contents = output if _is_contents(output) else _contents_of(output)
        self._metadata = self._carrier and self._carrier.additional_properties
        if not self._metadata and len(contents) == 1 and (text := _only_text(contents[0])):
            self.result = ToolResult(call, text)
        else:
            self.result = MESSAGES.read_result(call, self._messages())
        if contents is not output and _is_json(output):
            self.result = replace(self.result, value=output)

    def _messages(self) -> list[Message]:
        return [Message("tool", self._contents, additional_properties=self._metadata)]

    def write(self, result: ToolResult, context: FunctionInvocationContext, turn: Turn) -> None:
        """Give MAF the checked `result`. Raises as `Turn.write_result` does."""
        raw, output = self.result, self._output
        if identical(result.value, raw.value) and (
            (result.extras, result.references) == (raw.extras, raw.references)
        ):
            cleared = list(map(without_raw, output)) if output is self._contents else output
            has_raw = cleared is not output and any(map(is_not, cleared, output))
            context.result = cleared if has_raw and judges_results(turn) else output
            return
        written = turn.write_result(self._messages(), result, MESSAGES)
        context.result = [without_raw(c) for message in written for c in message.contents]
        if carrier := self._carrier:
            kept = written[0].additional_properties if written else {}
            on_items = {key: kept[key] for key in carrier.item_additional_properties if key in kept}
            context.metadata[CARRIER] = replace(
                carrier, additional_properties=kept, item_additional_properties=on_items
            )


def judges_results(turn: Turn) -> bool:
    """Whether guards check tool results. If so, copies that they did not see must be dropped."""
    return bool(turn.guards_on("after_tool", "around_tool"))


def stand_in(result: ToolResult) -> list[Content]:
    """Build the contents for a result that did not come from the tool, such as a denial."""
    value = result.value
    return value if value and _is_contents(value) else [Content.from_text(as_text(result))]


def _only_text(content: Content) -> str | None:
    """Return the text of a plain content. This is a fast path for the commonest result."""
    return content.text if is_plain_text(content) and isinstance(content.text, str) else None


def _contents_of(output: Any) -> list[Content]:
    return list(Content.from_function_result("", result=output).items or ())


def _is_contents(output: Any) -> bool:
    return isinstance(output, list) and all(isinstance(item, Content) for item in output)


def _is_json(output: Any) -> bool:
    """Whether `output` survives a JSON round trip, so that guards can see it in place of text."""
    with suppress(TypeError, ValueError, RecursionError):
        return identical(output, json.loads(json.dumps(output)))
    return False
