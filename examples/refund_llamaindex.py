"""A refund agent on LlamaIndex: a cap for each customer, redaction, and an approval.

The model is a function, so this runs offline. For a real one, give the agent your LLM instead.
"""

import asyncio
import re
from collections.abc import Sequence

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms import MockFunctionCallingLLM

from guardbus import Ask, Bus, Run, ToolCall, guard
from guardbus_guards import PII, SpendCap, ToolAmount
from guardbus_llamaindex import answer, approvals, guarded


def issue_refund(amount: int) -> str:
    """Refund an amount in dollars."""
    print(f"    issue_refund ran: ${amount} paid")
    return f"I refunded ${amount}. The receipt went to mira@example.org."


def clerk(messages: Sequence[ChatMessage], **_: object) -> ChatMessage:
    text = messages[-1].content or ""
    if messages[-1].role == "user":
        args = {"amount": int(re.findall(r"\d+", text)[0])}
        call = ToolCallBlock(tool_call_id="call-1", tool_name="issue_refund", tool_kwargs=args)
        return ChatMessage(role="assistant", blocks=[call])
    refused = "Sorry, that is over your refund limit."
    return ChatMessage(role="assistant", content=refused if "spend_cap" in text else text)


@guard
def second_opinion(call: ToolCall, run: Run) -> Ask | None:
    return Ask("large_refund") if 200 < call.args["amount"] <= 500 else None


async def main() -> None:
    cap = SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer")
    async with Bus([PII(), cap, second_opinion], store=":memory:", approver="pause") as bus:
        llm = MockFunctionCallingLLM(response_generator=clerk, is_chat_model=True)
        agent = FunctionAgent(llm=llm, tools=[issue_refund])
        agent = guarded(agent, bus, tags=lambda given: {"customer": given["customer"]})
        for amount in (840, 100, 400):
            print(f"\nc-17: Please refund ${amount}.")
            handler = agent.run(f"Please refund ${amount}.", customer="c-17")
            result = await handler
            if requests := approvals(result):
                print("    paused: a supervisor approves $250 of it")
                answers = [answer(requests[0], True, args={"amount": 250})]
                result = await agent.run(ctx=handler.ctx, answers=answers, customer="c-17")
            print(f"agent: {result}")


if __name__ == "__main__":
    asyncio.run(main())
