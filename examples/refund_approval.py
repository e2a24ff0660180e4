"""A large refund waits for a person. `request` and `decide` can run in different processes."""

import asyncio
import json
import tempfile
from pathlib import Path

from agent_framework import Agent, AgentSession

from guardbus import Ask, Bus, Run, ToolCall, guard
from guardbus_maf import answer, approvals, middleware
from guardbus_maf.testing import ScriptedClient


@guard
def large_refunds(call: ToolCall, run: Run) -> Ask | None:
    amount = call.args.get("amount")
    if isinstance(amount, int) and amount <= 500:  # the model wrote it, so it may be anything
        return None
    return Ask("large_refund", "Refunds above $500 need a person.")


def issue_refund(order: int, amount: int) -> str:
    print(f"Refunded ${amount} on order {order}.")
    return "Refunded."


def open_bus(folder: Path) -> Bus:
    guards = [large_refunds.using(tools=["issue_refund"])]
    return Bus(guards, store=folder / "guardbus.db", approver="pause")


async def request(folder: Path, amount: int) -> None:
    client = ScriptedClient([ToolCall("issue_refund", {"order": 7, "amount": amount}), "Done."])
    async with open_bus(folder) as bus:
        agent = Agent(client=client, tools=[issue_refund], middleware=[middleware(bus)])
        session = agent.create_session()
        response = await agent.run("Refund order 7.", session=session)
    for waiting in approvals(response):
        print("Waiting:", waiting["reasons"][0]["message"])
        saved = {"session": session.to_dict(), "request": waiting}
        (folder / "waiting.json").write_text(json.dumps(saved), encoding="utf-8")


async def decide(folder: Path, approved: bool) -> None:
    saved = json.loads((folder / "waiting.json").read_text(encoding="utf-8"))
    reply = answer(saved["request"], approved, by="duty-manager")
    async with open_bus(folder) as bus:
        client = ScriptedClient(["The request is closed."])
        agent = Agent(client=client, tools=[issue_refund], middleware=[middleware(bus)])
        print(await agent.run(reply, session=AgentSession.from_dict(saved["session"])))


async def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        await request(Path(folder), 840)
        await decide(Path(folder), approved=True)


if __name__ == "__main__":
    asyncio.run(main())
