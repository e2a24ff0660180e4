"""Which price applies to a model call, and every rate in it."""

from dataclasses import replace
from datetime import UTC, datetime
from decimal import Decimal

import pytest

from guardbus import ModelCall, ModelResult, Usage
from guardbus_guards import ModelCost

prices = pytest.importorskip("genai_prices")

USAGE = Usage(100_000, 100_000)
SONNET = "anthropic.claude-sonnet-4-5-20250929-v1:0"
OSS = "openai/gpt-oss-120b"
FIREWORKS = "accounts/fireworks/models/gpt-oss-120b"


def cost(model, usage=USAGE, answered=None, meter=None, **request):
    call = ModelCall(model=model, **request)
    return (meter or ModelCost()).cost(ModelResult(call, usage=usage, model=answered))


def bill(provider, model, tier=None, **counts):
    usage = prices.Usage(**{"input_tokens": 100_000, "output_tokens": 100_000, **counts})
    return prices.calc_price(usage, model, provider_id=provider, price_context=tier).total_price


@pytest.mark.parametrize(
    ("written", "answered", "provider", "model"),
    [
        (f"groq/{OSS}", OSS, "groq", OSS),
        (f"groq/{OSS}", "gpt-oss-120b", "groq", OSS),
        (f"litellm_proxy/groq/{OSS}", None, "groq", OSS),
        (f"gateway/groq:{OSS}", None, "groq", OSS),
        (f"together_ai/{OSS}", OSS, "together", OSS),
        (f"huggingface/groq/{OSS}", None, "huggingface_groq", OSS),
        (f"fireworks_ai/{FIREWORKS}", None, "fireworks", FIREWORKS),
        ("llama-3.3-70b-versatile", None, "groq", "llama-3.3-70b-versatile"),
        (f"us.{SONNET}", None, "aws", f"us.{SONNET}"),
        (f"us.{SONNET}", "claude-sonnet-4-5-20250929", "aws", f"us.{SONNET}"),
        (f"global.{SONNET}", "claude-sonnet-4-5-20250929", "aws", f"global.{SONNET}"),
        (f"bedrock/converse/eu.{SONNET}", None, "aws", f"eu.{SONNET}"),
        (f"bedrock_converse:global.{SONNET}", None, "aws", f"global.{SONNET}"),
        (f"arn:aws:bedrock:us-east-1:1:inference-profile/us.{SONNET}", None, "aws", f"us.{SONNET}"),
        ("us.amazon.nova-pro-v1:0", None, "aws", "amazon.nova-pro-v1:0"),
        ("models/gemini-2.5-pro", None, "google", "gemini-2.5-pro"),
        ("publishers/google/models/gemini-2.5-pro", None, "google", "gemini-2.5-pro"),
        ("vertex_ai/claude-sonnet-4@20250514", None, "google", "claude-sonnet-4@20250514"),
        ("azure_openai:gpt-4o", None, "azure", "gpt-4o"),
        ("azure/eu/gpt-4o", "gpt-4o-mini-2024-07-18", "azure", "gpt-4o-mini"),
        ("openrouter/openai/gpt-4o:nitro", None, "openrouter", "openai/gpt-4o"),
        ("gpt-4o", "claude-sonnet-4-5", "anthropic", "claude-sonnet-4-5"),
    ],
)
def test_an_id_works_as_its_provider_or_gateway_writes_it(written, answered, provider, model):
    assert cost(written, answered=answered) == bill(provider, model)
    assert isinstance(ModelCost().estimate(ModelCall(model=written)), tuple)


@pytest.mark.parametrize(
    "where",
    [{"provider": "groq"}, {"provider": "openai", "base_url": "https://api.groq.com/openai/v1"}],
)
def test_the_client_tells_who_serves_a_model(where):
    assert cost(OSS, answered=OSS, **where) == bill("groq", OSS) != cost(OSS)


def test_a_host_behind_an_openai_client_with_a_hidden_url_is_not_taken_for_openai():
    assert cost(OSS, answered=OSS, provider="openai") >= bill("groq", OSS)


def test_a_model_that_nobody_is_known_to_serve_takes_its_dearest_price():
    model = "meta-llama/llama-3.3-70b-instruct"
    providers = prices.data_snapshot.get_snapshot().providers
    bills = [bill(each.id, model) for each in providers if each.find_model(model)]
    assert cost(model) == max(bills) > min(bills)


@pytest.mark.parametrize("model", ["ollama/gpt-oss-120b", "my-gpt-4o", "groq/", "/", "arn:aws"])
def test_a_name_that_only_resembles_a_priced_one_is_refused(model):
    assert ModelCost().estimate(ModelCall(model=model)).code == "unknown_model"


def test_every_rate_for_a_part_of_the_tokens_is_used():
    parts = {"cache_write_1h_tokens": 700, "web_searches": 3, "output_citation_tokens": 50}
    for medium in ("audio", "image", "video"):
        parts |= {f"input_{medium}_tokens": 900, f"output_{medium}_tokens": 800}
        parts[f"cache_{medium}_read_tokens"] = 100
    cached = {"cache_read_tokens": 4000, "cache_write_tokens": 1000}
    plain = replace(USAGE, **cached)
    differing = 0
    for provider in prices.data_snapshot.get_snapshot().providers:
        for model in provider.models:
            rates = vars(model.get_prices(datetime.now(UTC)))
            name = f"{provider.id}/{model.id}"
            if len(rates) > 3 and model.is_match(model.id) and cost(name, plain):
                ours = cost(name, replace(plain, details=parts))
                assert ours == bill(provider.id, model.id, **cached, **parts), name
                differing += ours != cost(name, plain)
    assert differing > 50


def test_audio_is_priced_as_audio_and_held_for():
    spoken = Usage(0, 10_000, details={"output_audio_tokens": 10_000})
    held, _ = ModelCost().estimate(ModelCall(model="gpt-audio-mini", max_tokens=10_000))
    assert held > cost("gpt-audio-mini", spoken) == Decimal("0.20")


def test_details_that_do_not_add_up_are_charged_at_the_dearest_rates():
    assert cost("gpt-audio-mini", Usage(0, 10, details={"output_audio_tokens": 99})) == Decimal(
        "0.0002"
    )


def test_the_tier_that_served_decides_and_else_the_one_that_was_asked_for():
    flex, priority = (bill("openai", "gpt-5", {"service_tier": t}) for t in ("flex", "priority"))
    assert cost("gpt-5", replace(USAGE, service_tier="flex")) == flex < cost("gpt-5")
    assert cost("gpt-5", service_tier="priority") == priority > cost("gpt-5")
    downgraded = replace(USAGE, service_tier="default")
    assert cost("gpt-5", downgraded, service_tier="priority") == cost("gpt-5")


def test_the_hold_covers_the_tier_that_was_asked_for_and_the_standard_one():
    calls = (ModelCall(model="gpt-5", service_tier=tier) for tier in ("flex", None, "priority"))
    flex, standard, priority = (ModelCost().estimate(call)[1] for call in calls)
    assert flex == standard == priority / 2


def test_the_users_prices_can_have_rates_for_audio_and_long_caches():
    rates = {"input": 1, "output": 10, "input_audio": 100, "output_audio": 1000}
    meter = ModelCost({"mine": {**rates, "cache_write": 10**4, "cache_write_1h": 10**5}})
    parts = {"input_audio_tokens": 3, "output_audio_tokens": 4, "cache_write_1h_tokens": 6}
    usage = Usage(15, 6, cache_write_tokens=11, details=parts)
    assert cost("mine", usage, meter=meter) == Decimal("0.654321")
