"""The framework's own connectors, on loopback servers."""

import asyncio
import threading
from dataclasses import replace
from decimal import Decimal

import pytest
from anthropic import AsyncAnthropic
from openai import AsyncOpenAI
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai import PromptExecutionSettings
from semantic_kernel.connectors.ai.anthropic import AnthropicChatCompletion
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.exceptions import ServiceResponseException
from semantic_kernel.functions import KernelArguments

from guardbus import Bus, ConfigError, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, allows, hooked
from guardbus_guards import PII, ModelCalls, ModelCost, Retry, SpendCap, Tokens
from guardbus_semantic_kernel import denial, guarded
from tests import openai_server
from tests.providers.replies import Bill, Reply
from tests.providers.server import serving, whole

from .support import Shop, capped, refund

pytestmark = pytest.mark.anyio


def agent_on(service, shop=None, **settings):
    plugins = list((shop or Shop()).kernel.plugins.values())
    arguments = KernelArguments(PromptExecutionSettings(**settings))
    return ChatCompletionAgent(
        service=service, name="clerk", instructions="Help.", plugins=plugins, arguments=arguments
    )


@pytest.fixture
async def openai():
    """A server that refuses what OpenAI would, and the connector for it."""
    with openai_server.OpenAIServer() as server:
        options = {"base_url": server.url, "api_key": openai_server.API_KEY, "max_retries": 0}
        async with AsyncOpenAI(**options) as client:
            yield server, OpenAIChatCompletion("loopback-model", async_client=client)
    assert server.rejections == []


@pytest.fixture(params=["openai", "anthropic"])
async def provider(request):
    with serving() as server:
        if request.param == "openai":
            client = AsyncOpenAI(base_url=f"{server.url}/v1", api_key="loopback")
            service = OpenAIChatCompletion("gpt-5", async_client=client)
        else:
            client = AsyncAnthropic(base_url=server.url, api_key="loopback")
            service = AnthropicChatCompletion("claude-opus-5", api_key="x", async_client=client)
        async with client:
            yield server, service, client


async def test_the_refund_story(run, openai):
    (server, service), shop = openai, Shop()
    last = openai_server.Reply(f"Write to {ADDRESS} now.", logprobs=True, citation=ADDRESS)
    server.play([refund(840), refund(420), refund(420), last, "Bye."])
    agent = guarded(agent_on(service, shop, logprobs=True), capped(PII()))
    item, text = await run(agent, f"I am {ADDRESS}")
    assert (text, shop.paid) == ("Write to [EMAIL] now.", [420])
    await run(agent, "Thanks.", thread=item.thread)
    assert not holds([item, server.requests], ADDRESS, ".holt")


async def test_text_that_only_the_providers_response_holds_is_not_passed_on(run, openai):
    server, service = openai
    server.play([openai_server.Reply("Hello.", citation=ADDRESS)] * 2)
    assert holds(await agent_on(service).get_response("Hi."), ADDRESS)
    assert not holds(await run(guarded(agent_on(service), Bus([PII()])), "Hi."), ADDRESS)


async def test_a_chain_that_allows_everything_sends_the_same_bytes(run, openai):
    (server, service), bodies = openai, []
    reads = lambda event, run: allows(event.texts())  # noqa: E731
    guard = hooked(**dict.fromkeys(["on_input", "on_memory", "after_model", "after_tool"], reads))
    for agent in (agent_on(service), guarded(agent_on(service), Bus([guard]))):
        calls = [refund(5), refund("many"), ToolCall("shop-missing")]
        server.play([openai_server.Reply("Paying.", calls), "Done.", "Bye."])
        first, _ = await run(agent, "Hello.")
        await run(agent, "Thanks.", thread=first.thread)
        bodies.append([request.body for request in server.requests])
    assert bodies[0] == bodies[1]


async def test_the_provider_takes_the_history_of_a_stopped_run(run, openai):
    server, service = openai
    server.play([refund(5), "Hello again."])
    once = hooked(before_model=lambda call, run: NO if call.iteration else None)
    agent = guarded(agent_on(service), Bus([once]))
    stopped, _ = await run(agent, "Pay.")
    assert denial(stopped) == NO
    assert (await run(agent, "Hello.", thread=stopped.thread))[1] == "Hello again."
    assert not holds(server.requests, ADDRESS)


async def test_leaving_a_stream_hangs_up(openai):
    server, service = openai
    server.play([openai_server.Reply("Hello there, friend. " * 20, hold=threading.Event())])
    stream = guarded(agent_on(service), Bus([PII()])).invoke_stream("Hi.")
    await anext(stream)
    await stream.aclose()
    assert await asyncio.to_thread(server.hung_up.wait, 20)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"extra_body": {"web_search_options": {}}}, "hosted_tools"),
        ({"extra_body": {"data_sources": [{"type": "azure_search"}]}}, "hosted_tools"),
        ({"number_of_responses": 2}, "number_of_responses"),
    ],
)
async def test_what_the_guards_cannot_reach_is_refused(run, openai, settings, cause):
    server, service = openai
    with pytest.raises(ConfigError, match=cause):
        await run(guarded(agent_on(service, **settings), capped()), "Hi.")
    assert server.requests == []


@pytest.mark.parametrize("running_totals", [False, True])
async def test_the_ledger_equals_the_bill(run, provider, running_totals):
    (server, service, _), shop = provider, Shop()
    billed = {"bill": Bill(1000, 20, cache_read=400), "running_totals": running_totals}
    server.answers = [Reply(calls=[refund(840)], **billed), Reply(**billed)]
    tokens, cost = (
        SpendCap(10**6, Tokens()).using(name="tokens"),
        SpendCap(9, ModelCost()).using(name="cost"),
    )
    bus = capped(tokens, cost, store=":memory:")
    await run(guarded(agent_on(service, shop), bus), "Pay.")
    # Dollars for a million tokens that are new, read from the cache, and written.
    rates = {"gpt-5": ("1.25", "0.125", "10"), "claude-opus-5": ("5", "0.5", "25")}
    new, cached, written = map(Decimal, rates[service.ai_model_id])
    dollars = 2 * (600 * new + 400 * cached + 20 * written) / 10**6
    used = [(await cap.account(bus).balance()).used for cap in (tokens, cost)]
    assert (used, shop.paid) == ([2040, dollars], [])


async def test_each_retry_counts_against_a_cap(run, provider):
    server, service, client = provider
    server.answers, client.max_retries = [whole(503, {})], 0
    bus = Bus([Retry(attempts=5, backoff=0), SpendCap(2, ModelCalls(), per="run")])
    last, _ = await run(guarded(agent_on(service), bus), "Hi.")
    assert (denial(last).code, len(server.requests)) == ("spend_cap", 2)


async def test_the_providers_error_reaches_the_caller_as_before(run, provider):
    server, service, client = provider
    server.answers, client.max_retries = [whole(503, {})], 0
    with pytest.raises(ServiceResponseException):
        await run(guarded(agent_on(service), Bus([PII()])), "Hi.")


@pytest.mark.parametrize("settings", [{}, {"system": "Be kind."}], ids=["plain", "system"])
async def test_a_guard_can_change_the_request(run, provider, settings):
    def cheaper(call, run):
        return Rewrite(replace(call, model="small", max_tokens=50, instructions="Hurry.", tools=[]))

    server, service, _ = provider
    server.answers = [Reply("Hello.")]
    agent = guarded(agent_on(service, **settings), Bus([hooked(before_model=cheaper)]))
    assert (await run(agent, "Hi."))[1] == "Hello."
    body = server.requests[0].body
    limit = body.get("max_completion_tokens", body.get("max_tokens"))
    instructions = body.get("system", body["messages"][0]["content"])
    assert (body["model"], limit, instructions, body.get("tools")) == ("small", 50, "Hurry.", None)
