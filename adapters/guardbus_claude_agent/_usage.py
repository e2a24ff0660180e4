"""What a model call used."""

from __future__ import annotations

from guardbus import Usage

from ._codec import Json


def read_usage(usage: Json | None) -> Usage | None:
    """Anthropic counts cached tokens beside the input."""
    if not usage:
        return None
    sent, received, read, written = (
        usage.get(f"{name}_tokens") or 0
        for name in ("input", "output", "cache_read_input", "cache_creation_input")
    )
    details = {
        "cache_write_1h_tokens": _count(usage, "cache_creation", "ephemeral_1h_input_tokens"),
        "web_searches": _count(usage, "server_tool_use", "web_search_requests"),
    }
    return Usage(
        sent + read + written,
        received,
        cache_read_tokens=read,
        cache_write_tokens=written,
        reasoning_tokens=_count(usage, "output_tokens_details", "thinking_tokens"),
        total_tokens=sent + read + written + received,
        details={name: count for name, count in details.items() if count},
        service_tier=usage.get("service_tier"),
    )


def _count(usage: Json, group: str, name: str) -> int:
    return (usage.get(group) or {}).get(name) or 0
