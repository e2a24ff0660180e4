"""A provider's errors as each framework hands them on, from the real OpenAI client."""

from functools import partial

import pytest
from openai import AsyncOpenAI

from guardbus import Bus
from guardbus_guards import Retry, SpendCap, Tokens

from .server import events, whole

pytestmark = pytest.mark.anyio


async def maf(bus, client, responses):
    from agent_framework import Agent
    from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient

    from guardbus_maf import middleware

    kind = OpenAIChatClient if responses else OpenAIChatCompletionClient
    model = kind(model="m", async_client=client)
    agent = Agent(client=model, middleware=[middleware(bus)], default_options={"store": False})
    return "".join([update.text async for update in agent.run("Hi", stream=True)])


async def langchain(bus, client, responses):
    from langchain.agents import create_agent
    from langchain_openai import ChatOpenAI

    from guardbus_langchain import middleware

    model = ChatOpenAI(
        model="m",
        api_key="none",
        base_url=str(client.base_url),
        root_async_client=client,
        async_client=client.chat.completions,
        use_responses_api=responses,
    )
    agent = create_agent(model, middleware=[middleware(bus)])
    stream = agent.astream({"messages": ["Hi"]}, stream_mode="messages")
    return "".join([message.text async for message, _ in stream])


async def agents_sdk(bus, client, responses):
    from agents import Agent, OpenAIChatCompletionsModel, OpenAIResponsesModel

    from guardbus_openai_agents import GuardedRunner

    model = (OpenAIResponsesModel if responses else OpenAIChatCompletionsModel)("m", client)
    result = GuardedRunner(bus).run_streamed(Agent("a", model=model), "Hi")
    async for _ in result.stream_events():
        pass
    return result.final_output


async def pydantic_ai(bus, client, responses):
    from pydantic_ai import Agent
    from pydantic_ai.models.openai import OpenAIChatModel, OpenAIResponsesModel
    from pydantic_ai.providers.openai import OpenAIProvider

    from guardbus_pydantic_ai import capability

    kind = OpenAIResponsesModel if responses else OpenAIChatModel
    model = kind("m", provider=OpenAIProvider(openai_client=client))
    async with Agent(model, capabilities=[capability(bus)]).run_stream("Hi") as result:
        return await result.get_output()


@pytest.fixture(params=[maf, langchain, agents_sdk, pydantic_ai])
async def ask(request, server):
    async with AsyncOpenAI(base_url=server.url, api_key="none", max_retries=0) as client:
        yield partial(request.param, client=client)


def hello(responses):
    if not responses:
        usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
        delta = {"role": "assistant", "content": "Hello."}
        choice = {"index": 0, "delta": delta, "finish_reason": "stop"}
        return events({"id": "1", "created": 0, "model": "m", "choices": [choice], "usage": usage})
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    text = {"type": "output_text", "text": "Hello.", "annotations": []}
    item = {"type": "message", "id": "msg", "role": "assistant", "status": "completed"}
    response = {"id": "1", "created_at": 0, "model": "m", "status": "completed", "usage": usage}
    response["output"] = [{**item, "content": [text]}]
    place = {"item_id": "msg", "output_index": 0, "content_index": 0, "logprobs": []}
    return events(
        {"type": "response.output_text.delta", "delta": "Hello.", **place},
        {"type": "response.completed", "response": response},
    )


OVERLOADED = {"code": "server_is_overloaded", "message": "Try again later."}


@pytest.mark.parametrize(
    ("responses", "opening"),
    [
        (False, {"error": OVERLOADED}),
        (False, {"error": {"type": "overloaded_error", "message": "Overloaded"}}),
        (True, {"type": "error", "error": OVERLOADED}),
        (True, {"type": "error", **OVERLOADED}),
    ],
)
async def test_a_stream_that_opens_with_an_overload_is_repeated(ask, server, responses, opening):
    server.answers = [events(opening), hello(responses)]
    assert await ask(Bus([Retry(backoff=0)]), responses=responses) == "Hello."
    assert server.requests == 2


@pytest.mark.parametrize("responses", [False, True])
async def test_a_refused_request_is_repeated_and_only_the_reply_is_charged(ask, server, responses):
    cap = SpendCap(10_000, Tokens())
    bus = Bus([Retry(backoff=60, deadline=9), cap], store=":memory:")
    throttled = whole(429, {"error": {"message": "No."}}, {"x-ms-retry-after-ms": "1"})
    server.answers = [throttled, hello(responses)]
    assert await ask(bus, responses=responses) == "Hello."
    assert (await cap.account(bus).balance()).used == 13
