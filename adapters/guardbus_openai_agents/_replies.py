"""A model's response as a `ModelResult`, and back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any

from agents import ModelResponse, Usage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from guardbus import ModelCall, ModelResult
from guardbus import Usage as Counts
from guardbus.adapter import with_fields

from ._codec import ITEMS, Item, flattened, kind_of, plain, unlinked


def read_reply(
    call: ModelCall,
    response: ModelResponse,
    *,
    agents: Collection[str],
    model: str | None,
    usage: Counts | None,
) -> ModelResult:
    """`agents` are the names of the tools that are agents."""
    items = list(map(plain, response.output))
    about = {"model": model, "finish_reason": _finish_reason(items), "source": response}
    result = ITEMS.read_reply(call, items, usage, **about)
    if not any(each.name in agents for each in result.tool_calls):
        return result
    calls = [replace(each, delegates=each.name in agents) for each in result.tool_calls]
    return replace(result, tool_calls=calls)


def write_reply(result: ModelResult, read: ModelResult | None) -> ModelResponse:
    """The response that the guards left. `read` is what the model gave last, if it was called."""
    response: ModelResponse = ModelResponse([], Usage(), None) if read is None else read.source
    if result is read:
        return response
    if isinstance(result.source, ModelResponse):  # a result that a guard made has none
        response = result.source
    old = list(map(plain, response.output))
    written = ITEMS.write_reply(old, result)
    if old and written is old:
        return with_fields(response, output=list(response.output))
    output = _as_output(_replayable(old, flattened(written)), response.output)
    return with_fields(response, output=output)


def assistant_message(text: str) -> ResponseOutputMessage:
    part = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[part]
    )


def _finish_reason(items: Sequence[Item]) -> str:
    """The SDK keeps no finish reason, but the items of a reply show it."""
    if any(item.get("status") == "incomplete" for item in items):
        return "length"
    return "tool_calls" if any(kind_of(item) == "function_call" for item in items) else "stop"


def _replayable(old: Sequence[Item], new: list[Item]) -> list[Item]:
    """Fix up a rewritten reply. A provider accepts old reasoning only with the same items."""
    new = sorted(new, key=lambda item: kind_of(item) == "function_call")  # results follow calls
    if not any(kind_of(item) in ("message", "function_call") for item in new):
        new.append(plain(assistant_message("")))  # or the SDK would call the model again
    thoughts = [[item for item in items if kind_of(item) == "reasoning"] for items in (old, new)]
    same_ids = [item.get("id") for item in old] == [item.get("id") for item in new]
    intact = not thoughts[0] or (same_ids and thoughts[0] == thoughts[1])
    return new if intact else list(map(unlinked, new))


def _as_output(items: Sequence[Item], originals: Sequence[Any]) -> list[Any]:
    """Each item in the class of its kind."""
    classes: dict[str, Any] = {kind_of(plain(item)): type(item) for item in originals}
    classes |= {"message": ResponseOutputMessage, "function_call": ResponseFunctionToolCall}
    output = []
    for item in items:
        if isinstance(item.get("content"), str) and kind_of(item) == "message":
            item = plain(assistant_message(item["content"]))
        kind = classes.get(kind_of(item), dict)
        output.append(item if issubclass(kind, dict) else kind.model_construct(**item))
    return output
