"""What a model call used. An LLM's own totals mix up the runs that share it."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from crewai.types.usage_metrics import UsageMetrics

from guardbus import Usage


def read_usage(reports: Iterable[dict[str, Any] | None]) -> Usage | None:
    """From the events of one call. CrewAI counts cached tokens inside the input."""
    total = UsageMetrics()
    for report in filter(None, map(UsageMetrics.from_provider_dict, reports)):
        total.add_usage_metrics(report)
    if not total.total_tokens:
        return None
    return Usage(
        total.prompt_tokens,
        total.completion_tokens,
        cache_read_tokens=total.cached_prompt_tokens,
        cache_write_tokens=total.cache_creation_tokens,
        reasoning_tokens=total.reasoning_tokens,
        total_tokens=total.total_tokens,
    )
