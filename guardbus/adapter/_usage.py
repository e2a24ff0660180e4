"""What providers say about a bill. Frameworks keep only part of it, or add it up wrongly."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from guardbus._types.error_facts import field
from guardbus._types.events import Usage

#: The fields that hold a report, then those that hold something with a `usage`.
_REPORTS = ("usage", "usage_metadata")
_PLACES = (*_REPORTS, "response", "message", "metadata")
_TIER_KEYS = (
    "speed",
    "anthropic_speed",
    "openai_service_tier",
    "google_cloud_service_tier",
    "bedrock_service_tier",
    "service_tier",
    "serviceTier",
    "traffic_type",
)
_PRICED_TIER = re.compile("ultrafast|fast|priority|flex")
_SEARCHES = {"web_search": "web_searches", "file_search": "storage_searches"}
_MEDIA = {"AUDIO": "audio", "IMAGE": "image", "DOCUMENT": "image", "VIDEO": "video"}

Read = Callable[..., Any]


def read_usage(replies: Sequence[object]) -> Usage | None:
    """The usage in a provider's own response, or in the events of its stream; None if not found.

    `replies` are objects of the SDK, or mappings, in the form of OpenAI (chat or responses),
    Anthropic, Gemini or Bedrock's Converse. In a stream, all of them report running totals.
    """
    for last in reversed(replies):
        if last is not None and (report := _report(last)) is not None:
            break
    else:
        return None
    first = next(reply for reply in replies if reply is not None)
    opening = report if first is last else _report(first)  # Anthropic's has the input.

    def read(*path: str) -> Any:
        return field(report, *path) or (opening is not report and field(opening, *path)) or 0

    reader = next((reader for key, reader in _READERS.items() if read(key)), None)
    if reader is None:
        return None
    usage, response = reader(read), field(last, "response") or field(last, "metadata") or last
    output = field(response, "output")
    details = {**count_searches(output if isinstance(output, list) else ()), **usage.details}
    return replace(
        usage,
        details={name: count for name, count in details.items() if count},
        service_tier=service_tier(report, opening, response),
    )


def service_tier(*settings: object) -> str | None:
    """The tier that a request's `settings` ask for, or that a reply's metadata name, if any.

    Each is a mapping or an object. One that has a price of its own comes first, and is given as
    "flex", "priority", "fast" or "ultrafast" however the provider spells it.
    """
    names = []
    for each in settings:
        if not each or (type(each) is dict and each.keys().isdisjoint(_TIER_KEYS)):
            continue
        for key in _TIER_KEYS:
            if tier := each.get(key) if isinstance(each, dict) else field(each, key):
                names.append(str(field(tier, "type") or tier).lower())
    if not names:
        return None
    priced = _PRICED_TIER.search(" ".join(names))
    return priced[0] if priced else "default"


def count_searches(items: Iterable[object]) -> dict[str, int]:
    """The hosted searches among the `items` or blocks of a reply, for `Usage.details`."""
    found: Counter[str] = Counter()
    for item in items:
        kind = str(field(item, "type"))
        name = field(item, "name") if kind.startswith("server_tool") else kind.removesuffix("_call")
        if name in _SEARCHES and field(item, "action", "type") in (None, "search"):
            found[_SEARCHES[name]] += 1
    return dict(found)


def caches_for_an_hour(request: object) -> bool:
    """Whether the mappings and lists in `request` mark anything to be cached for an hour.

    It is for a framework that drops the lifetimes of cache writes. They then all count as long.
    """
    if isinstance(request, dict):
        return request.get("ttl") == "1h" or any(map(caches_for_an_hour, request.values()))
    return isinstance(request, list | tuple) and any(map(caches_for_an_hour, request))


def _report(event: object) -> object:
    has = event.__contains__ if isinstance(event, Mapping) else partial(hasattr, event)
    for place in filter(has, _PLACES):
        found = field(event, place) if place in _REPORTS else field(event, place, "usage")
        if found is not None:
            return found
    return None


def _chat(read: Read) -> Usage:
    sent, made = "prompt_tokens_details", "completion_tokens_details"
    return Usage(
        read("prompt_tokens"),
        read("completion_tokens"),
        cache_read_tokens=read(sent, "cached_tokens") or read("prompt_cache_hit_tokens"),
        cache_write_tokens=read(sent, "cache_write_tokens") or read("cache_creation_input_tokens"),
        reasoning_tokens=read(made, "reasoning_tokens"),
        total_tokens=read("total_tokens") or None,
        details={
            "input_audio_tokens": read(sent, "audio_tokens"),
            "output_audio_tokens": read(made, "audio_tokens"),
            "output_image_tokens": read(made, "image_tokens"),
        },
    )


def _responses(read: Read) -> Usage:
    return Usage(
        read("input_tokens"),
        read("output_tokens"),
        cache_read_tokens=read("input_tokens_details", "cached_tokens"),
        cache_write_tokens=read("input_tokens_details", "cache_write_tokens"),
        reasoning_tokens=read("output_tokens_details", "reasoning_tokens"),
        total_tokens=read("total_tokens"),
    )


def _anthropic(read: Read) -> Usage:
    cached, written = read("cache_read_input_tokens"), read("cache_creation_input_tokens")
    return Usage(
        read("input_tokens") + cached + written,
        read("output_tokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        reasoning_tokens=read("output_tokens_details", "thinking_tokens"),
        details={
            "cache_write_1h_tokens": read("cache_creation", "ephemeral_1h_input_tokens"),
            "web_searches": read("server_tool_use", "web_search_requests"),
        },
    )


def _bedrock(read: Read) -> Usage:
    cached, written = read("cacheReadInputTokens"), read("cacheWriteInputTokens")
    lasting = (each["inputTokens"] for each in read("cacheDetails") or () if each["ttl"] == "1h")
    return Usage(
        read("inputTokens") + cached + written,
        read("outputTokens"),
        cache_read_tokens=cached,
        cache_write_tokens=written,
        details={"cache_write_1h_tokens": sum(lasting)},
    )


def _gemini(read: Read) -> Usage:
    details: Counter[str] = Counter()
    for key, name in (
        ("prompt_tokens_details", "input_{}_tokens"),
        ("tool_use_prompt_tokens_details", "input_{}_tokens"),
        ("cache_tokens_details", "cache_{}_read_tokens"),
        ("candidates_tokens_details", "output_{}_tokens"),
    ):
        for each in read(key) or ():
            if medium := _MEDIA.get(field(each, "modality")):
                details[name.format(medium)] += field(each, "token_count") or 0
    return Usage(
        read("prompt_token_count") + read("tool_use_prompt_token_count"),
        read("candidates_token_count") + read("thoughts_token_count"),
        cache_read_tokens=read("cached_content_token_count"),
        reasoning_tokens=read("thoughts_token_count"),
        total_tokens=read("total_token_count") or None,
        details=details,
    )


# Each form, by a figure that tells it from those after it.
_READERS: dict[str, Callable[[Read], Usage]] = {
    "prompt_tokens": _chat,
    "completion_tokens": _chat,
    "prompt_token_count": _gemini,
    "totalTokens": _bedrock,
    "total_tokens": _responses,
    "output_tokens": _anthropic,
    "input_tokens": _anthropic,
}
