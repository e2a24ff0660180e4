"""What a call costs, in the terms that pricing needs."""

from __future__ import annotations

from collections.abc import Mapping
from functools import lru_cache, reduce
from itertools import pairwise
from typing import Any
from uuid import UUID

from langchain.agents.middleware import ModelRequest
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.messages.ai import UsageMetadata, add_usage
from langchain_core.runnables import RunnableBinding

from guardbus import Usage
from guardbus.adapter import caches_for_an_hour, count_searches, service_tier

_URLS = ("azure_endpoint", "openai_api_base", "anthropic_api_url", "base_url", "endpoint_url")


def destination(model: Any, settings: Mapping[str, Any]) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it."""
    while isinstance(model, RunnableBinding):
        model = model.bound
    kind: type = type(model)
    return {
        "provider": _provider_of(kind),
        "base_url": next((url for url in map(settings.get, _URLS) if isinstance(url, str)), None),
        "service_tier": service_tier(settings),
    }


@lru_cache(maxsize=64)
def _provider_of(kind: type) -> str | None:
    """An integration names its class after the provider, as in `ChatGroq`."""
    for each in kind.__mro__:
        package = each.__module__.partition(".")[0]
        if package.startswith("langchain_") and package != "langchain_core":
            return each.__name__.removeprefix("Base").replace("Chat", "").lower()
    return None


def asking_for_usage(model: Any) -> Any:
    """Turn on `stream_usage` unless it is False. `ChatOpenAI` does so only for OpenAI's URL."""
    if isinstance(model, RunnableBinding):
        return model.model_copy(update={"bound": asking_for_usage(model.bound)})
    if getattr(model, "__dict__", {}).get("stream_usage", False) is None:
        return model.model_copy(update={"stream_usage": True})
    return model


class StreamedUsage(BaseCallbackHandler):
    """Collects the usage of each chunk. LangChain sums these even if they are running totals."""

    run_inline = True

    def __init__(self) -> None:
        self._reports: dict[UUID, list[UsageMetadata]] = {}

    def on_llm_new_token(self, *_: Any, chunk: Any = None, run_id: UUID, **__: Any) -> None:
        if report := getattr(getattr(chunk, "message", None), "usage_metadata", None):
            self._reports.setdefault(run_id, []).append(report)

    def corrected(self, summed: UsageMetadata) -> UsageMetadata:
        for reports in self._reports.values():  # other middleware may have called a model too
            if sum(report["total_tokens"] for report in reports) == summed["total_tokens"]:
                parts = [one for one, after in pairwise(reports) if not _includes(after, one)]
                return reduce(add_usage, parts, reports[-1])
        return summed


def _includes(later: UsageMetadata, earlier: UsageMetadata) -> bool:
    """Whether `later` is a running total. A stream of increments reports its input only once."""
    same_input = later["input_tokens"] == earlier["input_tokens"] > 0
    return same_input and later["output_tokens"] >= earlier["output_tokens"]


def usage_of(
    message: AIMessage, request: ModelRequest[Any], streamed: StreamedUsage | None
) -> Usage | None:
    if not (usage := message.usage_metadata):
        return None
    about = message.response_metadata
    if about.get("model_provider") == "anthropic" and not usage["input_tokens"]:
        return None  # the stream gave the input only in its first event, which LangChain skips
    usage = streamed.corrected(usage) if streamed else usage
    inputs: Any = usage.get("input_token_details") or {}
    outputs: Any = usage.get("output_token_details") or {}
    lasting = _count(inputs, "ephemeral_1h_input_tokens")
    brief = _count(inputs, "ephemeral_5m_input_tokens")
    written = max(_count(inputs, "cache_creation"), brief + lasting)
    if written and not (brief or lasting) and caches_for_an_hour(_marked_parts(request)):
        lasting = written  # Anthropic's stream tells the lifetimes in its first event too
    details = {
        "cache_write_1h_tokens": lasting,
        "input_audio_tokens": _count(inputs, "audio"),
        "output_audio_tokens": _count(outputs, "audio"),
        **count_searches(message.content if isinstance(message.content, list) else ()),
    }
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        cache_read_tokens=_count(inputs, "cache_read"),
        cache_write_tokens=written,
        reasoning_tokens=_count(outputs, "reasoning"),
        total_tokens=usage["total_tokens"],
        details={name: count for name, count in details.items() if count},
        service_tier=service_tier(about, about.get("usage")),
    )


def _marked_parts(request: ModelRequest[Any]) -> list[object]:
    """The places where a request can ask for caching."""
    messages = filter(None, [request.system_message, *request.messages])
    tools = (getattr(tool, "extras", tool) for tool in request.tools)
    own = [getattr(request.model, name, None) for name in ("model_kwargs", "kwargs")]
    return [request.model_settings, *own, *tools, *(message.content for message in messages)]


def _count(details: Mapping[str, Any], name: str) -> int:
    """On OpenAI's other tiers the name has a prefix, as in `flex_cache_read`."""
    return sum(count or 0 for key, count in details.items() if key.endswith(name))
