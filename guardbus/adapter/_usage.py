"""Reads usage from a provider's own response. Frameworks drop parts of it, or add it up wrongly."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any

from guardbus._types.error_facts import field
from guardbus._types.events import Usage

_PLACES = (
    ("usage",),
    ("usage_metadata",),
    ("response", "usage"),
    ("message", "usage"),
    ("metadata", "usage"),
)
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
    """Read the token usage from a provider's own response, or from the events of its stream.

    The formats of OpenAI (Chat Completions and Responses), Anthropic, Gemini and Bedrock Converse
    are supported. Their streams report running totals, so the events are not added up.

    :param replies: The response in a list, or the stream's events in order. Each item is an object
        of the provider's SDK, or a mapping.
    :return: The usage, or `None` if no item reports usage in a known format.
    """
    for last in reversed(replies):
        if last is not None and (report := _report(last)) is not None:
            break
    else:
        return None
    first = next(reply for reply in replies if reply is not None)
    # Anthropic reports the input tokens in the first event of a stream.
    opening = report if first is last else _report(first)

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
    """Find the service tier that a request asks for, or that a reply reports.

    :param settings: Mappings or objects to search, such as a request's options or a reply's
        metadata.
    :return: `"flex"`, `"priority"`, `"fast"` or `"ultrafast"` if any of the settings names that
        tier, however the provider spells it. Any other tier gives `"default"`, and no tier gives
        `None`.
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
    """Count the web searches and file searches that the provider ran for a reply.

    :param items: The output items or content blocks of the reply.
    :return: Entries for `Usage.details`: `"web_searches"` and `"storage_searches"`, each only if
        its count is above zero.
    """
    found: Counter[str] = Counter()
    for item in items:
        kind = str(field(item, "type"))
        name = field(item, "name") if kind.startswith("server_tool") else kind.removesuffix("_call")
        if name in _SEARCHES and field(item, "action", "type") in (None, "search"):
            found[_SEARCHES[name]] += 1
    return dict(found)


def caches_for_an_hour(request: object) -> bool:
    """Say whether a request asks the provider to cache anything for an hour.

    Use this when the framework does not report how long cache writes last. If the answer is true,
    count all cache writes of the request as one-hour writes.

    :param request: The request, or part of it, as nested dicts and lists.
    :return: True if any dict in the request has `"ttl": "1h"`.
    """
    if isinstance(request, dict):
        return request.get("ttl") == "1h" or any(map(caches_for_an_hour, request.values()))
    return isinstance(request, list | tuple) and any(map(caches_for_an_hour, request))


def _report(event: object) -> object:
    for place in _PLACES:
        if (found := field(event, *place)) is not None:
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


# The reader for each provider's format, by a field that marks the format. The first match wins.
_READERS: dict[str, Callable[[Read], Usage]] = {
    "prompt_tokens": _chat,
    "completion_tokens": _chat,
    "prompt_token_count": _gemini,
    "totalTokens": _bedrock,
    "total_tokens": _responses,
    "output_tokens": _anthropic,
    "input_tokens": _anthropic,
}
