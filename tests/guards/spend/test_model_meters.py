import sys
from datetime import UTC, datetime
from decimal import Decimal

import httpx2
import pytest

from guardbus import (
    Bus,
    Deny,
    Message,
    ModelCall,
    ModelResult,
    Tool,
    ToolCall,
    ToolReply,
    Usage,
    guard,
)
from guardbus_guards import ModelCalls, ModelCost, SpendCap, Tokens

from .desk import Desk, Flaky

pytestmark = pytest.mark.anyio

ACME = ModelCost(prices={"acme-large": {"input": 2, "cached_input": "0.50", "output": 8}})


@pytest.mark.parametrize(
    "usage",
    [
        Usage(10_000, 500, cache_read_tokens=8000),
        Usage(10_000, 500, cache_read_tokens=8000, total_tokens=10_500),
        Usage(2000, 500, cache_read_tokens=8000),
        Usage(2000, 500, cache_read_tokens=8000, total_tokens=10_500),
        Usage(2000, 500, cache_read_tokens=8000, total_tokens=2500),
        Usage(10_000, 500, cache_read_tokens=8000, reasoning_tokens=200),
        Usage(10_000, 300, cache_read_tokens=8000, reasoning_tokens=200, total_tokens=10_500),
        Usage(10_000, 100, cache_read_tokens=8000, reasoning_tokens=400),
    ],
)
async def test_cached_and_reasoning_tokens_are_charged_once_however_they_are_reported(usage):
    tokens = SpendCap(10**6, Tokens())
    desk = Desk(SpendCap(5, ACME), tokens)
    await desk.ask(usage)
    assert await desk.spent() == Decimal("0.012")
    assert (await tokens.account(desk.bus).balance()).used == 10_500


async def test_the_total_tells_when_a_small_cached_part_is_counted_beside_the_input():
    desk = Desk(SpendCap(5, ACME))
    await desk.ask(Usage(8000, 500, cache_read_tokens=2000, total_tokens=10_500))
    assert await desk.spent() == Decimal("0.021")


async def test_each_kind_of_token_has_its_own_price_and_the_hold_assumes_the_dearest():
    price = {"input": 1, "output": 10, "cached_input": 0, "cache_write": 100, "reasoning": 1000}
    meter = ModelCost(prices={"acme-large": price})
    desk = Desk(SpendCap(5, meter))
    await desk.ask(Usage(12, 6, cache_read_tokens=8, cache_write_tokens=3, reasoning_tokens=4))
    assert await desk.spent() == Decimal("0.004321")
    assert meter.estimate(ModelCall(model="acme-large", max_tokens=5))[1] == Decimal("0.0058")


@pytest.mark.parametrize("model", ["acme-large-next", "acme/large", "whisper-1", None])
async def test_a_model_with_no_price_is_refused_with_the_fix(model):
    desk = Desk(SpendCap(5, ACME))
    assert await desk.ask(model=model) == "unknown_model"
    assert (f'prices={{"{model}":' if model else "Set the model") in desk.denied.message
    assert desk.ran == []


async def test_the_users_prices_work_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "genai_prices", None)
    desk = Desk(SpendCap(5, ModelCost(prices={"acme-large": {"input": 0, "output": 0}})))
    assert [await desk.ask(), await desk.ask(model="gpt-4o")] == ["ran", "unknown_model"]


async def test_the_users_price_beats_the_published_one_for_the_snapshot_that_answered():
    desk = Desk(SpendCap(5, ModelCost(prices={"gpt-4o": {"input": 1, "output": 1}})))
    await desk.ask(Usage(600, 400), model="gpt-4o", served_by="gpt-4o-2024-08-06")
    assert await desk.spent() == Decimal("0.001")


@pytest.mark.parametrize("prefix", ["", "openai/", "openai:"])
async def test_one_token_of_a_published_model_is_charged_exactly(prefix):
    pytest.importorskip("genai_prices")
    desk = Desk(SpendCap(5))
    await desk.ask(Usage(1, 0), model=prefix + "gpt-4o-mini", served_by="my-deployment")
    assert await desk.spent() == Decimal("0.00000015")


@pytest.mark.parametrize("prompt", [10_000, 900_000])
def test_published_prices_agree_with_genai_prices_for_every_model_it_prices(prompt):
    prices = pytest.importorskip("genai_prices")
    counts = {"input_tokens": prompt, "output_tokens": 500}
    counts |= {"cache_read_tokens": 4000, "cache_write_tokens": 1000}
    ours, theirs = (
        Usage(**counts, reasoning_tokens=200),
        prices.Usage(**counts, output_reasoning_tokens=200),
    )
    meter, compared = ModelCost(), 0
    for provider in prices.data_snapshot.get_snapshot().providers:
        for model in provider.models[::3]:
            cost = meter.cost(ModelResult(ModelCall(model=f"{provider.id}/{model.id}"), usage=ours))
            if cost is not None and model.is_match(model.id):
                expected = prices.calc_price(theirs, model.id, provider_id=provider.id).total_price
                assert abs(cost - expected) < Decimal("1e-20") < cost, model.id
                compared += 1
    assert compared > 500


def test_the_hold_covers_a_prompt_in_any_tier_under_its_bound():
    prices = pytest.importorskip("genai_prices")
    meter, compared = ModelCost(), 0
    for provider in prices.data_snapshot.get_snapshot().providers:
        for model in provider.models:
            rate = model.get_prices(datetime.now(UTC)).input_mtok
            for tier in getattr(rate, "tiers", ()) if model.is_match(model.id) else ():
                name, text = f"{provider.id}/{model.id}", "x" * tier.start
                call = ModelCall(model=name, instructions=text, max_tokens=1)
                cost = meter.cost(ModelResult(call, usage=Usage(tier.start, 1)))
                assert cost <= meter.estimate(call)[1], name
                compared += 1
    assert compared > 50


@pytest.mark.parametrize("usage", [None, Usage(), Usage(-5, 5)])
async def test_a_reply_without_usage_is_charged_an_estimate_and_flagged(usage):
    records = []
    desk = Desk(SpendCap(5, ACME), observers=[records.append])
    await desk.ask(usage, max_tokens=1000)
    assert await desk.spent() == Decimal(18 * 2 + 14 * 8) / 10**6
    await desk.ask(Usage(1, 1))
    flags = [(record.hook, record.code) for record in records if record.verdict == "flag"]
    assert flags == [("settle", "usage_estimated")]


async def test_the_flag_comes_from_a_store_that_has_to_be_awaited_too():
    records = []
    await Desk(SpendCap(5, ACME), store=Flaky(), observers=[records.append]).ask()
    assert "usage_estimated" in [record.code for record in records]


@pytest.mark.parametrize(
    "place",
    [
        lambda text: {"call": ModelCall([Message("user", text)])},
        lambda text: {"text": text},
        lambda text: {"reasoning": [text]},
        lambda text: {"tool_calls": [ToolCall("t", {"a": text})]},
    ],
)
@pytest.mark.parametrize(("piece", "least", "most"), [(" word", 1, 3), ("7", 1, 1), ("語", 3, 3)])
def test_the_estimate_grows_with_the_request_and_the_reply(place, piece, least, most):
    result = ModelResult(**{"call": ModelCall(), **place(piece * 6000)})
    assert 6000 * least <= Tokens().cost(result) <= 6000 * most + 50


@pytest.mark.parametrize(("text", "reason"), [("word " * 900, "stop"), ("", "length")])
def test_the_estimate_of_a_reply_that_fills_max_tokens_is_that_many(text, reason):
    result = ModelResult(ModelCall(max_tokens=500), text, finish_reason=reason)
    assert Tokens().cost(result) == 8 + 500


def test_the_estimate_allows_for_attachments():
    call = ModelCall([Message("user", media=["image/png"] * 2)])
    assert 4000 < Tokens().cost(ModelResult(call)) < 4050


async def test_a_request_with_max_tokens_is_refused_unless_its_worst_case_fits():
    desk = Desk(SpendCap(1000, Tokens()))
    assert await desk.ask(Usage(5, 5), max_tokens=983) == "spend_cap"
    assert desk.denied.message == "This request could cost more than is left of the spending limit."
    assert await desk.ask(Usage(5, 5), max_tokens=982) == "ran"
    assert await desk.spent() == 10


async def test_a_request_without_max_tokens_overshoots_by_less_than_its_own_reply():
    desk = Desk(SpendCap(1000, Tokens()))
    assert [await desk.ask(Usage(10, 590)) for _ in range(3)] == ["ran", "ran", "spend_cap"]
    assert desk.denied.message == "The spending limit has been reached."
    balance = await desk.account().balance()
    assert (balance.used, balance.remaining) == (1200, 0)


async def test_an_unbounded_request_near_the_limit_holds_all_that_is_left():
    async def reply():
        inner.append(await desk.ask())
        inner.append((await desk.account().balance()).held)
        return "Hello."

    inner, desk = [], Desk(SpendCap(500, Tokens()))
    await desk.call(ModelCall(), body=reply)
    assert inner == ["spend_cap", 500]


@pytest.mark.parametrize(
    "place",
    [
        lambda text: {"instructions": text},
        lambda text: {"tools": [Tool("t", text)]},
        lambda text: {"tools": [Tool("t", "", {"properties": {text: {}}})]},
        lambda text: {"messages": [Message("user", ["a", text])]},
        lambda text: {"messages": [Message("assistant", reasoning=[text])]},
        lambda text: {
            "messages": [Message("assistant", tool_calls=[ToolCall("t", {"a": [text]})])]
        },
        lambda text: {"messages": [Message("tool", tool_replies=[ToolReply("1", text)])]},
    ],
)
def test_the_bound_has_a_token_for_every_byte_that_is_sent(place):
    least, _ = Tokens().estimate(ModelCall(**place("🙂\ud800" * 1000)))
    assert 7000 < least < 7100


def http_error(status):
    request = httpx2.Request("POST", "http://127.0.0.1/")
    return httpx2.HTTPStatusError("", request=request, response=httpx2.Response(status))


def wrapped(cause):
    error = RuntimeError("The service failed.")
    error.__cause__ = cause
    return error


@pytest.mark.parametrize(
    ("error", "charged"),
    [
        (http_error(429), 0),
        (wrapped(http_error(400)), 0),
        (wrapped(http_error(503)), 0),
        (wrapped(httpx2.ConnectError("")), 0),
        (ConnectionRefusedError(), 0),
        (wrapped(http_error(504)), 118),
        (wrapped(httpx2.ReadTimeout("")), 118),
        (ConnectionResetError(), 118),
        (RuntimeError(), 118),
        (ValueError({"type": "overloaded_error"}), 0),
        (ValueError({"type": "server_error"}), 118),
    ],
)
async def test_a_failed_call_is_free_only_if_the_provider_refused_it(error, charged):
    calls = SpendCap(9, ModelCalls())
    desk = Desk(SpendCap(1000, Tokens()), calls)
    await desk.ask(error=error, max_tokens=100)
    assert await desk.spent() == charged
    assert (await calls.account(desk.bus).balance()).used == 1


async def test_a_reply_that_a_guard_then_blocks_is_charged():
    @guard
    def block(result: ModelResult, run):
        return Deny("blocked")

    desk = Desk(block, SpendCap(5000, Tokens()))
    assert await desk.ask(Usage(10, 20)) == "blocked"
    assert await desk.spent() == 30


async def test_the_opening_count_of_a_stream_that_ends_early_is_not_believed():
    async def cut_short(call):
        return ModelResult(call, "word " * 2000, usage=Usage(10, 1))

    records = []
    bus = Bus([SpendCap(100_000, meter=Tokens(), per="run")], observers=[records.append])
    async with bus.run() as run:
        await run.call(ModelCall(), cut_short)
    [hop] = next(record.hops for record in records if record.hook == "settle")
    assert (hop.code, int(hop.details["charged"]) > 2000) == ("usage_estimated", True)
