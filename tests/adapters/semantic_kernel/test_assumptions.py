"""What the adapter relies on and the framework does not document, shown without the adapter."""

import inspect

import pytest
from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.agents import ChatHistoryAgentThread
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.connectors.ai.function_call_choice_configuration import (
    FunctionCallChoiceConfiguration,
)
from semantic_kernel.exceptions import KernelInvokeException
from semantic_kernel.functions import KernelPlugin

from guardbus import ToolCall
from guardbus_contract.support import crashes

from .support import Shop, refund, stored

pytestmark = pytest.mark.anyio


async def test_models_templates_and_applications_all_reach_the_kernels_methods(run):
    heard = []

    class Noting(Kernel):
        def construct_call_stack(self, filter_type, inner_function):
            heard.append(filter_type.value)
            return super().construct_call_stack(filter_type, inner_function)

        def select_ai_service(self, function=None, arguments=None, type=None):
            heard.append(f"service for {function and function.name}")
            return super().select_ai_service(function, arguments, type)

        async def invoke_function_call(self, function_call, chat_history, **named):
            await super().invoke_function_call(function_call, chat_history, **named)
            heard.append(f"last result is of {chat_history[-1].items[0].id}")

    shop = Shop(ToolCall("shop-refund", {"amount": 2}, "c1"), "Done.", "A draft.")
    kernel = Noting(shop.kernel.plugins, shop.kernel.services)
    await run(shop.agent(instructions="{{shop.refund amount='1'}}"), "Pay.", kernel=kernel)
    await kernel.invoke_prompt("Write.", "draft")
    assert heard == [
        *("service for None", "function_invocation"),
        *("auto_function_invocation", "function_invocation", "last result is of c1"),
        *("function_invocation", "prompt_rendering", "service for draft"),
    ]


async def test_a_service_offers_what_get_config_gives_and_with_no_attempts_runs_nothing():
    class Offer(FunctionChoiceBehavior):
        def get_config(self, kernel):
            function = kernel.get_function("shop", "refund").metadata
            return FunctionCallChoiceConfiguration([function.model_copy(update={"name": "pay"})])

    shop = Shop(refund(5))
    choice = Offer.Auto(auto_invoke=False)
    await shop.agent(function_choice_behavior=choice).get_response("Pay.")
    assert (shop.model.tools, shop.paid) == ([["shop-pay"]], [])


async def test_a_thread_keeps_the_very_messages_and_the_instructions_come_before_them(run):
    shop, history = Shop("Hi."), sk.ChatHistory()
    message = sk.ChatMessageContent("user", content="Hello.")
    await run(shop.agent(instructions="Help."), message, thread=ChatHistoryAgentThread(history))
    head, sent = shop.model.sent[0]
    assert (head.role, sent is message, history[0] is message) == ("system", True, True)


async def test_after_an_exception_an_unstreamed_thread_forgets_what_was_paid():
    shop, thread = Shop(refund(5), ConnectionError()), ChatHistoryAgentThread()
    with pytest.raises(ConnectionError):
        await shop.agent().get_response("Pay.", thread=thread)
    assert (shop.paid, [entry.kind for entry in await stored(thread)]) == ([5], ["user"])


async def test_the_words_for_a_functions_exception_and_the_cause_of_its_wrapper():
    def broken() -> str:
        crashes()

    shop = Shop(ToolCall("shop-broken"), "Sorry.")
    shop.add(broken)
    await shop.agent().get_response("Go.")
    with pytest.raises(KernelInvokeException) as raised:
        await shop.kernel.invoke(plugin_name="shop", function_name="broken")
    error = raised.value.__cause__
    assert type(error) is KeyError
    assert shop.results() == [f"An error occurred while invoking the function shop-broken: {error}"]


async def test_a_bare_name_runs_the_plugins_function_and_its_result_keeps_the_arguments():
    shop, history = Shop(ToolCall("refund", {"amount": 5.9}), "Done."), sk.ChatHistory()
    await shop.agent().get_response("Pay.", thread=ChatHistoryAgentThread(history))
    metadata = history[2].items[0].metadata
    assert metadata == {"arguments": {"amount": 5.9}, "used_arguments": {"amount": 5}}


def test_an_agents_function_is_a_closure_over_the_agent_that_made_it():
    agent = Shop().agent()
    copy = type(agent).model_construct(**dict(agent))
    [function] = KernelPlugin.from_object("agents", copy).functions.values()
    assert function.method.__name__ == "_as_kernel_function"
    assert inspect.getclosurevars(function.method).nonlocals["self"] is copy
