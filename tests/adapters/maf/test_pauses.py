"""Pauses, and the gaps that they and failures leave in a history."""

import json
from dataclasses import replace
from datetime import date

import pytest
from agent_framework import (
    AgentExecutor,
    AgentSession,
    Content,
    FileHistoryProvider,
    InMemoryHistoryProvider,
    Message,
    WorkflowBuilder,
    tool,
)

from guardbus import Ask, Bus, ConfigError, Deny, HoldBack, Rewrite, ToolCall
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    hooked,
    redacts_secret,
    texts,
)
from guardbus_maf import answer, approvals
from tests.contract.drivers.maf import entries

from .support import guarded, history, run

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


async def paused(agent, streamed=False):
    session = agent.create_session()
    return session, (await run(agent, "hi", streamed, session=session))[0].user_input_requests


TWO = [SCRIPT[0], ToolCall("refund", {"amount": 6})]


async def test_a_resumed_call_is_checked_and_run_with_the_types_that_the_tool_declares():
    def book(on: date, note: str) -> str:
        booked.append((on, note))
        return "booked"

    booked, seen = [], []
    notes = hooked(before_tool=lambda call, run: seen.append(call.args["on"]))
    script = [ToolCall("book", {"on": "2030-01-02", "note": SECRET}), "Done."]
    agent = guarded(pausing(notes, hooked(before_tool=redacts_secret)), script, tools=[book])
    session, [request] = await paused(agent)
    await agent.run(answer(request, True), session=session)
    assert (seen, booked) == ([date(2030, 1, 2)] * 2, [(date(2030, 1, 2), "[X]")])


async def test_a_resumed_run_that_has_gained_a_hosted_tool_runs_nothing():
    tools = Tools()
    agent = guarded(pausing(), SCRIPT, tools=tools.all)
    session, [request] = await paused(agent)
    with pytest.raises(ConfigError, match="hosted_tools=True"):
        await agent.run(answer(request, True), session=session, tools=[{"type": "web_search"}])
    assert tools.ran == []


async def test_an_answer_with_more_to_say_gets_a_reply_while_others_still_wait():
    agent = guarded(pausing(), [TWO, "Noted."], tools=Tools().all)
    session, [first, _] = await paused(agent)
    assert (await agent.run([answer(first, True), "and why?"], session=session)).text == "Noted."


async def test_an_older_unanswered_request_does_not_hold_up_a_later_one():
    agent = guarded(pausing(), [*TWO, "Done."], tools=Tools().all)
    session, _ = await paused(agent)
    [later] = (await agent.run("another", session=session)).user_input_requests
    assert (await agent.run(answer(later, True), session=session)).text == "Done."


async def test_a_halt_after_one_answer_does_not_ask_for_the_others():
    halts = hooked(after_tool=lambda result, run: Deny("stop", halt=True))
    agent = guarded(pausing(halts), [TWO], tools=Tools().all)
    session, [first, _] = await paused(agent)
    assert (await agent.run(answer(first, True), session=session)).user_input_requests == []


async def test_a_call_that_pauses_a_second_time_stays_in_its_batch():
    def reserve(attempt, run):
        return Ask("over_cap") if attempt.call == replace(TWO[0], id="call_1") else None

    agent = guarded(pausing(hooked(reserve=reserve)), [TWO, "Done."], tools=Tools().all)
    session, [first, second] = await paused(agent)
    [again] = (await agent.run(answer(first, True), session=session)).user_input_requests
    response = await agent.run(answer(again, True), session=session)
    assert [request.id for request in response.user_input_requests] == [second.id]


async def test_a_request_that_is_withdrawn_is_not_kept_in_the_session():
    halts = hooked(
        before_tool=lambda c, run: Deny("no", halt=True) if c.args["amount"] > 5 else None
    )
    session, _ = await paused(guarded(pausing(halts), [TWO], tools=Tools().all))
    assert "paused" not in session.state["guardbus"]


async def test_the_batch_deny_of_a_rejected_call_is_not_kept_in_the_session():
    refund = tool(Tools().all[1], approval_mode="always_require")
    agent = guarded([hooked(before_batch=lambda batch, run: NO)], SCRIPT, tools=[refund])
    session, [request] = await paused(agent)
    kept = {"code": NO.code, "message": NO.message}  # as 0.1 reads it, in a rolling deploy
    assert session.state["guardbus"]["refused"] == {request.function_call.call_id: kept}
    await agent.run(answer(request, False), session=session)
    assert session.state["guardbus"].keys().isdisjoint({"refused", "snapshots"})


async def test_mending_a_gap_in_a_request_leaves_the_stored_history_alone(per_call):
    tools = Tools()
    agent = guarded(pausing(), [SCRIPT[0], "Waiting."], tools=tools.all, per_call=per_call)
    given = Message("assistant", ["Paying.", Content.from_function_call("old", "refund")])
    session, _ = await paused(agent)
    await agent.run([given, Message("user", ["well?"])], session=session)
    assert "old" in [entry.call_id for entry in entries(history(session))]


async def test_a_call_stays_in_place_if_more_of_its_reply_comes_before_the_result():
    agent = guarded(pausing(), [SCRIPT[0], "Fine."], tools=Tools().all)
    given = [
        Message("assistant", [Content.from_function_call("old", "lookup")]),
        Message("assistant", ["Looking."]),
        Message("tool", [Content.from_function_result("old", result="found")]),
    ]
    session, _ = await paused(agent)
    await agent.run(given, session=session)
    kinds = [entry.kind for entry in entries(agent.client.requests[-1])]
    assert kinds[-3:] == ["call", "assistant", "result"]


async def test_a_reader_that_leaves_at_a_request_can_still_answer_it():
    tools = Tools()
    agent = guarded(pausing(), SCRIPT, tools=tools.all)
    session = agent.create_session()
    async with agent.run("hi", stream=True, session=session) as stream:
        while not (requests := (await anext(stream)).user_input_requests):
            pass
    assert "function_call" in [c.type for message in history(session) for c in message.contents]
    assert (await agent.run(answer(requests[0], True), session=session)).text == "Done."
    assert tools.ran == [("refund", 5)]


async def test_a_request_of_mafs_own_stays_when_a_reply_is_put_back_in_order():
    refund = tool(Tools().all[1], approval_mode="always_require")
    reply = [Content.from_text_reasoning(text="Hmm."), "Here is a long opening. " * 3, SCRIPT[0]]
    guard = hooked(on_output=allows, gate=lambda run: HoldBack(SECRET))
    _, requests = await paused(guarded([guard], [reply], tools=[refund]), streamed=True)
    assert len(requests) == 1


async def test_a_pause_stores_no_result_with_a_provider_that_keeps_no_inputs():
    asks = hooked(before_tool=lambda call, run: Ask("large") if call.name == "refund" else None)
    bus = Bus([asks], store=":memory:", approver="pause")
    replies = InMemoryHistoryProvider("replies", load_messages=False, store_inputs=False)
    providers = [InMemoryHistoryProvider(), replies]
    script = [[SCRIPT[0], ToolCall("dossier")]]
    agent = guarded(bus, script, tools=Tools().all, per_call=True, context_providers=providers)
    session, _ = await paused(agent)
    assert [message.role for message in session.state["replies"]["messages"]] == ["assistant"]


async def test_an_approved_rewrite_runs_even_if_the_tool_converts_its_values():
    tools = Tools()
    spells = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"amount": "4"})))
    agent = guarded(pausing(spells), SCRIPT, tools=tools.all)
    session, [request] = await paused(agent)
    await agent.run(answer(request, True), session=session)
    assert tools.ran == [("refund", 4)]


@pytest.mark.parametrize("asker", ["guard", "framework"])
async def test_a_request_edited_in_place_is_refused_however_it_is_answered(asker):
    paid = []

    @tool(approval_mode="always_require" if asker == "framework" else "never_require")
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    bus = pausing() if asker == "guard" else Bus([hooked(before_tool=allows)])
    agent = guarded(bus, SCRIPT, tools=[refund])
    session = agent.create_session()
    [request] = (await agent.run("hi", session=session)).user_input_requests
    untouched = request.to_dict()
    request.function_call.arguments = '{"amount": 3}'
    with pytest.raises(ConfigError, match="args="):
        await agent.run(request.to_function_approval_response(True), session=session)
    assert paid == []
    await agent.run(answer(untouched, True), session=session)
    assert paid == [5]


async def test_an_edit_and_a_note_wait_in_the_session_for_the_rest_of_the_batch(streamed, per_call):
    paid = []

    @tool(approval_mode="always_require")
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    script = [[ToolCall("refund", {"amount": amount}) for amount in (5, 6, 7)], "Done."]
    agent = guarded([hooked(after_tool=redacts_secret)], script, tools=[refund], per_call=per_call)
    session = agent.create_session()
    first, second, third = (await run(agent, "hi", streamed, session=session))[
        0
    ].user_input_requests
    for given in (
        answer(first, True, args={"amount": 2}),
        answer(second, False, note=f"Not for {SECRET}."),
        answer(third, True),
    ):
        await run(agent, given, streamed, session=session)
        assert SECRET not in str(session.to_dict())
        session = AgentSession.from_dict(session.to_dict())
    assert sorted(paid) == [2, 7]
    assert "Not for [X]." in str(texts(entries(agent.client.requests[-1]), "result"))
    assert "Not for [X]." in str(session.to_dict()["state"]["in_memory"])


@pytest.mark.parametrize("streamed", [False, True])
async def test_a_listed_request_is_json_that_resumes_the_run_unless_it_is_edited_in_place(streamed):
    tools = Tools()
    agent = guarded(pausing(), SCRIPT, tools=tools.all)
    session = agent.create_session()
    paused, _ = await run(agent, "Refund.", streamed, session=session)
    [request] = json.loads(json.dumps(approvals(paused)))
    assert (request["tool"], request["args"], tools.ran) == ("refund", {"amount": 5}, [])
    assert [reason["code"] for reason in request["reasons"]] == ["large"]
    with pytest.raises(ConfigError, match="edited in place"):
        answer({**request, "args": {"amount": 1}}, True)

    done, _ = await run(agent, answer(request, True), streamed, session=session)
    assert (len(tools.ran), approvals(done)) == (1, [])
    with pytest.raises(ConfigError, match="takes the response"):
        approvals(done.text)
