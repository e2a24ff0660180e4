"""A refund agent on the Claude Agent SDK: a cap for each customer, and redaction.

The model is a script, so this runs offline. For a real one, pass `options` to `guarded` directly.
"""

import asyncio
from typing import Any

from claude_agent_sdk import ClaudeAgentOptions, ResultMessage, create_sdk_mcp_server, tool

from guardbus import Bus, ToolCall
from guardbus_claude_agent import guarded
from guardbus_claude_agent.testing import ScriptedModel
from guardbus_guards import PII, SpendCap, ToolAmount

SCRIPT = [
    ToolCall("mcp__shop__issue_refund", {"amount": 840}),
    "Sorry, that is over your refund limit.",
    ToolCall("mcp__shop__issue_refund", {"amount": 420}),
    "I refunded $420. The receipt went to mira@example.org.",
]


@tool("issue_refund", "Refund an amount in dollars.", {"amount": int})
async def issue_refund(args: dict[str, Any]) -> dict[str, Any]:
    print(f"    issue_refund ran: ${args['amount']} paid")
    return {"content": [{"type": "text", "text": "The refund was paid."}]}


async def main() -> None:
    options = ClaudeAgentOptions(
        tools=[],
        mcp_servers={"shop": create_sdk_mcp_server("shop", tools=[issue_refund])},
        allowed_tools=["mcp__shop__issue_refund"],
    )
    cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer")
    async with (
        Bus([PII(), cap], store=":memory:") as bus,
        ScriptedModel(SCRIPT).serving(options) as offline,
        guarded(offline, bus, gateway=True, tags={"customer": "c-17"}) as client,
    ):
        for amount in (840, 420):
            print(f"c-17: Please refund ${amount}.")
            await client.query(f"Please refund ${amount}.")
            async for message in client.receive_response():
                if isinstance(message, ResultMessage):
                    print(f"agent: {message.result}")


if __name__ == "__main__":
    asyncio.run(main())
