"""Finds a model in genai-prices, by its id as a provider or a gateway writes it."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import UTC, datetime
from decimal import Decimal
from functools import lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

from guardbus import ModelCall

from ._amounts import add

if TYPE_CHECKING:
    from genai_prices.data_snapshot import DataSnapshot
    from genai_prices.types import ModelInfo, Provider

# A gateway's own name, and OpenRouter's hints on routing.
_GATEWAY = re.compile(r"^((gateway|litellm|litellm_proxy)[/:])+|:(nitro|floor|exacto)$")
_PREFIX = re.compile(r"(huggingface/[^/]+|[^/:]+)[/:](.+)")

# These are matched first, as "azure.ai.openai" and "anthropic-bedrock" also name the model's maker.
_HOSTS = {
    "azure": "azure",
    "bedrock|^arn$": "aws",
    "vertex|^(projects|publishers|models)$": "google",
}


class Listing(NamedTuple):
    provider: Provider
    model: ModelInfo


def find_listing(call: ModelCall, answered: str | None = None) -> Listing | None:
    """The entry for the model that `answered`, or else for the one that `call` names."""
    try:
        from genai_prices import data_snapshot
    except ImportError:
        return None
    version = data_snapshot.get_snapshot().timestamp  # An application may load newer prices.
    return _find(call.model or "", answered or "", call.provider, call.base_url, version)


def dearest(rate: Any, prompt: float) -> Decimal:
    """A rate's highest tier up to a prompt of that size. A few models get cheaper with length."""
    if rate is None or isinstance(rate, Decimal):
        return rate or Decimal(0)
    tiers: list[Decimal] = [rate.base, *(tier.price for tier in rate.tiers if prompt > tier.start)]
    return max(tiers)


@lru_cache(maxsize=1024)
def _find(
    asked: str, answered: str, provider: str | None, url: str | None, version: datetime
) -> Listing | None:
    from genai_prices.data_snapshot import get_snapshot

    data, asked, answered = get_snapshot(), asked.lower(), answered.lower()
    hosts = [_provider(data, url=url) if url else None]
    if provider and provider != "openai":  # OpenAI's client also serves many other providers.
        hosts.append(_named(data, provider))
    listing = _resolve(data, asked, hosts)
    if provider == "openai" and url is None and "/" in asked:
        # OpenAI's ids have no slash, so an unknown provider serves this, such as Groq.
        listing = _costliest([listing, *_everywhere(data, asked)])
    # Replies often leave out the provider or the region, on which the price depends.
    is_shortened = re.search(rf"(^|[/:.]){re.escape(answered)}(-v[\d:]+)?$", asked)
    if not answered or (listing and is_shortened):
        return listing
    return _resolve(data, answered, [*hosts, listing and listing.provider]) or listing


def _resolve(data: DataSnapshot, name: str, hosts: list[Provider | None]) -> Listing | None:
    name = _GATEWAY.sub("", name)
    for provider, model in _readings(data, name, hosts) if name else ():
        if provider and (found := provider.find_model(model, all_providers=data.providers)):
            listing = Listing(provider, found)
            return listing if _weight(listing) else None
    return _costliest(_everywhere(data, name))  # Nothing says who serves it.


def _everywhere(data: DataSnapshot, name: str) -> Iterator[Listing]:
    return (Listing(each, found) for each in data.providers if (found := each.find_model(name)))


def _costliest(listings: Iterable[Listing | None]) -> Listing | None:
    return max(filter(_weight, filter(None, listings)), key=_weight, default=None)


def _readings(
    data: DataSnapshot, name: str, hosts: list[Provider | None]
) -> Iterator[tuple[Provider | None, str]]:
    for host in hosts:
        yield from ((host, tail) for tail in _tails(name))
    if prefixed := _PREFIX.fullmatch(name):
        host = _named(data, prefixed[1])
        yield from ((host, tail) for tail in _tails(prefixed[2]))
    yield _provider(data, model=name), name


def _tails(name: str) -> Iterator[str]:
    """`name`, and what follows each slash: a route, a region or a project may come first."""
    steps = name.split("/")
    return ("/".join(steps[start:]) for start in range(len(steps)))


def _named(data: DataSnapshot, name: str) -> Provider | None:
    host = next((host for words, host in _HOSTS.items() if re.search(words, name.lower())), None)
    name = name.replace("/", "_")
    return _provider(data, name=host or name) or _provider(data, name=re.sub("[-_.]?ai$", "", name))


def _provider(
    data: DataSnapshot, *, model: str | None = None, name: str | None = None, url: str | None = None
) -> Provider | None:
    with suppress(LookupError):
        return data.find_provider(model, name, url)
    return None


def _weight(listing: Listing) -> Decimal:
    """A figure for comparing prices. It is 0 if the model is free or not billed by the token."""
    rates = listing.model.get_prices(datetime.now(UTC))
    return add(dearest(rates.input_mtok, 0), dearest(rates.output_mtok, 0))
