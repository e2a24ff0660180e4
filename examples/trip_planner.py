"""The weather agent as a tool of a second agent. Both draw on one budget."""

import asyncio

from _model import model
from agent_framework import Agent
from weather import forecaster

from guardbus import Bus, Record, ToolCall
from guardbus_guards import PII, ModelCalls, SpendCap
from guardbus_maf import middleware


def show(record: Record) -> None:
    if record.hook == "reserve":
        agent = "forecaster" if record.parent_id else "planner"
        print(f"    model call of the {agent}: {record.verdict}")


async def plan(model_calls: int) -> None:
    bus = Bus([PII(), SpendCap(model_calls, meter=ModelCalls(), per="run")], observers=[show])
    script = [
        ToolCall("forecaster", {"task": "Weather and air pressure in Oslo?"}),
        "Pack a raincoat.",
    ]
    planner = Agent(
        client=model(script),
        instructions="Help travellers to pack. Ask the forecaster about the weather.",
        tools=[forecaster(bus).as_tool()],  # a sub-agent needs its own middleware(bus)
        default_options={"store": False},
        middleware=[middleware(bus)],
    )
    print(f"\nWith {model_calls} model calls for both agents:")
    print(f"planner: {(await planner.run('What should I pack for Oslo?')).text}")


async def main() -> None:
    await plan(model_calls=4)
    await plan(model_calls=3)


if __name__ == "__main__":
    asyncio.run(main())
