"""The tokens of a reply, as its provider bills them."""

from __future__ import annotations

from typing import Any

from langchain_core.messages import AIMessage

from guardbus import Usage


def usage_of(message: AIMessage) -> Usage | None:
    if not (usage := message.usage_metadata):
        return None
    inputs: Any = usage.get("input_token_details") or {}
    outputs: Any = usage.get("output_token_details") or {}
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        cache_read_tokens=inputs.get("cache_read") or 0,
        cache_write_tokens=inputs.get("cache_creation") or 0,
        reasoning_tokens=outputs.get("reasoning") or 0,
        total_tokens=usage["total_tokens"],
    )
