"""A refund agent on Pydantic AI: a cap for each customer, redaction, and an approval.

The model is a function, so this runs offline. To use a real model, pass its name to `Agent`.
"""

import asyncio
import re

from pydantic_ai import Agent, DeferredToolRequests, ModelResponse, TextPart, ToolCallPart
from pydantic_ai.messages import ModelMessage, ToolReturnPart
from pydantic_ai.models.function import AgentInfo, FunctionModel

from guardbus import Ask, Bus, Run, ToolCall, guard
from guardbus_guards import PII, SpendCap, ToolAmount
from guardbus_pydantic_ai import answer, capability


def issue_refund(amount: int) -> str:
    """Refund an amount in dollars."""
    print(f"    issue_refund ran: ${amount} paid")
    return f"I refunded ${amount}. The receipt went to mira@example.org."


def clerk(messages: list[ModelMessage], info: AgentInfo) -> ModelResponse:
    last = messages[-1].parts[-1]
    if not isinstance(last, ToolReturnPart):
        amount = int(re.findall(r"\d+", str(last.content))[0])
        return ModelResponse([ToolCallPart("issue_refund", {"amount": amount})])
    text = last.content if last.outcome == "success" else "Sorry, that is over your refund limit."
    return ModelResponse([TextPart(text)])


@guard
def second_opinion(call: ToolCall, run: Run) -> Ask | None:
    return Ask("large_refund") if 200 < call.args["amount"] <= 500 else None


async def main() -> None:
    cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer")
    async with Bus([PII(), cap, second_opinion], store=":memory:", approver="pause") as bus:
        agent = Agent(
            FunctionModel(clerk),
            deps_type=str,
            tools=[issue_refund],
            output_type=[str, DeferredToolRequests],
            capabilities=[capability(bus, tags=lambda ctx: {"customer": ctx.deps})],
        )
        for amount in (840, 100, 400):
            print(f"\nc-17: Please refund ${amount}.")
            result = await agent.run(f"Please refund ${amount}.", deps="c-17")
            if isinstance(result.output, DeferredToolRequests):
                print("    paused: a supervisor approves $250 of it")
                result = await agent.run(
                    message_history=result.all_messages(),
                    deferred_tool_results=answer(result.output, True, args={"amount": 250}),
                    deps="c-17",
                )
            print(f"agent: {result.output}")


if __name__ == "__main__":
    asyncio.run(main())
