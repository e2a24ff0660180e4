"""Count failures in typed state: stop a turn that keeps failing, and tally the whole session."""

import asyncio
from dataclasses import dataclass

from agent_framework import Agent

from guardbus import BatchResult, Bus, Deny, Failure, Guard, Run, ToolCall
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


@dataclass(frozen=True)
class Errors:
    count: int = 0

    def one_more(self) -> "Errors":
        return Errors(self.count + 1)


class ErrorTracker(Guard):
    async def on_error(self, failure: Failure, run: Run) -> None:
        run.state.update(Errors, Errors.one_more)  # this turn
        run.emit(await run.session.update(Errors, Errors.one_more))  # every turn, in the store

    def after_batch(self, batch: BatchResult, run: Run) -> Deny | None:
        if batch.all_succeeded:
            run.state.update(Errors, lambda _: Errors())
        if run.state.get(Errors).count >= 2:
            return Deny("tools_down", "Our systems are down. Please try later.")
        return None


def get_order(number: int) -> str:
    raise ConnectionError


async def main() -> None:
    bus = Bus([ErrorTracker()], store=":memory:")
    client = ScriptedClient(lambda messages: ToolCall("get_order", {"number": 7}))
    agent = Agent(client=client, tools=[get_order], middleware=[middleware(bus)])
    with bus.listen() as notices:
        print(await agent.run("Where is order 7?", session=agent.create_session()))
    print([notice.value async for notice in notices])


if __name__ == "__main__":
    asyncio.run(main())
