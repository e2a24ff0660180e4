"""What a call costs, in the terms that pricing needs."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agent_framework import ChatResponse

from guardbus import Usage
from guardbus.adapter import read_usage, service_tier

_DETAILS = {
    "prompt/audio_tokens": "input_audio_tokens",
    "completion/audio_tokens": "output_audio_tokens",
}


def destination(client: object, options: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it."""
    provider = getattr(client, "OTEL_PROVIDER_NAME", "unknown")
    url = getattr(client, "service_url", lambda: "Unknown")()
    return {
        "provider": None if provider == "unknown" else provider,
        "base_url": None if url == "Unknown" else url,
        "service_tier": service_tier(options, options.get("extra_body")),
    }


def usage_of(response: ChatResponse[Any]) -> Usage | None:
    if not (details := response.usage_details):
        return None
    # MAF leaves out some rates' counts, and adds up a stream's running totals.
    raw = response.raw_representation
    if usage := read_usage(raw if isinstance(raw, list) else [raw]):
        return usage
    counts: Mapping[str, Any] = details
    return Usage(
        details.get("input_token_count") or 0,
        details.get("output_token_count") or 0,
        cache_read_tokens=details.get("cache_read_input_token_count") or 0,
        cache_write_tokens=details.get("cache_creation_input_token_count") or 0,
        reasoning_tokens=details.get("reasoning_output_token_count") or 0,
        total_tokens=details.get("total_token_count"),
        details={_DETAILS[key]: counts[key] for key in filter(counts.get, _DETAILS)},
    )
