"""A refund agent on Semantic Kernel: a cap for each customer, and redaction.

The model is a small class, so this runs offline. For a real one, pass OpenAIChatCompletion().
"""

import asyncio
import re

from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.connectors.ai.chat_completion_client_base import ChatCompletionClientBase
from semantic_kernel.contents import ChatMessageContent, FunctionCallContent, TextContent
from semantic_kernel.functions import kernel_function

from guardbus import Bus, Denied
from guardbus_guards import PII, SpendCap, ToolAmount
from guardbus_semantic_kernel import guarded


class Shop:
    @kernel_function
    def refund(self, amount: int) -> str:
        """Refund an amount in dollars."""
        print(f"    refund ran: ${amount} paid")
        return f"I refunded ${amount}. The receipt went to mira@example.org."


class Clerk(ChatCompletionClientBase):
    SUPPORTS_FUNCTION_CALLING = True

    async def _inner_get_chat_message_contents(self, chat_history, settings):
        last = str(chat_history[-1].items[0])
        if chat_history[-1].role == "user":
            arguments = {"amount": int(re.findall(r"\d+", last)[0])}
            item = FunctionCallContent(id="1", name="Shop-refund", arguments=arguments)
        else:
            sorry = "Sorry, that is over your refund limit."
            item = TextContent(text=sorry if "spend_cap" in last else last)
        return [ChatMessageContent(role="assistant", items=[item])]


async def main() -> None:
    # A tool's name is its plugin's and its function's, with a hyphen between them.
    cap = SpendCap("500", meter=ToolAmount("Shop-refund", "amount"), per="customer")
    async with Bus([PII(), cap], store=":memory:") as bus:
        agent = guarded(
            ChatCompletionAgent(service=Clerk(ai_model_id="clerk"), plugins=[Shop()]),
            bus,
            tags=lambda arguments: {"customer": arguments["customer"]},
        )
        for amount in (840, 420, 420):
            print(f"\nc-17: Please refund ${amount}.")
            response = await agent.get_response(f"Please refund ${amount}.", customer="c-17")
            print(f"agent: {response}")

        try:
            refund = agent.kernel.get_function("Shop", "refund")
            await agent.kernel.invoke(refund, amount=840, customer="c-17")
        except Denied as denied:
            print(f"\nkernel.invoke: {denied.verdict.code}")


if __name__ == "__main__":
    asyncio.run(main())
