"""A chat response as a `ModelResult`, and the checked result as a fresh response."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agent_framework import ChatResponse, Message, UsageDetails

import guardbus
from guardbus import ModelCall, ModelResult, Usage
from guardbus.adapter import TextParts

from ._extras import edited, without_raw
from ._messages import Reading, Writing


def read_reply(call: ModelCall, response: ChatResponse[Any]) -> ModelResult:
    reading = _reading_of(response)
    parts = TextParts(reading.parts)
    return ModelResult(
        call,
        parts.text,
        tuple(reading.tool_calls),
        _usage_of(response.usage_details),
        reasoning=tuple(reading.reasoning),
        extras=(*reading.extras, *parts.extras),
        model=response.model,
        finish_reason=response.finish_reason,
        source=response,
    )


def write_reply(result: ModelResult, options: Mapping[str, Any]) -> ChatResponse[Any]:
    """A new response, since an old one caches its structured value and keeps raw payloads."""
    source = result.source
    if not isinstance(source, ChatResponse):  # an around hook has answered by itself
        source = ChatResponse(model=result.model)
    reading = _reading_of(source)
    parts, extras = TextParts(reading.parts).split(result.text, result.extras)
    wanted = guardbus.Message(
        "assistant",
        parts,
        tool_calls=result.tool_calls,
        tool_replies=reading.tool_replies,
        reasoning=result.reasoning,
        extras=extras,
    )
    writing = Writing(reading, wanted)
    messages = [writing.message(message) for message in source.messages] or [Message("assistant")]
    properties = writing.properties(source.additional_properties)
    messages[-1].contents += writing.additions()
    finish_reason: Any = result.finish_reason
    if finish_reason == "tool_calls" and not result.tool_calls:
        finish_reason = "stop"
    return ChatResponse(
        messages=[message for message in messages if message.contents]
        or [Message("assistant", [""])],
        response_id=source.response_id,
        conversation_id=source.conversation_id,
        model=source.model,
        created_at=source.created_at,
        finish_reason=finish_reason,
        usage_details=source.usage_details,
        response_format=options.get("response_format"),
        continuation_token=source.continuation_token,
        additional_properties=properties,
    )


def without_raw_payloads(response: ChatResponse[Any]) -> ChatResponse[Any]:
    """A reply that the guards left as it was, less what they were not shown."""
    messages = [
        edited(message, contents=list(map(without_raw, message.contents)))
        for message in response.messages
    ]
    return edited(response, messages=messages)


def _reading_of(response: ChatResponse[Any]) -> Reading:
    reading = Reading(metadata=True)
    for message in response.messages:
        reading.message(message)
    reading.properties(response.additional_properties)
    return reading


def _usage_of(details: UsageDetails | None) -> Usage | None:
    if not details:
        return None
    return Usage(
        details.get("input_token_count") or 0,
        details.get("output_token_count") or 0,
        cache_read_tokens=details.get("cache_read_input_token_count") or 0,
        cache_write_tokens=details.get("cache_creation_input_token_count") or 0,
        reasoning_tokens=details.get("reasoning_output_token_count") or 0,
        total_tokens=details.get("total_token_count"),
    )
