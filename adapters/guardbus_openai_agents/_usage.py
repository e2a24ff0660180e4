"""What a call costs, in the terms that pricing needs."""

from __future__ import annotations

from dataclasses import replace
from typing import Any

import agents
from openai.types.responses import ResponseUsage

from guardbus import Usage
from guardbus.adapter import caches_for_an_hour, count_searches, read_usage, service_tier


def destination(model: agents.Model, settings: agents.ModelSettings) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it. OpenAI's models hide their URL."""
    is_openai = isinstance(model, agents.OpenAIChatCompletionsModel | agents.OpenAIResponsesModel)
    url = getattr(model, "base_url", None)
    return {
        "provider": "openai" if is_openai else None,
        "base_url": url if isinstance(url, str) else None,
        "service_tier": service_tier(settings.extra_args, settings.extra_body),
    }


def asking_for_usage(settings: agents.ModelSettings) -> agents.ModelSettings:
    """Turn on `include_usage` unless it is False. The SDK does so only for OpenAI's URL."""
    asks = settings.include_usage is not False
    return replace(settings, include_usage=asks, preserve_raw_usage=True)


def usage_of(
    response: agents.ModelResponse, settings: agents.ModelSettings, streamed: object
) -> Usage | None:
    """`streamed` is the response in the last event of a stream."""
    usage = response.usage
    if not (usage.input_tokens or usage.output_tokens):
        return None  # the SDK reports zeros for a provider that reports nothing
    found = read_usage([{"usage": response.raw_usage}]) or Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=usage.input_tokens_details.cached_tokens or 0,
        cache_write_tokens=getattr(usage.input_tokens_details, "cache_write_tokens", 0) or 0,
        reasoning_tokens=usage.output_tokens_details.reasoning_tokens or 0,
        total_tokens=usage.total_tokens or None,
    )
    details = {**count_searches(response.output), **found.details}
    if found.cache_write_tokens and caches_for_an_hour([settings.extra_args, settings.extra_body]):
        details["cache_write_1h_tokens"] = found.cache_write_tokens  # the SDK drops the lifetimes
    return replace(found, details=details, service_tier=service_tier(streamed))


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
