import asyncio
import json

import pytest

pytest.importorskip("crewai")

from crewai import LLM, Agent, Crew, Task
from crewai.tools import tool

from guardbus import ToolCall
from guardbus_guards import SpendCap, ToolAmount
from tests.providers.replies import Reply

ADDRESS = "mira.holt@example.org"


def llm(server, provider="openai", **settings):
    """CrewAI's real client, on `server`."""
    name, url = {"openai": ("gpt-4o", "/v1"), "anthropic": ("claude-sonnet-4-5", "")}[provider]
    return LLM(f"{provider}/{name}", base_url=server.url + url, api_key="loopback", **settings)


def agent(model, role="clerk", **settings):
    return Agent(role=role, goal="help", backstory="Careful.", llm=model, **settings)


def task(doer, description="Help.", **settings):
    return Task(description=description, expected_output="An answer.", agent=doer, **settings)


def crew_of(doer, *tasks, **settings):
    return Crew(agents=[doer], tasks=[*tasks] or [task(doer)], **settings)


def till(**settings):
    """A tool that pays refunds, and the list of what it paid."""
    paid = []

    @tool(**settings)
    def refund(amount: int) -> str:
        """Pay a refund."""
        paid.append(amount)
        return f"Paid {amount} to {ADDRESS}."

    return refund, paid


def cap(limit=500):
    return SpendCap(limit, ToolAmount("refund", "amount"), per="run")


def calls(*calls):
    return Reply("", calls)


def refunds(*amounts):
    return calls(*(ToolCall("refund", {"amount": amount}) for amount in amounts))


def sent(server):
    return json.dumps([request.body for request in server.requests])


def results(server):
    """What the tools said, in the last request."""
    return [m["content"] for m in server.requests[-1].body["messages"] if m["role"] == "tool"]


def _streamed(crew):
    crew.stream = True
    return crew


def _read(stream):
    chunks = list(stream)
    return stream.result, chunks


async def _read_async(starting):
    stream = await starting
    chunks = [chunk async for chunk in stream]
    return stream.result, chunks


#: Each way to run a crew. It gives the output, and the chunks of a stream.
WAYS = {
    "kickoff": lambda crew, inputs: (crew.kickoff(inputs), []),
    "kickoff_async": lambda crew, inputs: (asyncio.run(crew.kickoff_async(inputs)), []),
    "akickoff": lambda crew, inputs: (asyncio.run(crew.akickoff(inputs)), []),
    "for_each": lambda crew, inputs: (crew.kickoff_for_each([inputs])[0], []),
    "async for_each": lambda crew, i: (asyncio.run(crew.akickoff_for_each([i]))[0], []),
    "stream": lambda crew, inputs: _read(_streamed(crew).kickoff(inputs)),
    "async stream": lambda crew, i: asyncio.run(_read_async(_streamed(crew).kickoff_async(i))),
}
