"""`SpendCap` and `Retry` on every framework, with each provider's real client."""

from dataclasses import replace
from functools import partial

import pytest

from guardbus import Bus, ToolCall
from guardbus_guards import Retry, SpendCap, Tokens

from .agents import FRAMEWORKS, MODELS, connect
from .replies import Bill, Reply, overloaded, throttled
from .server import events

prices = pytest.importorskip("genai_prices")

pytestmark = [pytest.mark.anyio, pytest.mark.filterwarnings("ignore:Model .* is deprecated")]

every_provider = pytest.mark.parametrize("provider", MODELS)
streamed_or_not = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

THINKING = Bill(9000, 700, cache_read=4000, reasoning=300)
CACHING = Bill(9000, 700, cache_read=4000, cache_write=3000)

DROPS_AUDIO_COUNTS = {("openai_agents", "chat", True)} | {
    (framework, "gemini", stream)
    for framework in ("langchain", "openai_agents")
    for stream in (False, True)
}

# Where the framework drops the lifetime of a cache write, the request tells it.
AN_HOUR = {"type": "ephemeral", "ttl": "1h"}
INJECTED = {
    "cache_control_injection_points": [{"location": "message", "index": -1, "control": AN_HOUR}]
}
LONG_CACHE = {
    ("langchain", "anthropic"): {"model_kwargs": {"cache_control": AN_HOUR}},
    ("openai_agents", "anthropic"): INJECTED,
    ("openai_agents", "bedrock"): INJECTED,
}


@pytest.fixture(params=FRAMEWORKS)
def framework(request):
    return request.param


@pytest.fixture
def agent(framework, server):
    return lambda provider, *model, **options: connect(
        framework, provider, server.url, *model, **options
    )


class Books:
    """A bus that counts dollars and tokens."""

    def __init__(self, *guards, tokens=10**9):
        self.caps, self.records = (SpendCap(1000), SpendCap(tokens, Tokens())), []
        self.bus = Bus([*guards, *self.caps], store=":memory:", observers=[self.records.append])

    async def used(self):
        balances = [await cap.account(self.bus).balance() for cap in self.caps]
        assert not any(balance.holds for balance in balances)
        return tuple(balance.used for balance in balances)

    @property
    def estimated(self):
        return any(record.code == "usage_estimated" for record in self.records)


def due(bill, model, provider):
    usage = prices.Usage(
        input_tokens=bill.input,
        output_tokens=bill.output,
        cache_read_tokens=bill.cache_read,
        cache_write_tokens=bill.cache_write,
        cache_write_1h_tokens=bill.cache_write_1h,
        output_reasoning_tokens=bill.reasoning,
        input_audio_tokens=bill.input_audio,
        output_audio_tokens=bill.output_audio,
        cache_audio_read_tokens=0,
    )
    tier = bill.tier and {"service_tier": bill.tier}
    price = prices.calc_price(usage, model, provider_id=provider, price_context=tier)
    return price.total_price, bill.input + bill.output


def look_up(order: int) -> str:
    """Look an order up."""
    return "Shipped."


@every_provider
@streamed_or_not
async def test_the_ledger_equals_the_bill(agent, server, provider, stream):
    bill, books = CACHING if provider in ("anthropic", "bedrock") else THINKING, Books()
    server.answers = [Reply("", [ToolCall("look_up", {"order": 7})], bill), Reply(bill=bill)]
    async with agent(provider, tools=[look_up]) as ask:
        assert await ask(books.bus, "Hi", stream) == Reply().text
    assert await books.used() == tuple(2 * each for each in due(bill, *MODELS[provider]))
    assert not books.estimated


@streamed_or_not
@pytest.mark.parametrize(
    ("provider", "model", "bill"),
    [
        ("chat", "gpt-5", replace(THINKING, tier="flex")),
        ("responses", "gpt-5", replace(THINKING, tier="priority")),
        ("chat", "gpt-audio-mini", Bill(900, 10_000, input_audio=800, output_audio=10_000)),
        ("anthropic", MODELS["anthropic"][0], replace(CACHING, cache_write_1h=3000)),
        ("bedrock", MODELS["bedrock"][0], replace(CACHING, cache_write_1h=3000)),
        ("gemini", "gemini-2.0-flash", Bill(input_audio=800)),
    ],
    ids=["flex", "priority", "audio", "1h-anthropic", "1h-bedrock", "audio-gemini"],
)
async def test_special_rates_apply(
    agent, server, framework, provider, model, bill, stream, request
):
    if bill.input_audio and (framework, provider, stream) in DROPS_AUDIO_COUNTS:
        request.applymarker(pytest.mark.xfail(reason="The framework drops it.", strict=True))
    settings = {"service_tier": bill.tier} if bill.tier else {}
    if bill.cache_write_1h:
        settings = LONG_CACHE.get((framework, provider), {})
    server.answers, books = [Reply(bill=bill)], Books()
    async with agent(provider, model, **settings) as ask:
        await ask(books.bus, "Hi", stream)
    plain = Bill(bill.input, bill.output, bill.cache_read, bill.cache_write)
    price = partial(due, model=model, provider=MODELS[provider][1])
    assert await books.used() == price(bill) != price(plain)


@streamed_or_not
async def test_the_provider_in_a_gateways_id_sets_the_price(agent, server, stream):
    bill, books = Bill(10**6, 10**6), Books()
    server.answers = [Reply(bill=bill, model="openai/gpt-oss-120b")]
    async with agent("chat", "groq/openai/gpt-oss-120b") as ask:
        await ask(books.bus, "Hi", stream)
    assert await books.used() == due(bill, "openai/gpt-oss-120b", "groq")


async def test_running_totals_are_counted_once(agent, server):
    server.answers, books = [Reply(bill=THINKING, running_totals=True)], Books()
    async with agent("chat") as ask:
        await ask(books.bus, "Hi", stream=True)
    assert await books.used() == due(THINKING, *MODELS["chat"])


@every_provider
@streamed_or_not
async def test_without_usage_a_cap_is_passed_by_one_reply_at_most(
    agent, server, framework, provider, stream
):
    if (framework, provider) == ("langchain", "anthropic"):
        pytest.skip("ChatAnthropic always sets max_tokens, which the next test covers.")
    if (framework, provider) == ("openai_agents", "gemini"):
        pytest.skip("LiteLLM rejects such a reply, or counts its tokens by itself.")
    books = Books(tokens=2500)
    server.answers = [*[Reply("Hi.", bill=None)] * 2, Reply("word " * 3000, bill=None)]
    async with agent(provider) as ask:
        ask = partial(ask, books.bus, "Hi", stream)
        assert [await ask(), await ask()] == ["Hi.", "Hi."]
        assert 0 < (await books.used())[1] < 100
        assert len(await ask()) > 3000
        assert await ask() == "The spending limit has been reached."
    dollars, tokens = await books.used()
    assert (len(server.requests), books.estimated) == (3, True)
    assert 3000 < tokens < 4 * 3000
    assert dollars > due(Bill(0, 3000), *MODELS[provider])[0]


@every_provider
async def test_with_max_tokens_a_cap_is_not_passed_without_usage(agent, server, provider):
    server.answers, books = [Reply("word " * 1000, bill=None)], Books(tokens=2500)
    async with agent(provider, max_tokens=1000) as ask:
        for _ in range(3):
            await ask(books.bus, "Hi", stream=True)
    assert len(server.requests) == 2
    assert 2000 < (await books.used())[1] <= 2500


@every_provider
@pytest.mark.parametrize("refusal", [overloaded, throttled])
async def test_a_stream_that_is_turned_away_is_repeated_and_free(agent, server, provider, refusal):
    server.answers, books = [refusal, Reply()], Books(Retry(backoff=0))
    async with agent(provider) as ask:
        assert await ask(books.bus, "Hi", stream=True) == Reply().text
    assert len(server.requests) == 2
    assert await books.used() == due(Bill(), *MODELS[provider])


async def test_usage_is_asked_for_only_if_a_guard_counts_it(agent, server, framework):
    server.answers = [Reply()]
    async with agent("chat") as ask:
        await ask(Bus([Retry()]), "Hi", stream=True)
    asks_by_itself = framework in ("maf", "pydantic_ai")
    assert ("stream_options" in server.requests[0].body) == asks_by_itself


@pytest.mark.parametrize(
    ("framework", "refusal"),
    [("langchain", {"stream_usage": False}), ("openai_agents", {"include_usage": False})],
)
async def test_a_client_that_was_told_not_to_ask_for_usage_does_not(agent, server, refusal):
    server.answers, books = [Reply()], Books()
    async with agent("chat", **refusal) as ask:
        await ask(books.bus, "Hi", stream=True)
    assert books.estimated


@pytest.mark.parametrize("framework", ["langchain"])
async def test_a_model_that_streams_to_nobody_is_counted_once_too(agent, server):
    server.answers, books = [Reply(bill=THINKING, running_totals=True)], Books()
    async with agent("chat", streaming=True) as ask:
        await ask(books.bus, "Hi", stream=False)
    assert server.requests[0].body["stream"]
    assert await books.used() == due(THINKING, *MODELS["chat"])


OVERLOAD = {"code": "server_is_overloaded", "message": "Try later."}
FAILED = {
    "id": "1",
    "created_at": 1,
    "model": "gpt-5",
    "object": "response",
    "status": "failed",
    "output": [],
    "error": OVERLOAD,
}


@pytest.mark.parametrize(
    ("provider", "opening"),
    [
        ("chat", {"error": {"type": "overloaded_error", "message": "Overloaded"}}),
        ("responses", {"type": "error", "error": OVERLOAD}),
        ("responses", {"type": "response.failed", "response": FAILED}),
    ],
    ids=["gateway", "nested", "failed"],
)
async def test_overload_is_known_in_its_other_forms(
    agent, server, framework, provider, opening, request
):
    if (framework, opening.get("type")) == ("maf", "response.failed"):
        request.applymarker(pytest.mark.xfail(reason="It is an empty reply there.", strict=True))
    server.answers = [events(opening), Reply()]
    async with agent(provider) as ask:
        assert await ask(Bus([Retry(backoff=0)]), "Hi", stream=True) == Reply().text


@every_provider
async def test_an_overload_after_some_text_is_charged(agent, server, provider):
    server.answers = [Reply("word " * 3000, breaks=True)]
    books = Books(Retry(backoff=0))
    async with agent(provider, max_tokens=4000) as ask:
        with pytest.raises(Exception, match=r"(?i)overload|try later|unavailable"):
            await ask(books.bus, "Hi", stream=True)
    assert (len(server.requests), books.estimated) == (1, True)
    assert (await books.used())[1] > 3000
