"""What a reply has cost, in the terms that pricing needs."""

from __future__ import annotations

from typing import Any

from agent_framework import ChatResponse

from guardbus import Usage


def usage_of(response: ChatResponse[Any]) -> Usage | None:
    if not (details := response.usage_details):
        return None
    return Usage(
        details.get("input_token_count") or 0,
        details.get("output_token_count") or 0,
        cache_read_tokens=details.get("cache_read_input_token_count") or 0,
        cache_write_tokens=details.get("cache_creation_input_token_count") or 0,
        reasoning_tokens=details.get("reasoning_output_token_count") or 0,
        total_tokens=details.get("total_token_count"),
    )
