"""The framework's real OpenAI models, on a loopback server."""

import asyncio
import threading
from dataclasses import replace

import pydantic_ai as ai
import pytest
from openai import AsyncOpenAI
from pydantic_ai.capabilities import BatchModelRequests, NativeTool
from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from guardbus import Bus, ConfigError, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, SECRET, Tools, allows, blocks_secret, hooked
from guardbus_guards import PII, SpendCap, Tokens, ToolAmount
from guardbus_pydantic_ai import capability
from tests.openai_server import API_KEY, INPUT_TOKENS, OUTPUT_TOKENS, OpenAIServer, Reply, sealed

pytestmark = pytest.mark.anyio

MODEL = "loopback-model"  # a real name would warn once it is retired


@pytest.fixture
def server():
    with OpenAIServer() as server:
        yield server
    assert server.rejections == []


@pytest.fixture
async def provider(server):
    async with AsyncOpenAI(base_url=server.url, api_key=API_KEY, max_retries=0) as client:
        yield OpenAIProvider(openai_client=client)


@pytest.fixture(params=[OpenAIChatModel, OpenAIResponsesModel], ids=["chat", "responses"])
def model(request, provider):
    return request.param(MODEL, provider=provider)


def agent_on(model, *guards, others=(), **more):
    bus = Bus(guards, store=":memory:")
    return ai.Agent(model, capabilities=[capability(bus), *others], **more)


async def test_the_refund_scenario(run, server, model):
    tools, cap = Tools(), SpendCap(500, ToolAmount("refund", "amount"))
    calls = [ToolCall("refund", {"amount": 840}), ToolCall("lookup", {"query": "q"})]
    thought = f"It is for {ADDRESS}"
    last = Reply(f"Write to {ADDRESS} now.", reasoning=thought, citation=ADDRESS, logprobs=True)
    server.play([Reply(calls=calls), last, "Bye."])
    agent = agent_on(model, PII(), cap, tools=tools.all, model_settings={"openai_logprobs": True})
    result = await run(agent, f"I am {ADDRESS}")
    assert (result.output, tools.ran) == ("Write to [EMAIL] now.", [("lookup", "q")])
    await run(agent, "Thanks.", message_history=result.messages)
    assert not holds([result, server.requests], ADDRESS, sealed(thought), ".holt")


async def test_a_chain_that_allows_everything_sends_the_same_bytes(run, server, model):
    reads = lambda event, run: allows(event.texts())  # noqa: E731
    guard = hooked(**dict.fromkeys(["on_input", "on_memory", "after_model", "after_tool"], reads))
    bodies, tools = [], Tools().all
    for agent in (ai.Agent(model, tools=tools), agent_on(model, guard, tools=tools)):
        call = Reply(calls=[ToolCall("lookup", {"query": "é"})], reasoning="Look first.")
        server.play([call, "Found.", "Bye."])
        first = await run(agent, "Hello.", instructions="Help.", conversation_id="c-1")
        await run(agent, "Thanks.", message_history=first.messages)
        bodies.append([request.body for request in server.requests])
    assert bodies[0] == bodies[1]


async def test_the_provider_takes_the_history_of_a_stopped_run(run, server, model):
    server.play([ToolCall("dossier"), "Hello again."])
    agent = agent_on(model, hooked(before_model=blocks_secret), tools=Tools().all)
    stopped = await run(agent, "Read it.")
    assert stopped.denial == NO
    assert (await run(agent, "Hello.", message_history=stopped.messages)).output == "Hello again."
    assert not holds(server.requests, SECRET)


async def test_usage_is_charged_and_a_guard_can_change_the_request(run, server, model):
    server.play(["Hello."])
    cheaper = hooked(
        before_model=lambda call, run: Rewrite(replace(call, model="small-model", max_tokens=50))
    )
    bus = Bus([cheaper, cap := SpendCap(10_000, Tokens())], store=":memory:")
    await run(ai.Agent(model, capabilities=[capability(bus)]), "Hi.")
    body = server.requests[0].body
    limit = body.get("max_completion_tokens", body.get("max_output_tokens"))
    assert (body["model"], limit) == ("small-model", 50)
    assert (await cap.account(bus).balance()).used == INPUT_TOKENS + OUTPUT_TOKENS


async def test_leaving_a_stream_hangs_up(server, model):
    server.play([Reply("Hello there, friend. " * 20, hold=threading.Event())])
    async with agent_on(model, PII()).run_stream("Hi.") as result:
        async for _ in result.stream_text(debounce_by=None):
            await result.cancel()
    assert await asyncio.to_thread(server.hung_up.wait, 20)


@pytest.mark.parametrize(
    ("wiring", "cause"),
    [
        (lambda: {"model_settings": {"openai_previous_response_id": "auto"}}, "service_history"),
        (lambda: {"others": [NativeTool(ai.WebSearchTool())]}, "hosted_tools"),
        (lambda: {"others": [BatchModelRequests()]}, "BatchModelRequests"),
    ],
)
async def test_what_the_guards_cannot_reach_is_refused(server, provider, wiring, cause):
    agent = agent_on(OpenAIResponsesModel(MODEL, provider=provider), PII(), **wiring())
    with pytest.raises(ConfigError, match=cause):
        await agent.run("Hello.")
    assert server.requests == []
