"""What a model call used."""

from __future__ import annotations

from pydantic_ai import RequestUsage

from guardbus import Usage


def read_usage(usage: RequestUsage) -> Usage | None:
    """Pydantic AI counts cached tokens inside the input, for every provider."""
    if usage.unmeasured_requests or not usage.total_tokens:
        return None
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.output_reasoning_tokens,
        total_tokens=usage.total_tokens,
    )
