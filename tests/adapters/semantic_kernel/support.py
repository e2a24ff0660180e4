from semantic_kernel import Kernel
from semantic_kernel.agents import ChatCompletionAgent
from semantic_kernel.functions import kernel_function

from guardbus import Bus, ToolCall
from guardbus_contract.model import Model
from guardbus_contract.shapes import ADDRESS
from guardbus_guards import SpendCap, ToolAmount
from tests.contract.drivers.semantic_kernel import Scripted, entries


def refund(amount):
    return ToolCall("shop-refund", {"amount": amount})


def capped(*others, **options):
    return Bus([*others, SpendCap(500, ToolAmount("shop-refund", "amount"), per="run")], **options)


async def stored(thread):
    return entries([message async for message in thread.get_messages()])


class Shop:
    """A kernel with the plugin `shop` and a scripted model."""

    def __init__(self, *script):
        self.paid = paid = []

        @kernel_function
        async def refund(amount: int) -> str:
            """Pay a refund."""
            paid.append(amount)
            return f"Paid. The receipt went to {ADDRESS}."

        self.model = Model(script)
        self.kernel = Kernel(services=[Scripted(reply=self.model.reply)])
        self.kernel.add_function("shop", refund)

    def add(self, function):
        self.kernel.add_function("shop", kernel_function(function))

    def agent(self, kind=ChatCompletionAgent, **more):
        return kind(kernel=self.kernel, **{"name": "clerk", **more})

    def results(self):
        return [entry.text for entry in self.model.requests[-1] if entry.kind == "result"]
