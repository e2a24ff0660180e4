"""What a call costs, in the terms that pricing needs."""

from __future__ import annotations

import copy
from collections.abc import Mapping
from typing import Any, cast

from pydantic_ai import ModelResponse
from pydantic_ai.models import Model

from guardbus import Usage
from guardbus.adapter import service_tier

_MAIN = {"input_tokens", "output_tokens", "cache_read_tokens", "cache_write_tokens"}
_MAIN |= {"output_reasoning_tokens"}


def destination(model: Model, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it."""
    tier = service_tier(settings, settings.get("extra_body"))
    return {"provider": model.system, "base_url": model.base_url, "service_tier": tier}


def counting_once(model: Model) -> Model:
    """Each report in a chat stream is a running total, but by default they are added up."""
    if not any(kind.__name__ == "OpenAIChatModel" for kind in type(model).__mro__):
        return model
    changed: Any = copy.copy(model)
    changed.profile = {**model.profile, "openai_chat_streaming_repeats_usage_totals": True}
    return cast(Model, changed)


def usage_of(response: ModelResponse) -> Usage | None:
    """Pydantic AI counts cached tokens inside the input, and uses the names of genai-prices."""
    usage = response.usage
    if usage.unmeasured_requests or not usage.total_tokens:
        return None
    counts = {name: count for name, count in vars(usage).items() if type(count) is int and count}
    return Usage(
        usage.input_tokens,
        usage.output_tokens,
        cache_read_tokens=usage.cache_read_tokens,
        cache_write_tokens=usage.cache_write_tokens,
        reasoning_tokens=usage.output_reasoning_tokens,
        total_tokens=usage.total_tokens,
        details={name: count for name, count in counts.items() if name not in _MAIN},
        service_tier=service_tier(response.provider_details),
    )
