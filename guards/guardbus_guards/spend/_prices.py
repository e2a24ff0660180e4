"""What tokens cost: by the user's own list, or by the data that genai-prices bundles."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import reduce
from typing import TypeAlias

from guardbus import ConfigError

from ._amounts import ZERO, add, multiply, setting
from ._listings import Listing, dearest
from ._usage import Counts

EXAMPLE = '{"input": "2.50", "output": "10"}'

_PER_MILLION = Decimal("1e-6")
_PER_THOUSAND = Decimal("1e-3")

# Each optional rate, and the one that stands in when it is not given.
_STAND_INS = {
    "cached_input": "input",
    "cache_write": "input",
    "cache_write_1h": "cache_write",
    "input_audio": "input",
    "reasoning": "output",
    "output_audio": "output",
}
# A bound on the prompt covers its text alone, so the rates for media do not apply to it.
_OF_TEXT = ("input", "cached_input", "cache_write", "cache_write_1h")
_PUBLISHED_OF_TEXT = ("input_mtok", "cache_read_mtok", "cache_write_mtok", "cache_write_1h_mtok")


@dataclass(frozen=True, slots=True)
class OwnPrice:
    """`rates` are per million tokens."""

    rates: Mapping[str, Decimal]

    def of(self, counts: Counts, tier: str | None) -> Decimal:
        details = counts.details
        uncached = details.get("input_audio_tokens", 0) - details.get("cache_audio_read_tokens", 0)
        heard = min(max(uncached, 0), counts.input)
        spoken = min(details.get("output_audio_tokens", 0), counts.output)
        lasting = min(details.get("cache_write_1h_tokens", 0), counts.cache_write)
        tokens = {
            "input": counts.input - heard,
            "input_audio": heard,
            "cached_input": counts.cached_input,
            "cache_write": counts.cache_write - lasting,
            "cache_write_1h": lasting,
            "output": counts.output - spoken,
            "output_audio": spoken,
            "reasoning": counts.reasoning,
        }
        return _cost(*((self.rates[kind], count) for kind, count in tokens.items()))

    def at_most(self, prompt: int, reply: int, tier: str | None) -> Decimal:
        """With every token at the dearest rate that could apply to it."""
        prompt_rate = max(self.rates[kind] for kind in _OF_TEXT)
        reply_rate = max(self.rates[kind] for kind in ("output", "output_audio", "reasoning"))
        return _cost((prompt_rate, prompt), (reply_rate, reply))


@dataclass(frozen=True, slots=True)
class PublishedPrice:
    """Today's price in US dollars."""

    listing: Listing

    def of(self, counts: Counts, tier: str | None) -> Decimal:
        provider, model = self.listing
        try:
            bill = model.calc_price(_units(counts), provider, price_context=_context(tier))
        except ValueError:  # The provider's details do not add up.
            return self.at_most(counts.prompt, counts.reply, tier, media=True)
        return bill.total_price

    def at_most(self, prompt: int, reply: int, tier: str | None, *, media: bool = False) -> Decimal:
        """With every token at the dearest rate that could apply to it."""
        prompt_rate = reply_rate = per_thousand_calls = ZERO
        for each in {None, tier}:  # A provider may serve a request on its standard tier instead.
            rates = self.listing.model.get_prices(datetime.now(UTC), _context(each))
            for name, rate in vars(rates).items():
                if name == "requests_kcount":
                    per_thousand_calls = max(per_thousand_calls, dearest(rate, prompt))
                elif name.startswith("output_") and name.endswith("_mtok"):
                    reply_rate = max(reply_rate, dearest(rate, prompt))
                elif name in _PUBLISHED_OF_TEXT or (media and name.endswith("_mtok")):
                    prompt_rate = max(prompt_rate, dearest(rate, prompt))
        tokens = _cost((prompt_rate, prompt), (reply_rate, reply))
        return add(tokens, multiply(per_thousand_calls, _PER_THOUSAND))


Price: TypeAlias = OwnPrice | PublishedPrice


def parse_prices(prices: object) -> dict[str, OwnPrice]:
    if not isinstance(prices, Mapping) or not all(isinstance(model, str) for model in prices):
        raise ConfigError(f'prices= maps models to prices, as in {{"my-model": {EXAMPLE}}}.')
    return {model: _parse_price(model, given) for model, given in prices.items()}


def _parse_price(model: str, given: object) -> OwnPrice:
    if not (isinstance(given, Mapping) and given.keys() - _STAND_INS.keys() == {"input", "output"}):
        raise ConfigError(
            f"The price of {model!r} is not understood. Give it per million tokens, as in "
            f'prices={{"my-model": {EXAMPLE}}}. The only other keys are '
            f"{', '.join(map(repr, _STAND_INS))}."
        )
    rates = {kind: setting(rate, f"The {kind} price of {model!r}") for kind, rate in given.items()}
    for kind, stand_in in _STAND_INS.items():
        rates.setdefault(kind, rates[stand_in])
    return OwnPrice(rates)


def _cost(*rates_and_tokens: tuple[Decimal, int]) -> Decimal:
    return multiply(reduce(add, (multiply(*pair) for pair in rates_and_tokens)), _PER_MILLION)


def _context(tier: str | None) -> dict[str, str] | None:
    return {"service_tier": tier, "speed": tier} if tier else None  # Anthropic says "speed".


def _units(counts: Counts) -> dict[str, int]:
    """`counts` as genai-prices takes them, where each figure includes its parts."""
    units = dict(counts.details)
    for medium in ("audio", "image", "video"):
        # Cached media are cheaper, so unless the provider tells, assume as few as can be.
        fewest = units.get(f"input_{medium}_tokens", 0) - counts.input - counts.cache_write
        units.setdefault(f"cache_{medium}_read_tokens", max(fewest, 0))
    return units | {
        "input_tokens": counts.prompt,
        "cache_read_tokens": counts.cached_input,
        "cache_write_tokens": counts.cache_write,
        "output_tokens": counts.reply,
        "output_reasoning_tokens": counts.reasoning,
    }
