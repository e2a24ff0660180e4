"""Meters whose real amount is known only after the model has replied."""

from collections.abc import Mapping
from importlib.util import find_spec

from guardbus import ConfigError, Deny, Flag, ModelCall, ModelResult, Settlement

from ._amounts import Number
from ._listings import find_listing
from ._meters import Estimate, Meter
from ._prices import EXAMPLE, Price, PublishedPrice, parse_prices
from ._usage import billed, estimated, prompt_bound, reply_range

_ESTIMATED = Flag("usage_estimated")


class Tokens(Meter):
    """A meter that counts input and output tokens, including cached and reasoning tokens.

    Set `max_tokens` on the request if the limit must never be exceeded.
    """

    name = "tokens"
    measures = (ModelCall,)

    def estimate(self, call: ModelCall, /) -> Estimate:
        """Give an upper bound for the tokens of a request's text and its reply.

        :param call: The model call.
        :return: A pair `(least, most)`. Both allow `max_tokens` for the reply if the request sets
            it. Otherwise `least` allows 1 token for the reply, and `most` allows 1,024.
        """
        prompt, (least, most) = prompt_bound(call), reply_range(call)
        return prompt + least, prompt + most

    def cost(self, result: ModelResult, /) -> Number | None:
        """Count the tokens that a call used.

        :param result: The model's result.
        :return: The provider's count, or an estimate if the provider reported none. `None` if the
            call failed and the hold is the best estimate.
        """
        if (counts := billed(result)) is not None:
            return counts.prompt + counts.reply
        tokens = estimated(result)
        return None if tokens is None else sum(tokens)


class ModelCost(Meter):
    """A meter that counts the cost of model calls.

    A model is looked up in `prices` first, and then in genai-prices, which the `prices` extra
    installs and which is in US dollars. A call to a model with no price is denied with the code
    `unknown_model`.

    :param prices: A mapping from a model's exact name to its prices per million tokens. `input` and
        `output` are required. The optional keys are `cached_input`, `cache_write`,
        `cache_write_1h`, `input_audio`, `output_audio` and `reasoning`.
    :raises ConfigError: If `prices` is invalid, or if there are no `prices` and genai-prices is not
        installed.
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
        """The names of the models in `prices`."""
        return tuple(self._prices)

    def estimate(self, call: ModelCall, /) -> Estimate:
        """Give an upper bound for the cost of a request's text and its reply.

        :param call: The model call.
        :return: The pair from `Tokens.estimate`, priced at the highest rates that could apply, or a
            `Deny` if the model has no price.
        """
        if (price := self._price(call)) is None:
            return _unpriced(call.model)
        prompt, (least, most), tier = prompt_bound(call), reply_range(call), call.service_tier
        return price.at_most(prompt, least, tier), price.at_most(prompt, most, tier)

    def cost(self, result: ModelResult, /) -> Number | None:
        """Price the tokens that a call used.

        :param result: The model's result.
        :return: The cost of the reported usage, or an estimate if the provider reported none.
            `None` if the hold is the best estimate.
        """
        counts = billed(result)
        if counts is not None and not (counts.prompt or counts.reply):
            return 0
        if (price := self._price(result.call, result.model)) is None:
            return None
        tier = (result.usage and result.usage.service_tier) or result.call.service_tier
        if counts is not None:
            return price.of(counts, tier)
        tokens = estimated(result)
        return None if tokens is None else price.at_most(*tokens, tier)

    def _price(self, call: ModelCall, answered: str | None = None) -> Price | None:
        for model in (answered, call.model):
            if model in self._prices:
                return self._prices[model]
        listing = find_listing(call, answered)
        return listing and PublishedPrice(listing)


def charge_for(meter: Meter, settlement: Settlement) -> tuple[Number | None, Flag | None]:
    """An attempt's cost, or None to charge its hold, and a flag if the cost is an estimate."""
    result, call = settlement.result, settlement.attempt.call
    if not (isinstance(meter, Tokens | ModelCost) and isinstance(call, ModelCall)):
        return None if result is None else meter.cost(result), None
    if settlement.streamed and not getattr(result, "usage", None):
        result = ModelResult(call, settlement.streamed, error=EOFError())
    if not isinstance(result, ModelResult):
        return None, _ESTIMATED
    return meter.cost(result), _ESTIMATED if billed(result) is None else None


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
