"""A refund agent with a cap of $500 for each customer, which outlasts a restart."""

import asyncio
import tempfile
from collections.abc import Sequence
from pathlib import Path

from _model import model
from agent_framework import Agent, Message

from guardbus import Bus, Record, ToolCall
from guardbus_guards import PII, Retry, SpendCap, Timeout, ToolAmount
from guardbus_maf import middleware, tag


def issue_refund(order: int, amount: float) -> str:
    """Refund an amount in dollars on an order."""
    print(f"    issue_refund ran: ${amount:.0f} paid on order {order}")
    return "The refund was paid."


def show(record: Record) -> None:
    """Print the verdict of each check. From the other hooks, print only what was not allowed."""
    if record.verdict != "allow" or record.hook.startswith(("before", "after", "on_in", "on_out")):
        reason = f" by {record.guard}" if record.guard else ""
        reason += f" ({record.code})" if record.code else ""
        print(f"    {record.hook:<13}{record.tool or '':<14}{record.verdict}{reason}")


def open_bus(ledger: Path) -> Bus:
    cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer", window="30d")
    return Bus([PII(), cap, Retry(), Timeout(60)], store=ledger, observers=[show])


async def ask(bus: Bus, customer: str, order: int, amount: int) -> None:
    def report(messages: Sequence[Message]) -> str:
        refused = "error" in messages[-1].contents[0].result
        return "Sorry, that is over your refund limit." if refused else f"I refunded ${amount}."

    agent = Agent(
        client=model([ToolCall("issue_refund", {"order": order, "amount": amount}), report]),
        instructions="Pay each refund with one call of issue_refund, and say how it went.",
        tools=[issue_refund],
        default_options={"store": False},  # the history stays here, where the guards can reach it
        middleware=[middleware(bus)],
    )
    session = agent.create_session()
    tag(session, customer=customer)
    request = f"Please refund ${amount} on order {order}."
    print(f"\n{customer}: {request}")
    print(f"agent: {(await agent.run(request, session=session)).text}")


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        ledger = Path(folder, "guardbus.db")
        async with open_bus(ledger) as bus:
            await ask(bus, "c-17", order=7, amount=840)
            await ask(bus, "c-17", order=8, amount=100)
            await ask(bus, "c-42", order=9, amount=420)
            await ask(bus, "c-42", order=9, amount=420)
        print("\n--- restart: a new bus opens the same file ---")
        async with open_bus(ledger) as bus:
            await ask(bus, "c-42", order=9, amount=420)


if __name__ == "__main__":
    asyncio.run(main())
