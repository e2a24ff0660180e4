"""Several agents: MAF's orchestrations, and a guard on a workflow's edges."""

import pytest
from agent_framework import AgentExecutor, WorkflowBuilder
from agent_framework.orchestrations import ConcurrentBuilder, HandoffBuilder, SequentialBuilder

from guardbus import Bus, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    blocks_secret,
    error_codes,
    hooked,
    redacts_secret,
)
from guardbus_maf import GuardNode, denial
from tests.contract.drivers.maf import entries

from .support import guarded

pytestmark = pytest.mark.anyio

REFUND = ToolCall("refund", {"amount": 5})


def forbids(name):
    return hooked(before_tool=lambda call, run: NO if call.name == name else None)


async def events_of(workflow, message, streamed):
    if streamed:
        return [event async for event in workflow.run(message, stream=True)]
    return list(await workflow.run(message))


@pytest.mark.parametrize("builder", [SequentialBuilder, ConcurrentBuilder])
async def test_each_agent_of_an_orchestration_is_guarded(streamed, builder):
    tools = Tools()
    bus = Bus([forbids("refund"), hooked(on_output=redacts_secret)])
    agents = [guarded(bus, [REFUND, SECRET], tools=tools.all, name=name) for name in ("a", "b")]
    events = await events_of(builder(participants=agents).build(), "hello", streamed)
    assert tools.ran == []
    assert [error_codes(entries(agent.client.requests[1]))[-1] for agent in agents] == [NO.code] * 2
    assert not holds([[event.data for event in events], agents[1].client.requests], SECRET)


async def handoff(bus, tools, streamed):
    script = [ToolCall("handoff_to_clerk"), "I will see to it myself."]
    triage = guarded(bus, script, name="triage", per_call=True)
    clerk = guarded(bus, [REFUND, "Sorry."], name="clerk", tools=tools.all, per_call=True)
    workflow = HandoffBuilder(participants=[triage, clerk]).with_start_agent(triage).build()
    await events_of(workflow, "pay me", streamed)
    return [[entries(request) for request in agent.client.requests] for agent in (triage, clerk)]


async def test_a_call_after_a_handoff_is_denied_as_in_a_direct_run(streamed):
    tools = Tools()
    triage, clerk = await handoff(Bus([forbids("refund")]), tools, streamed)
    assert (len(triage), error_codes(clerk[1]), tools.ran) == (1, [NO.code], [])


async def test_a_handoff_can_itself_be_denied(streamed):
    triage, clerk = await handoff(Bus([forbids("handoff_to_clerk")]), Tools(), streamed)
    assert (error_codes(triage[1]), clerk) == ([NO.code], [])


def line(*executors):
    builder = WorkflowBuilder(start_executor=executors[0])
    return builder.add_chain(executors).build()


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_a_node_guards_a_workflows_input(streamed, check):
    agent = guarded(None, ["Hi."], name="reader")
    workflow = line(GuardNode(Bus([hooked(on_input=check)])), AgentExecutor(agent))
    events = await events_of(workflow, f"about {SECRET}", streamed)
    if check is redacts_secret:
        assert agent.client.requests[0][-1].text == "about [X]"
    else:
        assert [denial(event.data) for event in events if event.type == "output"] == [NO]
        assert agent.client.requests == []


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_a_node_guards_what_one_agent_passes_to_the_next(streamed, check):
    writer = guarded(None, [f"It is {SECRET}."], name="writer")
    reader = guarded(None, ["Noted."], name="reader")
    node = GuardNode(Bus([hooked(on_output=check)]))
    await events_of(line(AgentExecutor(writer), node, AgentExecutor(reader)), "hello", streamed)
    heard = [[message.text for message in request] for request in reader.client.requests]
    assert heard == ([["hello", "It is [X]."]] if check is redacts_secret else [])
