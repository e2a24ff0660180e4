"""From the second model call of a turn on, tell the model to finish."""

import asyncio

from agent_framework import Agent

from guardbus import Bus, ModelCall, Rewrite, Run, ToolCall, guard
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


@guard
def nudge(call: ModelCall, run: Run) -> Rewrite | None:
    if call.iteration >= 1:
        return Rewrite(call.with_instruction("If you know enough, answer now."))
    return None


def search(query: str) -> str:
    return "Oslo is the capital of Norway."


async def main() -> None:
    client = ScriptedClient([ToolCall("search", {"query": "capital of Norway"}), "Oslo."])
    guarded = [middleware(Bus([nudge]))]
    agent = Agent(client=client, instructions="Be exact.", tools=[search], middleware=guarded)
    await agent.run("What is the capital of Norway?")
    for options in client.options:
        print(repr(options["instructions"]))


if __name__ == "__main__":
    asyncio.run(main())
