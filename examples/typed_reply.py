"""The final reply must fit a pydantic model. If it does not, the model is told why."""

import asyncio
from typing import Literal

from agent_framework import Agent
from pydantic import BaseModel, ValidationError

from guardbus import Bus, Output, Reask, Run, guard
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


class Ticket(BaseModel):
    topic: str
    urgency: Literal["low", "high"]


@guard
def fits_ticket(reply: Output, run: Run) -> Reask | None:
    if not reply.final:
        return None
    try:
        Ticket.model_validate_json(reply.text)
    except ValidationError as error:
        return Reask("bad_ticket", f"Answer with JSON only, and mend this:\n{error}", limit=2)
    return None


async def main() -> None:
    attempts = ['{"topic": "billing", "urgency": "now"}', '{"topic": "billing", "urgency": "high"}']
    agent = Agent(client=ScriptedClient(attempts), middleware=[middleware(Bus([fits_ticket]))])
    response = await agent.run("I was charged twice!")
    print(repr(Ticket.model_validate_json(response.text)))


if __name__ == "__main__":
    asyncio.run(main())
