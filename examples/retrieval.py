"""Look up context for a question, and show it to the model for that turn only."""

import asyncio
from dataclasses import dataclass

from agent_framework import Agent

from guardbus import Bus, Guard, Input, Memory, Rewrite, Run
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

PASSAGES = {"return": "Returns are free within 30 days.", "ship": "Orders ship in two days."}


async def search(question: str) -> tuple[str, ...]:
    return tuple(text for word, text in PASSAGES.items() if word in question.lower())


@dataclass(frozen=True)
class Found:
    passages: tuple[str, ...] = ()


class Retrieval(Guard):
    async def on_input(self, event: Input, run: Run) -> None:
        passages = await search(event.text)
        run.state.update(Found, lambda _: Found(passages))

    def on_memory(self, event: Memory, run: Run) -> Rewrite | None:
        # Rewritten memory lasts for this run only. A rewritten input would be stored.
        if passages := run.state.get(Found).passages:
            return Rewrite(event.with_message("\n".join(["Context:", *passages])))
        return None


async def main() -> None:
    client = ScriptedClient([lambda messages: f"From our policy: {messages[0].text}"])
    agent = Agent(client=client, middleware=[middleware(Bus([Retrieval()]))])
    print(await agent.run("Can I return this?", session=agent.create_session()))


if __name__ == "__main__":
    asyncio.run(main())
