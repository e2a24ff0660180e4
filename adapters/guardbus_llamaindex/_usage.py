"""What a call costs and where it goes. LlamaIndex has no common field for either."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from llama_index.core.llms import ChatResponse

from guardbus import Usage
from guardbus.adapter import read_usage, service_tier

_PROVIDERS = {"azure_openai": "azure", "google_genai": "google", "bedrock_converse": "aws"}
_CUT_SHORT = {"length": "length", "max_tokens": "length", "content_filter": "content_filter"}


def settings_of(llm: object) -> Mapping[str, Any]:
    """What a client adds to each request."""
    return getattr(llm, "additional_kwargs", None) or {}


def destination(llm: object) -> dict[str, Any]:
    """The fields of a `ModelCall` that say who will bill it."""
    client = next(iter(_clients(llm)), None)
    url = getattr(llm, "api_base", None) or getattr(llm, "base_url", None)
    return {
        "provider": _PROVIDERS.get(client or "", client),
        "base_url": url and str(url),
        "service_tier": service_tier(settings_of(llm)),
    }


def asking_for_usage(llm: object) -> dict[str, Any]:
    """The keywords that make a stream of OpenAI's chat protocol report its usage."""
    is_chat = any(kind.__module__ == "llama_index.llms.openai.base" for kind in type(llm).__mro__)
    return {"stream_options": {"include_usage": True}} if is_chat else {}


def usage_of(responses: Sequence[ChatResponse]) -> Usage | None:
    """`responses` are the chunks of a stream, or the one whole reply."""
    raws = [each.raw for each in responses]
    return read_usage(raws) or read_usage([{"usage": responses[-1].additional_kwargs}])


def finish_reason(responses: Sequence[ChatResponse]) -> str | None:
    """Why the reply was cut short, if it was."""
    for response in responses[-2:]:  # the last chunk may have only the usage
        choice = next(iter(field(response.raw, "choices") or ()), None)
        reason = field(choice, "finish_reason") or field(response.raw, "stop_reason")
        reason = reason or response.message.additional_kwargs.get("stop_reason")
        if reason in _CUT_SHORT:
            return _CUT_SHORT[reason]
    return None


def field(raw: object, name: str) -> Any:
    return raw.get(name) if isinstance(raw, dict) else getattr(raw, name, None)


def _clients(llm: object) -> list[str]:
    modules = (kind.__module__.split(".") for kind in type(llm).__mro__)
    return [parts[2] for parts in modules if parts[:2] == ["llama_index", "llms"]]
