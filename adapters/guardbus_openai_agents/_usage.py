"""What a reply has cost, in the terms that pricing needs."""

from __future__ import annotations

import agents
from openai.types.responses import ResponseUsage

from guardbus import Usage


def usage_of(response: agents.ModelResponse) -> Usage | None:
    usage = response.usage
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


def streamed_usage(usage: ResponseUsage | None) -> agents.Usage:
    """What the SDK makes of the usage in a stream's last event."""
    if usage is None:
        return agents.Usage()
    return agents.Usage(
        requests=1,
        input_tokens=usage.input_tokens,
        input_tokens_details=usage.input_tokens_details,
        output_tokens=usage.output_tokens,
        output_tokens_details=usage.output_tokens_details,
        total_tokens=usage.total_tokens,
    )
