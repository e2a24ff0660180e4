"""Log one line for each turn, however it ends."""

import asyncio
import logging
import time
from dataclasses import dataclass, field, replace

from agent_framework import Agent

from guardbus import Bus, Guard, ModelCall, Outcome, Run, ToolCall, ToolResult
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

log = logging.getLogger("turns")


@dataclass(frozen=True)
class Turn:
    started: float = field(default_factory=time.monotonic)
    model_calls: int = 0
    tools: tuple[str, ...] = ()


class TurnLogger(Guard):
    def on_start(self, run: Run) -> None:
        run.state.get(Turn)  # the first use creates the state, which notes the start time

    def before_model(self, call: ModelCall, run: Run) -> None:
        run.state.update(Turn, lambda turn: replace(turn, model_calls=turn.model_calls + 1))

    def after_tool(self, result: ToolResult, run: Run) -> None:
        run.state.update(Turn, lambda turn: replace(turn, tools=(*turn.tools, result.call.name)))

    def on_end(self, outcome: Outcome, run: Run) -> None:
        turn = run.state.get(Turn)
        seconds = time.monotonic() - turn.started
        log.info(
            "%s: %d model calls, tools %s, %.2f s", outcome, turn.model_calls, turn.tools, seconds
        )


def get_weather(city: str) -> str:
    return f"Rain in {city}."


async def main() -> None:
    client = ScriptedClient([ToolCall("get_weather", {"city": "Oslo"}), "Take an umbrella."])
    agent = Agent(client=client, tools=[get_weather], middleware=[middleware(Bus([TurnLogger()]))])
    print(await agent.run("What should I wear in Oslo?"))


if __name__ == "__main__":
    logging.basicConfig()
    log.setLevel(logging.INFO)
    asyncio.run(main())
