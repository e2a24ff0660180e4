"""A smoke test against a real model, for which no script decides the chunks or the calls.

Serve a model whose chat template knows tools, as with `llama-server --jinja -m MODEL.gguf`, and
set GUARDBUS_TEST_MODEL_URL=http://127.0.0.1:8080/v1. SmolLM2-135M-Instruct is large enough.
"""

import json
import os
from urllib.parse import urlsplit

import pytest
from agent_framework import Content, Message
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

from guardbus import Bus, PassThrough
from guardbus_contract.leaks import holds
from guardbus_contract.support import hooked
from guardbus_guards import PII, SpendCap, ToolCalls
from tests.adapters.maf.support import guarded, history, run

VARIABLE = "GUARDBUS_TEST_MODEL_URL"
URL = os.environ.get(VARIABLE, "")

pytestmark = [
    pytest.mark.anyio,
    pytest.mark.skipif(
        urlsplit(URL).hostname not in ("127.0.0.1", "::1", "localhost"),
        reason=f"{VARIABLE} does not give the URL of a model server on loopback",
    ),
]

ADDRESS = "ada@example.org"


def lesson(city, sky):
    """A very small model calls a tool only after it has seen that done twice."""
    call = Content.from_function_call(city, "get_weather", arguments=json.dumps({"city": city}))
    return [
        Message("user", [f"What is the weather in {city}?"]),
        Message("assistant", [call]),
        Message("tool", [Content.from_function_result(city, result=f"{sky.title()}.")]),
        Message("assistant", [f"The weather in {city} is {sky}."]),
    ]


async def test_a_real_models_call_and_reply_are_guarded():
    cities, raw_replies = [], []

    def get_weather(city: str) -> str:
        """The weather in a city."""
        cities.append(city)
        return f"Rainy. Ask {ADDRESS}."

    guards = [
        hooked(
            after_model=lambda result, run: raw_replies.append(result),
            gate=lambda run: PassThrough(),
        ),
        # The city stands for personal data that the model itself is sure to write.
        PII(patterns={"CITY": "Paris"}, scan=["replies"]),
        PII(),
        SpendCap(1, meter=ToolCalls(), per="session"),
    ]
    async with AsyncOpenAI(base_url=URL, api_key="unused", max_retries=0) as sdk:
        agent = guarded(
            Bus(guards, store=":memory:"),
            OpenAIChatCompletionClient(model="local", async_client=sdk),
            tools=[get_weather],
            default_options={"temperature": 0, "max_tokens": 40},
        )
        session = agent.create_session()
        question = Message("user", ["What is the weather in Paris?"])
        opening = [*lesson("Rome", "sunny"), *lesson("Oslo", "cloudy"), question]
        response, updates = await run(agent, opening, True, session=session)

        assert cities == ["Paris"]
        assert "Paris" in raw_replies[-1].text
        assert response.text == raw_replies[-1].text.replace("Paris", "[CITY]")
        assert "".join(update.text for update in updates) == response.text
        assert all(reply.usage.output_tokens > 0 for reply in raw_replies)
        assert not holds([updates, response, session], ADDRESS)

        await run(agent, "What is the weather in Berlin?", False, session=session)

    assert cities == ["Paris"]
    assert holds(history(session), "spend_cap")
