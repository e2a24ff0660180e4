"""What tokens cost: by the user's own list, or by the data that genai-prices bundles."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce
from typing import Any

from guardbus import ConfigError

from ._amounts import ZERO, add, multiply, setting
from ._usage import Counts

EXAMPLE = '{"input": "2.50", "output": "10"}'

_PER_MILLION = Decimal("1e-6")
_PER_THOUSAND = Decimal("1e-3")

# Each rate, its name in genai-prices, and the rate that stands in when it is not given.
_RATES = {
    "input": ("input_mtok", None),
    "output": ("output_mtok", None),
    "cached_input": ("cache_read_mtok", "input"),
    "cache_write": ("cache_write_mtok", "input"),
    "reasoning": ("output_reasoning_mtok", "output"),
}


@dataclass(frozen=True, slots=True)
class Price:
    """`rates` are per million tokens, for each field of `Counts`."""

    rates: Mapping[str, Decimal]
    per_call: Decimal = ZERO

    def of(self, counts: Counts) -> Decimal:
        parts = (multiply(rate, getattr(counts, kind)) for kind, rate in self.rates.items())
        return self._total(reduce(add, parts))

    def at_most(self, prompt: int, reply: int) -> Decimal:
        """With every token at the dearest rate that could apply to it."""
        rates = self.rates
        prompt_rate = max(rates["input"], rates["cached_input"], rates["cache_write"])
        reply_rate = max(rates["output"], rates["reasoning"])
        return self._total(add(multiply(prompt_rate, prompt), multiply(reply_rate, reply)))

    def _total(self, millionths: Decimal) -> Decimal:
        return add(multiply(millionths, _PER_MILLION), self.per_call)


def parse_prices(prices: object) -> dict[str, Price]:
    if not isinstance(prices, Mapping) or not all(isinstance(model, str) for model in prices):
        raise ConfigError(f'prices= maps models to prices, as in {{"my-model": {EXAMPLE}}}.')
    return {model: _parse_price(model, given) for model, given in prices.items()}


def _parse_price(model: str, given: object) -> Price:
    if not (isinstance(given, Mapping) and {"input", "output"} <= given.keys() <= _RATES.keys()):
        raise ConfigError(
            f"The price of {model!r} is not understood. Give it per million tokens, as in "
            f'prices={{"my-model": {EXAMPLE}}}. The only other keys are "cached_input", '
            '"cache_write" and "reasoning".'
        )
    rates = {kind: setting(rate, f"The {kind} price of {model!r}") for kind, rate in given.items()}
    return Price(_completed(rates))


def _completed(rates: Mapping[str, Decimal]) -> dict[str, Decimal]:
    return {
        kind: rates.get(kind, rates.get(stand_in or kind, ZERO))
        for kind, (_, stand_in) in _RATES.items()
    }


def published_price(model: str, prompt: int, *, or_shorter: bool) -> Price | None:
    """Today's price in US dollars for a prompt of that size, if genai-prices has one.

    `or_shorter` takes the dearest tier up to that size, since a few models get cheaper with length.
    """

    def tier(rate: Any) -> Decimal:
        reached = _tiers_reached(rate, prompt)
        return max(reached) if or_shorter else reached[-1]

    listed = _look_up(model)
    if listed is None:
        return None
    given = {kind: getattr(listed, field) for kind, (field, _) in _RATES.items()}
    rates = {kind: tier(rate) for kind, rate in given.items() if rate is not None}
    if not any(rates.values()):  # Billed in some other unit, or called free: neither is a price.
        return None
    return Price(_completed(rates), multiply(tier(listed.requests_kcount or ZERO), _PER_THOUSAND))


def _look_up(model: str) -> Any:
    try:
        from genai_prices import Usage, calc_price
    except ImportError:
        return None
    readings: list[tuple[str | None, str]] = [(None, model)]
    if prefixed := re.fullmatch(r"([^/:]+)[/:](.+)", model):
        readings.insert(0, (prefixed[1], prefixed[2]))
    for provider, name in readings:
        try:
            return calc_price(Usage(), name, provider_id=provider).model_price
        except LookupError:
            continue
    return None


def _tiers_reached(rate: Any, prompt: int) -> list[Decimal]:
    if isinstance(rate, Decimal):
        return [rate]
    return [rate.base, *(tier.price for tier in rate.tiers if prompt > tier.start)]
