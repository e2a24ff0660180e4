"""What a call costs, in the terms that pricing needs."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import ChatMessageContent

from guardbus import Usage
from guardbus.adapter import read_usage, service_tier


def destination(
    service: ChatCompletionClientBase, settings: PromptExecutionSettings
) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it."""
    return {
        "provider": getattr(service, "MODEL_PROVIDER_NAME", None),
        "base_url": service.service_url(),
        "service_tier": service_tier(vars(settings), getattr(settings, "extra_body", None)),
    }


def usage_of(replies: Sequence[ChatMessageContent]) -> Usage | None:
    """From the provider's own response or events. The framework's summary only fills gaps."""
    summary = next(filter(None, (each.metadata.get("usage") for each in reversed(replies))), None)
    summary = dict(summary or {})  # much quicker to search than a pydantic model
    summarised, raw = {"usage": summary or None}, [each.inner_content for each in replies]
    return read_usage([summarised, *raw]) or read_usage([summarised])
