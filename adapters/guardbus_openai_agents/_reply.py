"""A model's response as a `ModelResult`, and back."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import replace
from typing import Any, cast

from agents import ModelResponse
from agents import Usage as SdkUsage
from agents.models.fake_id import FAKE_RESPONSES_ID
from openai.types.responses import (
    ResponseFunctionToolCall,
    ResponseOutputMessage,
    ResponseOutputText,
)

from guardbus import Message, ModelCall, ModelResult, Usage
from guardbus.adapter import TextParts

from ._items import Item, kind_of, plain, read_item, unlinked, write_call, write_item


def read_reply(
    call: ModelCall, response: ModelResponse, *, agents: Collection[str] = (), model: str | None
) -> ModelResult:
    """`agents` are the names of the tools that are agents."""
    views = [read_item(item) for item in response.output]
    parts = TextParts(_gather(views, "parts"))
    return ModelResult(
        call,
        parts.text,
        [
            replace(c, delegates=True) if c.name in agents else c
            for c in _gather(views, "tool_calls")
        ],
        _usage(response.usage),
        reasoning=_gather(views, "reasoning"),
        extras=(*_gather(views, "extras"), *parts.extras),
        model=model,
        finish_reason=_finish_reason(views),
        source=response,
    )


def write_reply(result: ModelResult, read: ModelResult | None) -> ModelResponse:
    """The response that the guards left. `read` is what the model gave last, if it was called."""
    response = ModelResponse([], SdkUsage(), None) if read is None else read.source
    if isinstance(result.source, ModelResponse):  # a result that a guard made has none
        response = result.source
    if read and result.source is read.source and _content(result) == _content(read):
        return cast(ModelResponse, response)
    output = _write_output([read_item(item) for item in response.output], result)
    return with_output(response, output)


def with_output(response: ModelResponse, output: list[Any]) -> ModelResponse:
    return ModelResponse(
        output, response.usage, response.response_id, response.request_id, response.raw_usage
    )


def assistant_message(text: str) -> ResponseOutputMessage:
    part = ResponseOutputText(type="output_text", text=text, annotations=[])
    return ResponseOutputMessage(
        id=FAKE_RESPONSES_ID, type="message", role="assistant", status="completed", content=[part]
    )


def _gather(views: Sequence[Message], field: str) -> tuple[Any, ...]:
    return tuple(entry for view in views for entry in getattr(view, field))


def _content(result: ModelResult) -> tuple[object, ...]:
    # The repr tells True from 1, which compare equal.
    calls = [(call.name, call.id, repr(call.args)) for call in result.tool_calls]
    return result.text, result.reasoning, result.extras, calls


def _finish_reason(views: Sequence[Message]) -> str:
    """The SDK keeps no finish reason, but the items of a reply show it."""
    if any(getattr(view.source, "status", None) == "incomplete" for view in views):
        return "length"
    return "tool_calls" if _gather(views, "tool_calls") else "stop"


def _usage(usage: SdkUsage) -> Usage | None:
    if not (usage.input_tokens or usage.output_tokens):
        return None  # the SDK reports zeros for a provider that reports nothing
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=usage.input_tokens_details.cached_tokens or 0,
        cache_write_tokens=getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning_tokens=usage.output_tokens_details.reasoning_tokens or 0,
        total_tokens=usage.total_tokens or None,
    )


def _write_output(views: list[Message], result: ModelResult) -> list[Any]:
    if not _gather(views, "parts") and (result.text or not result.tool_calls):
        views.append(read_item(assistant_message("")))
    old_parts = _gather(views, "parts")
    parts, extras = TextParts(old_parts).split(result.text, result.extras)
    if len(parts) != len(old_parts):
        parts = _split(parts[0], old_parts)
    views = _dealt(views, "parts", parts)
    views = _dealt(views, "reasoning", result.reasoning)
    views = _dealt(views, "extras", extras)
    written: list[tuple[Any, Item]] = []
    for view in views:
        if not view.tool_calls:
            written += [(view.source, item) for item in write_item(view)]
    sources = {call.id: view.source for view in views for call in view.tool_calls}
    for call in result.tool_calls:
        source = sources.get(call.id) or ResponseFunctionToolCall(
            type="function_call", call_id="", name=call.name, arguments="{}"
        )
        written.append((source, write_call(plain(source), call)))
    if any(kind_of(item) == "reasoning" for _, item in written):
        written = [(source, unlinked(item)) for source, item in written]
    return [
        item if isinstance(source, dict) else type(source).model_construct(**item)
        for source, item in written
    ]


def _dealt(views: list[Message], field: str, texts: Sequence[str]) -> list[Message]:
    """Give each view its share of `texts`, or none if they no longer line up."""
    left = iter(texts)
    fits = len(texts) == len(_gather(views, field))
    shares: list[dict[str, Any]] = [
        {field: [next(left) for _ in getattr(view, field) if fits]} for view in views
    ]
    return [replace(view, **share) for view, share in zip(views, shares, strict=True)]


def _split(text: str, parts: Sequence[str]) -> list[str]:
    """Cut `text` into as many parts as there were. Those at either end that are intact stay."""
    middle = list(parts)
    head: list[str] = []
    tail: list[str] = []
    while len(middle) > 1 and text.startswith(f"{middle[0]}\n"):
        head.append(middle.pop(0))
        text = text.removeprefix(f"{head[-1]}\n")
    while len(middle) > 1 and text.endswith(f"\n{middle[-1]}"):
        tail.insert(0, middle.pop())
        text = text.removesuffix(f"\n{tail[0]}")
    return [*head, *[""] * (len(middle) - 1), text, *tail] if middle else []
