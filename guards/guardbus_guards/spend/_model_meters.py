"""Meters whose true figure is known only when the model has answered."""

from collections.abc import Mapping
from importlib.util import find_spec

from guardbus import ConfigError, Deny, ModelCall, ModelResult

from ._amounts import Number
from ._meters import Estimate, Meter
from ._prices import EXAMPLE, Price, parse_prices, published_price
from ._usage import billed, prompt_bound

_ASSUMED_REPLY = 1024


def _reply_range(call: ModelCall) -> tuple[int, int]:
    """The tokens that the reply must have room for, and the tokens to hold for it."""
    if isinstance(call.max_tokens, int) and call.max_tokens > 0:
        return call.max_tokens, call.max_tokens
    return 1, _ASSUMED_REPLY


class Tokens(Meter):
    """Input and output tokens, including cached and reasoning ones."""

    name = "tokens"
    measures = (ModelCall,)

    def estimate(self, call: ModelCall, /) -> Estimate:
        prompt, (least, most) = prompt_bound(call), _reply_range(call)
        return prompt + least, prompt + most

    def cost(self, result: ModelResult, /) -> Number | None:
        counts = billed(result)
        return None if counts is None else counts.total


class ModelCost(Meter):
    """What model calls cost. A model with no known price is refused.

    `prices` maps a model's exact name to its prices per million tokens: `input` and `output`, and
    optionally `cached_input`, `cache_write` and `reasoning`. Other models are looked up in
    genai-prices (the `prices` extra), in US dollars.
    """

    name = "model_cost"
    measures = (ModelCall,)

    def __init__(self, prices: Mapping[str, Mapping[str, Number]] | None = None) -> None:
        self._prices = {} if prices is None else parse_prices(prices)
        if not self._prices and find_spec("genai_prices") is None:
            raise ConfigError(
                "ModelCost has no prices. Install guardbus with its `prices` extra, or pass "
                f'your own per million tokens: ModelCost(prices={{"my-model": {EXAMPLE}}}).'
            )

    @property
    def models(self) -> tuple[str, ...]:
        """Those that `prices` names."""
        return tuple(self._prices)

    def estimate(self, call: ModelCall, /) -> Estimate:
        prompt, (least, most) = prompt_bound(call), _reply_range(call)
        if (price := self._price(prompt, call.model, or_shorter=True)) is None:
            return _unpriced(call.model)
        return price.at_most(prompt, least), price.at_most(prompt, most)

    def cost(self, result: ModelResult, /) -> Number | None:
        if (counts := billed(result)) is None:
            return None
        if not counts.total:
            return 0
        price = self._price(counts.prompt, result.model, result.call.model)
        return None if price is None else price.of(counts)

    def _price(self, prompt: int, *names: str | None, or_shorter: bool = False) -> Price | None:
        models = [name for name in names if name]
        for model in models:
            if model in self._prices:
                return self._prices[model]
        published = (published_price(model, prompt, or_shorter=or_shorter) for model in models)
        return next(filter(None, published), None)


def _unpriced(model: str | None) -> Deny:
    if not model:
        return Deny(
            "unknown_model",
            "The request names no model, so it has no price. Set the model on the chat client.",
        )
    return Deny(
        "unknown_model",
        f"The model {model!r} has no known price. Add it, per million tokens, as in "
        f'ModelCost(prices={{"{model}": {EXAMPLE}}}).',
    )
