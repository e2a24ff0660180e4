"""Each tenant's chain and agent."""

import json
import re
from collections.abc import Callable, Sequence
from pathlib import Path

from agent_framework import Agent, MCPStdioTool, Message

from guardbus import ApprovalQueue, Bus, ToolCall
from guardbus.observers import AuditFile
from guardbus_guards import PII, Retry, SpendCap, Timeout, ToolAmount
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

REFUNDS = SpendCap(
    "500", meter=ToolAmount("refund", "amount"), per="customer", window="30d", ask_above="100"
)


def open_bus(tenant: str, folder: Path) -> Bus:
    return Bus(
        [PII(), REFUNDS, Retry(), Timeout(60)],
        store=folder / "guardbus.db",
        namespace=tenant,
        approver=ApprovalQueue(),
        observers=[AuditFile(folder / "audit.jsonl", tags=["tenant"])],
    )


def new_agent(bus: Bus, orders: MCPStdioTool, pay: Callable[[int, float], None]) -> Agent:
    async def refund(order: int, amount: float) -> str:
        """Refund an amount in dollars on an order."""
        pay(order, amount)
        return f"${amount:.0f} was refunded on order {order}."

    client = ScriptedClient(stand_in_model)  # any Agent Framework client goes here
    return Agent(client=client, tools=[refund, orders], middleware=[middleware(bus)])


def stand_in_model(messages: Sequence[Message]) -> str | ToolCall:
    """Understands "Refund $40 on order 7" and "Where is order 7?", and reports each result."""
    last = messages[-1]
    if last.role == "tool":
        result = str(last.contents[0].result)
        refused = result.startswith('{"error"')
        return f"Sorry. {json.loads(result)['error']['message']}" if refused else result
    order, amount = (re.search(each, last.text) for each in (r"order (\d+)", r"\$(\d+)"))
    if order and amount:
        return ToolCall("refund", {"order": int(order[1]), "amount": int(amount[1])})
    if order:
        return ToolCall("get_order", {"order": int(order[1])})
    return "Which order is this about?"
