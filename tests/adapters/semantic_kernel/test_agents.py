"""What `guarded` takes, gives and refuses."""

import asyncio
import runpy
from pathlib import Path

import pytest
from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.agents import (
    ChatCompletionAgent,
    ChatHistoryAgentThread,
    HandoffOrchestration,
    OpenAIAssistantAgent,
    OpenAIResponsesAgent,
    OrchestrationHandoffs,
)
from semantic_kernel.agents.runtime import InProcessRuntime
from semantic_kernel.connectors.ai import FunctionChoiceBehavior
from semantic_kernel.connectors.ai.text_completion_client_base import TextCompletionClientBase

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, error_codes, hooked
from guardbus_guards import PII
from guardbus_semantic_kernel import denial, guarded

from .support import Shop, capped, refund, stored

pytestmark = pytest.mark.anyio


async def test_the_callers_agent_kernel_and_message_stay_as_they_were(run):
    shop = Shop(refund(840), "Sorry.", refund(840), "Done.")
    agent, message = (
        shop.agent(instructions="Help."),
        sk.ChatMessageContent("user", content=ADDRESS),
    )
    before = repr([agent, message])
    copy = guarded(agent, capped(PII()))
    last, _ = await run(copy, message)
    assert (copy, last.name, shop.paid) == (agent, "clerk", [])
    assert (repr([agent, message]), type(agent.kernel)) == (before, Kernel)
    await run(agent, message)
    assert shop.paid == [840]


async def test_the_thread_of_a_response_carries_the_conversation_on_as_one_session(run):
    shop, sessions = Shop("Hi.", "Bye."), []
    bus = Bus([PII(), hooked(on_start=lambda run: sessions.append(run.session_id))])
    agent = guarded(shop.agent(), bus)
    thread = (await run(agent, ADDRESS))[0].thread
    assert (await run(agent, "Thanks.", thread=thread))[0].thread is thread
    assert [entry.text for entry in await stored(thread)] == ["[EMAIL]", "Hi.", "Thanks.", "Bye."]
    assert (type(thread), sessions) == (ChatHistoryAgentThread, [thread.id] * 2)


async def test_a_subclass_keeps_its_methods_and_its_run_is_checked_once():
    class Polite(ChatCompletionAgent):
        _opening: str = "Hm. "

        async def get_response(self, messages=None, **named):
            [item] = [item async for item in self.invoke(messages, **named)]
            return item

        async def format_instructions(self, kernel, arguments=None):
            return self._opening

    shop, inputs = Shop(refund(840), "Sorry."), []
    agent = shop.agent(Polite)
    agent._opening = "Be polite."
    copy = guarded(agent, capped(hooked(on_input=lambda event, run: inputs.append(event.text))))
    assert str(await copy.get_response("Pay.")) == "Sorry."
    assert (isinstance(copy, Polite), inputs, shop.paid) == (True, ["Pay."], [])
    assert shop.model.instructions[0] == "Be polite."


async def test_after_its_last_round_of_calls_the_model_is_offered_no_tool():
    shop = Shop(refund(1), "Done.")
    choice = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=1)
    await guarded(shop.agent(function_choice_behavior=choice), capped()).get_response("Pay.")
    assert shop.model.tools == [["shop-refund"], []]


async def test_a_deny_after_the_last_round_of_a_stream_is_heard():
    choice = FunctionChoiceBehavior.Auto(maximum_auto_invoke_attempts=1)
    agent = Shop(refund(1)).agent(function_choice_behavior=choice)
    agent = guarded(agent, Bus([hooked(after_batch=lambda batch, run: NO)]))
    assert denial([item async for item in agent.invoke_stream("Pay.")][-1]) == NO


async def test_a_stream_that_is_closed_pays_nothing():
    shop = Shop(["One moment. ", refund(5)])
    stream = guarded(shop.agent(), capped()).invoke_stream("Pay.")
    await anext(stream)
    await asyncio.sleep(0.01)
    await stream.aclose()
    assert shop.paid == []


async def test_an_approval_queue_that_waits_stands_in_for_a_pause(run):
    shop, asks = Shop(refund(5), "Done."), hooked(before_tool=lambda call, run: Ask("refund"))
    async with Bus([asks], store=":memory:", approver=ApprovalQueue(wait=20)) as bus:
        task = asyncio.create_task(run(guarded(shop.agent(), bus), "Pay."))
        while not (pending := await bus.approvals.pending()):
            assert not task.done()
            await asyncio.sleep(0.01)
        assert shop.paid == []
        await bus.approvals.decide(pending[0].id, True)
        assert ((await task)[1], shop.paid) == ("Done.", [5])


async def test_agents_in_a_handoff_orchestration_stay_guarded():
    triage = Shop(ToolCall("Handoff-transfer_to_payer"))
    payer = Shop(refund(840), ToolCall("Handoff-complete_task", {"task_summary": "No."}))
    bus, runtime = capped(PII()), InProcessRuntime()
    members = [
        guarded(shop.agent(name=name, description=name), bus)
        for name, shop in {"triage": triage, "payer": payer}.items()
    ]
    handoffs = OrchestrationHandoffs().add("triage", "payer")
    runtime.start()
    try:
        result = await HandoffOrchestration(members, handoffs).invoke(f"I am {ADDRESS}", runtime)
        await result.get(20)
    finally:
        await runtime.stop_when_idle()
    assert (payer.paid, error_codes(payer.model.requests[-1])) == ([], ["spend_cap"])
    assert not holds([triage.model.requests, payer.model.requests], ADDRESS)


@pytest.mark.parametrize("kind", [OpenAIAssistantAgent, OpenAIResponsesAgent])
def test_an_agent_that_does_not_use_the_chat_service_is_refused(kind):
    with pytest.raises(ConfigError, match=kind.__name__):
        guarded(kind.model_construct(), capped())


async def test_a_second_bus_is_refused(run):
    agent = guarded(Shop().agent(), capped())
    with pytest.raises(ConfigError, match="one Bus"):
        guarded(agent, capped())
    with pytest.raises(ConfigError, match="one Bus"):
        await run(guarded(Shop().agent(), capped()), "Hi.", kernel=agent.kernel)


async def test_calls_that_are_left_to_the_application_are_refused_unless_accepted():
    shop = Shop(refund(840))
    agent = shop.agent(function_choice_behavior=FunctionChoiceBehavior.Auto(auto_invoke=False))
    with pytest.raises(ConfigError, match=r"shop-refund.*hosted_tools"):
        await guarded(agent, capped()).get_response("Pay.")
    response = await guarded(agent, capped(), hosted_tools=True).get_response("Pay.")
    assert (response.items[0].name, shop.paid) == ("shop-refund", [])


async def test_a_text_completion_service_is_refused():
    kernel = Kernel(services=[TextCompletionClientBase(ai_model_id="old")])
    agent = guarded(ChatCompletionAgent(kernel=kernel), Bus([PII()]))
    with pytest.raises(ConfigError, match="text completion"):
        await agent.kernel.invoke_prompt("Hello.")


def test_denial_takes_no_text():
    with pytest.raises(ConfigError, match="response"):
        denial("Sorry.")


def test_the_example_caps_and_redacts(capsys):
    example = Path(__file__).parents[3] / "examples/refund_semantic_kernel.py"
    runpy.run_path(str(example), run_name="__main__")
    lines = capsys.readouterr().out.splitlines()
    assert [line.strip() for line in lines if " ran: " in line] == ["refund ran: $420 paid"]
    assert [line for line in lines if line.startswith(("agent", "kernel"))] == [
        "agent: Sorry, that is over your refund limit.",
        "agent: I refunded $420. The receipt went to [EMAIL].",
        "agent: Sorry, that is over your refund limit.",
        "kernel.invoke: spend_cap",
    ]


def test_swapped_arguments_are_named_as_the_mistake():
    with pytest.raises(ConfigError, match="ChatCompletionAgent first and then the bus"):
        guarded(Bus([PII()]), Shop().agent())
