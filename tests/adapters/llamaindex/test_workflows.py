"""An `AgentWorkflow` runs its agents' tools by itself."""

import json

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, ReActAgent
from workflows import Context

from guardbus import Ask, Bus, ConfigError, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    blocks_secret,
    error_codes,
    hooked,
    is_paired,
    texts,
)
from guardbus_guards import PII
from guardbus_llamaindex import answer, approvals, denial, guarded

from .support import LARGE, SMALL, cap, guard, new_memory, run, scripted, stored

pytestmark = pytest.mark.anyio

HANDOFF = ToolCall("handoff", {"to_agent": "clerk", "reason": "a refund"})


def desk(script, tools, *, first=(HANDOFF,), wrap=lambda agent: agent, **fields):
    front, _ = scripted(list(first), name="front", description="Greets.", tools=tools.all[2:3])
    clerk, model = scripted(script, name="clerk", description="Pays.", tools=tools.all, **fields)
    return AgentWorkflow([front, wrap(clerk)], root_agent="front"), model


async def test_the_target_of_a_handoff_is_guarded_in_the_same_run(streaming):
    tools, memory, calls, runs = Tools(), new_memory(), [], []
    notes = hooked(on_start=runs.append, before_tool=lambda call, run: calls.append(call))
    workflow, model = desk([LARGE, SMALL, f"Sent to {ADDRESS}."], tools, streaming=streaming)
    ran = await run(guard(workflow, notes, PII(), cap()), f"I am {ADDRESS}.", memory=memory)
    assert (tools.ran, ran.text, len(runs)) == ([("refund", 420)], "Sent to [EMAIL].", 1)
    assert [call.delegates for call in calls] == [True, False, False]
    assert not holds([ran, model.sent, memory], ADDRESS)
    assert is_paired(stored(memory))


async def test_a_chain_that_allows_everything_changes_no_request():
    seen = []
    for wrap in (lambda workflow: workflow, lambda workflow: guard(workflow, PII())):
        workflow, model = desk([SMALL, "Done."], Tools(), system_prompt="Pay.")
        memory = new_memory()
        await wrap(workflow).run("Refund me.", memory=memory)
        requests = [[entry[:2] for entry in each] for each in (*model.requests, stored(memory))]
        seen.append((requests, model.instructions))
    assert seen[0] == seen[1]


async def test_a_guarded_agent_in_a_workflow_without_guards_is_refused():
    tools = Tools()
    workflow, model = desk([LARGE, "Paid."], tools, wrap=lambda agent: guard(agent, cap()))
    with pytest.raises(ConfigError, match=r"guarded\(AgentWorkflow"):
        await workflow.run("Refund me.")
    assert (tools.ran, model.requests) == ([], [])


async def test_a_guarded_agent_in_a_workflow_on_the_same_bus_is_checked_once():
    tools, bus = Tools(), Bus([cap()], store=":memory:")
    workflow, _ = desk([LARGE, SMALL, "Paid."], tools, wrap=lambda agent: guarded(agent, bus))
    await guarded(workflow, bus).run("Refund me.")
    assert tools.ran == [("refund", 420)]


def test_a_guarded_agent_whose_bus_or_options_would_be_lost_is_refused():
    bus = Bus([cap()], store=":memory:")
    for wrap in (lambda agent: guard(agent, PII()), lambda a: guarded(a, bus, tags={"t": "1"})):
        with pytest.raises(ConfigError, match=r"clerk .* another bus, or with other options"):
            guarded(desk([], Tools(), wrap=wrap)[0], bus)


async def test_a_denied_handoff_does_not_happen():
    tools = Tools()
    workflow, model = desk([], tools, first=[HANDOFF, "I cannot."])
    never = hooked(before_tool=lambda call, run: NO).using(tools=["handoff"])
    result = await guard(workflow, never).run("Refund me.")
    assert (str(result), result.current_agent_name, model.requests) == ("I cannot.", "front", [])


async def test_results_beside_a_handoff_are_withheld_if_the_next_call_is_denied():
    memory = new_memory()
    workflow, _ = desk([], Tools(), first=[[ToolCall("dossier"), HANDOFF]])
    result = await guard(workflow, hooked(before_model=blocks_secret)).run("Hi.", memory=memory)
    assert (denial(result), error_codes(stored(memory))) == (NO, ["result_withheld"] * 2)
    assert not holds(memory, SECRET)


@pytest.mark.filterwarnings("ignore:Skipping serialization of known unserializable key")
@pytest.mark.parametrize("kind", ["function", "react"])
async def test_a_run_that_paused_after_a_handoff_resumes_with_the_same_agent(kind):
    tools, script, fields = Tools(), [SMALL, "Paid."], {}
    if kind == "react":
        action = 'Thought: Pay.\nAction: refund\nAction Input: {"amount": 420}'
        script, fields = [action, "Thought: Done.\nAnswer: Paid."], {"kind": ReActAgent}
    workflow, model = desk(script, tools, **fields)
    asks = hooked(before_tool=lambda call, run: Ask("large")).using(tools=["refund"])
    workflow = guard(workflow, asks, approver="pause")
    handler = workflow.run("Refund me.")
    [request] = approvals(await handler)
    ctx = Context.from_dict(workflow, json.loads(json.dumps(handler.ctx.to_dict())))
    result = await workflow.run(ctx=ctx, answers=[answer(request, True)])
    assert (str(result), tools.ran) == ("Paid.", [("refund", 420)])
    assert texts(model.requests[-1], "user")[0] == "Refund me."
    assert "refunded 420" in model.requests[-1][-1].text


def test_swapped_arguments_are_named_as_the_mistake():
    with pytest.raises(ConfigError, match="as its first argument, not Bus"):
        guarded(Bus([PII()]), scripted([])[0])
