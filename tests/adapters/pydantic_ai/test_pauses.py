"""Our requests among the framework's deferred calls."""

import asyncio
import json
from dataclasses import replace

import pydantic_ai as ai
import pytest
from pydantic import TypeAdapter
from pydantic_ai.capabilities import HandleDeferredToolCalls

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, Rewrite, ToolCall
from guardbus_contract import Model
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import Tools, error_codes, hooked, texts
from guardbus_guards import PII
from guardbus_pydantic_ai import answer, approvals, capability
from tests.contract.drivers.pydantic_ai import Scripted

from .support import PAUSES, guarded

pytestmark = pytest.mark.anyio

REFUND = ToolCall("refund", {"amount": 400}, "c1")
ASKS = hooked("Asks", before_tool=lambda call, run: Ask("large"))


def asking(*others, guards=(), calls=(REFUND,)):
    tools = Tools()
    agent, model = guarded(
        [*guards, ASKS],
        lambda request: "Done." if len(request) > 1 else list(calls),
        *others,
        approver="pause",
        tools=tools.all,
        output_type=PAUSES,
    )
    return agent, model, tools.ran


async def test_a_pause_resumes_from_json_and_only_once(run):
    agent, _, paid = asking()
    paused, adapter = await run(agent, "Pay."), TypeAdapter(ai.DeferredToolRequests)
    requests = adapter.validate_json(adapter.dump_json(paused.output))
    saved = ai.ModelMessagesTypeAdapter.dump_json(paused.messages)
    assert requests.metadata["c1"]["guardbus"]["reasons"][0]["code"] == "large"
    for _ in range(2):
        history = ai.ModelMessagesTypeAdapter.validate_json(saved)
        result = await run(
            agent, message_history=history, deferred_tool_results=answer(requests, True)
        )
    assert (result.output, paid) == ("Done.", [("refund", 400)])


@pytest.mark.parametrize(
    ("given", "paid", "read"),
    [
        (True, [400], "refunded 400"),
        (ai.ToolApproved(override_args={"amount": 250}), [250], "refunded 250"),
        (False, [], "approval_rejected"),
        (ai.ToolDenied(f"Ask {ADDRESS}"), [], "Ask [EMAIL]"),
    ],
)
async def test_the_frameworks_own_answers_work_on_our_request(given, paid, read):
    agent, model, ran = asking(guards=[PII()])
    paused = await agent.run("Pay.")
    results = ai.DeferredToolResults(approvals={"c1": given})
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert [amount for _, amount in ran] == paid
    assert read in texts(model.requests[-1], "result")[0]


async def test_approvals_lists_the_guards_requests_as_json_that_can_be_answered(run):
    agent, _, paid = asking()
    paused = await run(agent, "Pay.")
    [request] = json.loads(json.dumps(approvals(paused.output)))
    assert (request["args"], request["reasons"][0]["code"]) == ({"amount": 400}, "large")

    with pytest.raises(ConfigError, match="edited in place"):
        answer({**request, "args": {"amount": 1}}, True)
    with pytest.raises(ConfigError, match="do not fit"):
        answer(request, True, args={"amount": "all"})
    results = answer(request, True, args={"amount": 250})

    result = await agent.run(message_history=paused.messages, deferred_tool_results=results)
    assert (approvals(result), paid) == ([], [("refund", 250)])


async def test_approvals_leaves_out_a_tools_own_request_and_refuses_what_is_no_result():
    own = ai.Tool(Tools().all[1], requires_approval=True)
    agent, _ = guarded([PII()], [REFUND], tools=[own], output_type=PAUSES)
    paused = await agent.run("Pay.")
    assert (len(paused.output.approvals), approvals(paused)) == (1, [])
    with pytest.raises(ConfigError, match="result of a run"):
        approvals(paused.all_messages())


async def test_a_history_that_lost_its_metadata_still_resumes():
    agent, _, paid = asking()
    paused = await agent.run("Pay.")
    history = [replace(message, metadata=None) for message in paused.all_messages()]
    await agent.run(message_history=history, deferred_tool_results=answer(paused.output, True))
    assert paid == [("refund", 400)]


async def test_a_request_that_is_left_out_comes_back():
    agent, _, paid = asking(calls=[REFUND, ToolCall("refund", {"amount": 5}, "c2")])
    result = await agent.run("Pay.")
    with pytest.raises(ConfigError, match="one call"):
        answer(result.output, True, args={"amount": 1})
    for expected in ([400], [400, 5]):
        results = answer(result.output.approvals[0], True)
        result = await agent.run(
            message_history=result.all_messages(), deferred_tool_results=results
        )
        assert [amount for _, amount in paid] == expected
    assert result.output == "Done."


async def test_answer_itself_refuses_a_mistake_in_the_whole_output():
    paused = await asking()[0].run("Pay.")
    with pytest.raises(ConfigError, match="do not fit"):
        answer(paused.output, True, args={"amount": "lots"})
    with pytest.raises(ConfigError, match="output of a paused run"):
        answer(paused, True)
    paused.output.validated_args["c1"]["amount"] = 250
    with pytest.raises(ConfigError, match="args="):
        answer(paused.output, True)


async def test_a_bad_edit_of_the_frameworks_own_request_runs_nothing():
    tools = Tools()
    tool = ai.Tool(tools.all[1], requires_approval=True)
    agent, _ = guarded([PII()], [REFUND, "Done."], tools=[tool], output_type=PAUSES)
    paused = await agent.run("Pay.")
    results = answer(paused.output, True, args={"amount": "lots"})
    with pytest.raises(ConfigError, match="do not fit"):
        await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert tools.ran == []


async def test_the_note_of_the_frameworks_own_rejection_is_checked(run):
    tool = ai.Tool(Tools().all[1], requires_approval=True)
    agent, model = guarded([PII()], [REFUND, "Done."], tools=[tool], output_type=PAUSES)
    paused = await run(agent, "Pay.")
    results = ai.DeferredToolResults(approvals={"c1": ai.ToolDenied(f"Ask {ADDRESS}")})
    result = await run(agent, message_history=paused.messages, deferred_tool_results=results)
    assert texts(model.requests[-1], "result") == ["Ask [EMAIL]"]
    assert not holds(result, ADDRESS)


async def test_new_input_withdraws_the_request():
    agent, model, paid = asking()
    paused = await agent.run("Pay.")
    await agent.run("Never mind.", message_history=paused.all_messages())
    assert error_codes(model.requests[-1]) == ["not_run"]
    results = answer(paused.output, True)
    await agent.run(message_history=paused.all_messages(), deferred_tool_results=results)
    assert paid == []


@pytest.mark.parametrize(
    ("given", "paid", "read"),
    [
        ({"approved": True}, [360], "refunded 360"),
        ({"approved": False, "note": f"Ask {ADDRESS}"}, [], "Ask [EMAIL]"),
    ],
)
async def test_a_handler_answers_within_the_run(given, paid, read):
    shown = []

    def handle(ctx, requests):
        shown.extend(request["args"] for request in approvals(requests))
        return answer(requests, **given)

    fee = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"amount": 360})))
    agent, model, ran = asking(HandleDeferredToolCalls(handle), guards=[PII(), fee])
    result = await agent.run("Pay.")
    assert (shown, [amount for _, amount in ran]) == ([{"amount": 360}], paid)
    assert read in texts(model.requests[-1], "result")[0]
    assert not holds(result.all_messages(), ADDRESS)


async def test_a_handler_can_edit_the_call():
    handler = HandleDeferredToolCalls(
        lambda ctx, waiting: answer(waiting, True, args={"amount": 9})
    )
    agent, _, paid = asking(handler)
    await agent.run("Pay.")
    assert paid == [("refund", 9)]


def with_text_output(approver, *others):
    """An agent whose own output type does not allow a pause, its bus, and the calls that ran."""
    tools, bus = Tools(), Bus([ASKS], store=":memory:", approver=approver)
    model = Scripted(Model([REFUND, "Done."]))
    return ai.Agent(model, tools=tools.all, capabilities=[capability(bus), *others]), bus, tools.ran


async def test_an_ask_in_a_run_that_cannot_pause_names_the_fix(run):
    agent, _, paid = with_text_output("pause")
    with pytest.raises(ConfigError, match="Add DeferredToolRequests"):
        await run(agent, "Pay.")
    assert paid == []


async def test_a_queue_leaves_no_request_behind_in_a_run_that_cannot_pause(run):
    agent, bus, paid = with_text_output(ApprovalQueue())
    await run(agent, "Pay.")
    assert (await bus.approvals.pending(), paid) == ([], [])


async def test_a_queue_that_waits_needs_no_output_type():
    agent, bus, paid = with_text_output(ApprovalQueue(wait=30))
    running = asyncio.create_task(agent.run("Pay."))
    while not (waiting := await bus.approvals.pending()) and not running.done():
        await asyncio.sleep(0.01)
    await bus.approvals.decide(waiting[0].id, True)
    assert ((await running).output, paid) == ("Done.", [("refund", 400)])


async def test_the_output_type_of_the_run_counts_and_not_that_of_the_agent():
    agent, _, _ = with_text_output("pause")
    assert len(approvals(await agent.run("Pay.", output_type=PAUSES))) == 1
    agent, _, _ = asking()
    with pytest.raises(ConfigError, match="Add DeferredToolRequests"):
        await agent.run("Pay.", output_type=str)


async def test_a_handler_that_answers_needs_no_output_type():
    agent, _, paid = with_text_output("pause")
    handler = HandleDeferredToolCalls(lambda ctx, waiting: answer(waiting, True))
    await agent.run("Pay.", capabilities=[handler])
    assert paid == [("refund", 400)]


async def test_a_request_that_a_handler_leaves_is_withdrawn_if_the_run_cannot_pause(run):
    ids = []
    handler = HandleDeferredToolCalls(lambda ctx, waiting: ids.append(approvals(waiting)[0]["id"]))
    agent, bus, paid = with_text_output(ApprovalQueue(), handler)
    with pytest.raises(ConfigError, match="Add DeferredToolRequests"):
        await run(agent, "Pay.")
    assert ((await bus.approvals.get(ids[0])).status, paid) == ("withdrawn", [])


def later() -> str:
    raise ai.CallDeferred


@pytest.mark.parametrize("inline", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        {"email": ADDRESS},
        ai.ToolReturn("Found.", content=ADDRESS, metadata=ADDRESS),
        ai.ModelRetry(ADDRESS),
        ai.ToolFailed(ADDRESS),
    ],
    ids=["data", "ToolReturn", "ModelRetry", "ToolFailed"],
)
async def test_a_result_that_the_application_supplies_is_checked(value, inline):
    results = ai.DeferredToolResults(calls={"c1": value})
    handlers = [HandleDeferredToolCalls(lambda ctx, requests: results)] * inline
    script = [ToolCall("later", {}, "c1"), "Done."]
    agent, model = guarded([PII()], script, *handlers, tools=[later], output_type=PAUSES)
    result = await agent.run("Find.")
    if not inline:
        result = await agent.run(
            message_history=result.all_messages(), deferred_tool_results=results
        )
    assert holds(model.sent, "[EMAIL]")
    assert not holds([result.all_messages(), model.sent], ADDRESS)
