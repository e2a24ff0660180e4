"""Pauses, and the gaps that they and failures leave in a history."""

import json
from dataclasses import replace

import pytest
from agent_framework import AgentExecutor, AgentSession, FileHistoryProvider, WorkflowBuilder, tool

from guardbus import Ask, Bus, ConfigError, Rewrite, ToolCall
from guardbus_maf import answer
from tests.contract.drivers.maf import entries
from tests.contract.support import NO, SECRET, Tools, allows, blocks_secret, hooked, texts

from .support import guarded, run

pytestmark = pytest.mark.anyio

SCRIPT = [ToolCall("refund", {"amount": 5}), "Done."]


def pausing(*guards):
    asks = hooked(before_tool=lambda call, run: Ask("large"))
    return Bus([*guards, asks], store=":memory:", approver="pause")


async def approved_by_hand(guard, streamed, per_call):
    """Approves every request about a tool that MAF itself always asks about."""
    paid, shown = [], []

    @tool(approval_mode="always_require")
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    agent = guarded([guard], SCRIPT, tools=[refund], per_call=per_call)
    session = agent.create_session()
    response, _ = await run(agent, "hi", streamed, session=session)
    while response.user_input_requests:
        [request] = response.user_input_requests
        shown.append(request.function_call.parse_arguments()["amount"])
        session = type(session).from_dict(session.to_dict())
        response, _ = await run(agent, answer(request, True), streamed, session=session)
    assert response.text == "Done."
    return shown, paid


async def test_a_batch_deny_outlasts_mafs_own_pause(streamed, per_call):
    guard = hooked(before_batch=lambda batch, run: NO)
    assert await approved_by_hand(guard, streamed, per_call) == ([5], [])


async def test_a_rewrite_after_mafs_own_approval_is_shown_to_the_approver(streamed, per_call):
    def less_one(call, run):
        return Rewrite(ToolCall(call.name, {"amount": call.args["amount"] - 1}, call.id))

    assert await approved_by_hand(hooked(before_tool=less_one), streamed, per_call) == ([5, 4], [4])


@pytest.mark.parametrize("approved", [True, False])
async def test_a_late_answer_puts_the_call_beside_its_result(streamed, per_call, approved):
    tools = Tools()
    asks = hooked(before_tool=lambda call, run: Ask("large") if call.name == "refund" else None)
    script = [[SCRIPT[0], ToolCall("lookup", {"query": "q"})], "Waiting.", "Done.", "Bye."]
    bus = Bus([asks], store=":memory:", approver="pause")
    agent = guarded(bus, script, tools=tools.all, per_call=per_call)
    session = agent.create_session()
    [request] = (await run(agent, "hi", streamed, session=session))[0].user_input_requests
    for text in ("any news?", answer(request, approved), "thanks"):
        await run(agent, text, streamed, session=session)
    assert tools.ran == [("lookup", "q")] + [("refund", 5)] * approved
    exchange = [
        "user",
        "call",
        "result",
        "user",
        "assistant",
        "call",
        "result",
        "assistant",
        "user",
    ]
    assert [entry.kind for entry in entries(agent.client.requests[-1])] == exchange


@pytest.mark.filterwarnings("ignore:.*experimental")
async def test_an_answer_sent_twice_leaves_a_shared_history_usable(streamed, per_call, tmp_path):
    tools = Tools()
    files = FileHistoryProvider(tmp_path)
    script = [*SCRIPT, "Done.", "Bye."]
    agent = guarded(
        pausing(), script, tools=tools.all, per_call=per_call, context_providers=[files]
    )
    session = agent.create_session()
    [request] = (await run(agent, "hi", streamed, session=session))[0].user_input_requests
    for copy in [AgentSession.from_dict(session.to_dict()) for _ in range(2)]:
        await run(agent, answer(request, True), streamed, session=copy)
    await run(agent, "thanks", streamed, session=copy)
    assert tools.ran == [("refund", 5)]
    assert texts(entries(agent.client.requests[-1]), "result") == ["refunded 5"]


async def test_a_model_failure_after_a_tool_leaves_the_conversation_usable(streamed, per_call):
    script = [SCRIPT[0], TimeoutError(), "Fine."]
    agent = guarded([hooked(on_input=allows)], script, tools=Tools().all, per_call=per_call)
    session = agent.create_session()
    with pytest.raises(TimeoutError):
        await run(agent, "hi", streamed, session=session)
    assert (await run(agent, "and now?", streamed, session=session))[0].text == "Fine."


async def test_a_rejection_counts_even_if_the_text_beside_it_is_denied(streamed):
    tools = Tools()
    agent = guarded(pausing(hooked(on_input=blocks_secret)), SCRIPT, tools=tools.all)
    session = agent.create_session()
    [request] = (await run(agent, "hi", streamed, session=session))[0].user_input_requests
    for reply in ([answer(request, False), SECRET], answer(request, True)):
        await run(agent, reply, streamed, session=session)
    assert tools.ran == []


async def test_a_pause_and_its_answer_both_need_the_session(streamed):
    tools = Tools()
    agent = guarded(pausing(), [SCRIPT[0]] * 2, tools=tools.all)
    with pytest.raises(ConfigError, match="Pass a session"):
        await run(agent, "hi", streamed)
    response, _ = await run(agent, "hi", streamed, session=agent.create_session())
    yes = answer(response.user_input_requests[0].to_dict(), True)
    for other in (None, agent.create_session()):
        with pytest.raises(ConfigError, match="the session that paused"):
            await run(agent, yes, streamed, session=other)
    assert tools.ran == []


async def test_an_answer_on_a_bus_with_another_store_says_so(streamed):
    tools = Tools()
    agent = guarded(pausing(), SCRIPT, tools=tools.all)
    session = agent.create_session()
    response, _ = await run(agent, "hi", streamed, session=session)
    saved, yes = json.dumps(session.to_dict()), answer(response.user_input_requests[0], True)
    elsewhere = guarded(pausing(), ["Done."], tools=tools.all)
    with pytest.raises(ConfigError, match="another store"):
        await run(elsewhere, yes, streamed, session=session)
    assert tools.ran == []
    await run(agent, yes, streamed, session=AgentSession.from_dict(json.loads(saved)))
    assert tools.ran == [("refund", 5)]


async def test_a_halt_after_one_answer_voids_the_other_request(streamed, per_call):
    tools = Tools()
    halts = hooked(after_tool=lambda result, run: replace(NO, halt=True))
    script = [[SCRIPT[0], ToolCall("refund", {"amount": 9})], "Nothing more was paid."]
    agent = guarded(pausing(halts), script, tools=tools.all, per_call=per_call)
    session = agent.create_session()
    response, _ = await run(agent, "hi", streamed, session=session)
    for request in response.user_input_requests:
        response, _ = await run(agent, answer(request, True), streamed, session=session)
    assert (tools.ran, response.text) == ([("refund", 5)], "Nothing more was paid.")


@pytest.mark.parametrize("request_", ["call_1", {"id": "call_1"}, None])
def test_answer_takes_only_a_request(request_):
    with pytest.raises(ConfigError, match="user_input_requests"):
        answer(request_, True)


async def test_a_workflow_pauses_and_takes_the_same_answer():
    tools = Tools()
    clerk = AgentExecutor(guarded(pausing(), SCRIPT, tools=tools.all, name="clerk"))
    workflow = WorkflowBuilder(start_executor=clerk).build()
    [asked] = (await workflow.run("hi")).get_request_info_events()
    await workflow.run(responses={asked.request_id: answer(asked.data, True)})
    assert tools.ran == [("refund", 5)]


async def test_a_repeated_answer_gets_the_other_request_again_and_calls_no_model(
    streamed, per_call
):
    tools = Tools()
    script = [[SCRIPT[0], ToolCall("refund", {"amount": 6})], "Done."]
    agent = guarded(pausing(), script, tools=tools.all, per_call=per_call)
    session = agent.create_session()
    first, second = (await run(agent, "hi", streamed, session=session))[0].user_input_requests
    for _ in range(2):
        response, _ = await run(agent, answer(first, True), streamed, session=session)
        assert [request.id for request in response.user_input_requests] == [second.id]
    assert (await run(agent, answer(second, True), streamed, session=session))[0].text == "Done."
    assert tools.ran == [("refund", 5), ("refund", 6)]
