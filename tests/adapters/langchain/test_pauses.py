import asyncio
import dataclasses
import json
import subprocess
import sys
from pathlib import Path
from typing import Annotated

import pytest
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langchain.tools import tool
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import AfterValidator, BaseModel

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, Deny, Guard, ToolCall, ToolResult, guard
from guardbus_langchain import answer, approvals, denial

from .support import NO, SECRET, THREAD, Ends, Forbid, build, holds, run, stored, texts

pytestmark = pytest.mark.anyio


@guard
def large_refunds(call: ToolCall, run):
    if call.args["amount"] > 500:
        return Ask("large", "Over $500.")


def refunding(
    *amounts, guards=(large_refunds,), store=":memory:", approver="pause", **agent_options
):
    paid, records = [], []

    def refund(amount: int) -> str:
        """Pay money back."""
        paid.append(amount)
        return "paid"

    def script(messages):
        return [ToolCall("refund", {"amount": a}) for a in amounts] if len(messages) == 1 else "ok"

    bus = Bus(guards, store=store, approver=approver, observers=[records.append])
    return build(bus, script, [refund], **agent_options)[0], paid, records, bus


def waiting(agent):
    return [
        each
        for task in agent.get_state(THREAD).tasks
        if not task.result
        for each in task.interrupts
    ]


@pytest.mark.parametrize("approved", [True, False])
async def test_an_ask_interrupts_and_the_answer_decides(mode, approved):
    ends = Ends()
    agent, paid, records, _ = refunding(840, 100, guards=[large_refunds, ends])
    await run(agent, "hi", mode)
    (request,) = waiting(agent)
    assert (request.value["tool"], request.value["args"]) == ("refund", {"amount": 840})
    assert request.value["reasons"] == [{"code": "large", "message": "Over $500."}]
    assert paid == [100]
    got = await run(agent, Command(resume=answer(request, approved, by="ada")), mode)
    assert got.reply == "ok"
    assert paid == ([100, 840] if approved else [100])
    assert ends.outcomes == ["paused", "completed"]
    asked, answered = [record for record in records if record.hook == "approval"]
    assert (asked.verdict, answered.hops[0].details) == ("ask", {"by": "ada"})


async def test_approvals_lists_the_guards_requests_as_json_that_can_be_answered():
    agent, paid, _, _ = refunding(600, 700)
    paused = await agent.ainvoke({"messages": ["hi"]}, THREAD)
    listed = json.loads(json.dumps(approvals(paused)))
    first, second = sorted(listed, key=lambda request: request["args"]["amount"])
    assert (first["args"], first["reasons"][0]["code"]) == ({"amount": 600}, "large")

    with pytest.raises(ConfigError, match="edited in place"):
        answer({**first, "args": {"amount": 1}}, True)
    resume = Command(resume=answer(first, True, args={"amount": 250}))
    paused = await agent.ainvoke(resume, THREAD, version="v2")
    assert approvals(paused) == approvals(agent.get_state(THREAD)) == [second]

    result = await agent.ainvoke(Command(resume=answer(second, False)), THREAD)
    assert (approvals(result), paid) == ([], [250])


async def test_approvals_leaves_out_other_interrupts_and_refuses_what_is_no_result():
    agent, _, _, _ = refunding(100, before=[HumanInTheLoopMiddleware({"refund": True})])
    paused = await agent.ainvoke({"messages": ["hi"]}, THREAD)
    assert (len(paused["__interrupt__"]), approvals(paused)) == (1, [])
    with pytest.raises(ConfigError, match="agent's result"):
        approvals(paused["messages"])


async def test_several_requests_are_answered_together_or_in_turn(calling):
    agent, paid, _, _ = refunding(600, 700, 800)
    await run(agent, "hi", calling)
    first, second, third = waiting(agent)
    await run(agent, Command(resume=answer(first, True) | answer(second, False)), calling)
    assert paid == [600]
    assert (await run(agent, Command(resume=answer(third, True)), calling)).reply == "ok"
    assert paid == [600, 800]


async def test_a_second_ask_about_one_call_interrupts_again():
    class Budget(Guard):
        reserves_for = (ToolCall,)

        def reserve(self, attempt, run):
            return Ask("budget")

    agent, paid, _, _ = refunding(840, guards=[large_refunds, Budget()])
    got = await run(agent, "hi")
    for _ in range(2):
        assert paid == []
        got = await run(agent, Command(resume=answer(got.result["__interrupt__"][0], True)))
    assert (paid, got.reply) == ([840], "ok")


async def test_an_old_checkpoint_cannot_spend_an_approval_again():
    agent, paid, _, _ = refunding(840)
    await run(agent, "hi")
    paused, resume = agent.get_state(THREAD).config, answer(waiting(agent)[0], True)
    await run(agent, Command(resume=resume))
    await run(agent, Command(resume=resume), config=paused)
    assert paid == [840]


STOP = Deny("stop", "Stopped.", halt=True)


@guard
async def halts_at_one(call: ToolCall, run):
    if call.args["amount"] == 1:
        await asyncio.sleep(0.01)
        return STOP


async def test_a_halt_beside_an_ask_ends_the_run_without_a_pause(mode):
    agent, paid, _, bus = refunding(840, 1, guards=[large_refunds, halts_at_one])
    got = await run(agent, "hi", mode)
    assert (denial(got.result), waiting(agent), paid) == (STOP, [], [])
    assert await bus.store.keys("grant/") == []


@pytest.mark.parametrize("approved", [True, False])
async def test_a_halt_that_was_queued_behind_a_pause_ends_the_resumed_run(calling, approved):
    agent, paid, _, _ = refunding(840, 1, guards=[large_refunds, halts_at_one])
    await run(agent, "hi", calling, {**THREAD, "max_concurrency": 1})
    got = await run(agent, Command(resume=answer(waiting(agent)[0], approved)), calling)
    assert (denial(got.result), paid) == (STOP, [])


@pytest.mark.parametrize("as_node", [False, True], ids=["agent", "node"])
async def test_a_halt_after_one_answer_is_not_undone_by_the_next(calling, as_node):
    @guard
    def halts(result: ToolResult, run):
        return STOP

    options = {"checkpointer": None} if as_node else {}
    agent, paid, _, _ = refunding(600, 700, guards=[large_refunds, halts], **options)
    if as_node:
        graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        agent = graph.compile(InMemorySaver())
    for request in (await run(agent, "hi", calling)).result["__interrupt__"]:
        got = await run(agent, Command(resume=answer(request, True)), calling)
    assert (denial(got.result), len(paid)) == (STOP, 1)


async def test_a_bare_yes_is_refused_and_the_request_can_still_be_answered():
    agent, paid, _, _ = refunding(840)
    (request,) = (await run(agent, "hi")).result["__interrupt__"]
    with pytest.raises(ConfigError, match=r"answer\(request, True\)"):
        await run(agent, Command(resume=True))
    assert paid == []
    await run(agent, Command(resume=answer(request, True)))
    assert paid == [840]


async def test_a_tools_own_interrupt_is_not_given_our_answer():
    def refund(amount: int) -> str:
        """Ask which account to pay."""
        return interrupt("Which account?")

    bus = Bus([large_refunds], store=":memory:", approver="pause")
    agent, _ = build(bus, [ToolCall("refund", {"amount": 840}), "ok"], [refund])
    (request,) = (await run(agent, "hi")).result["__interrupt__"]
    got = await run(agent, Command(resume=answer(request, True)))
    assert got.result["__interrupt__"][0].value == "Which account?"
    with pytest.raises(ConfigError, match="inline approver"):
        await run(agent, Command(resume="savings"))


@pytest.mark.parametrize("config", [{}, THREAD], ids=["no thread", "a thread"])
async def test_a_pause_without_a_checkpointer_is_refused(mode, config):
    agent, paid, _, bus = refunding(840, checkpointer=None)
    with pytest.raises(ConfigError, match="Pass checkpointer="):
        await run(agent, "hi", mode, config)
    assert (paid, await bus.store.keys("grant/")) == ([], [])


def results(agent):
    return [message.text for message in stored(agent) if message.type == "tool"]


@pytest.mark.parametrize("durability", ["sync", "async", "exit"])
async def test_new_input_withdraws_a_request_and_keeps_its_siblings_result(durability):
    agent, paid, _, bus = refunding(840, 100)
    paused = await agent.ainvoke({"messages": ["hi"]}, THREAD, durability=durability)
    await agent.ainvoke({"messages": ["never mind"]}, THREAD, durability=durability)
    withdrawn, sibling = results(agent)
    assert (json.loads(withdrawn)["error"]["code"], sibling) == ("approval_withdrawn", "paid")
    assert texts(stored(agent))[-2:] == ["never mind", "ok"]
    assert (paid, await bus.store.keys("grant/")) == ([100], [])
    await run(agent, Command(resume=answer(paused["__interrupt__"][0], True)))
    assert paid == [100]


async def test_a_withdrawn_request_cannot_be_approved_from_its_old_checkpoint(mode):
    agent, paid, _, _ = refunding(840)
    await run(agent, "hi", mode)
    paused, resume = agent.get_state(THREAD).config, answer(waiting(agent)[0], True)
    assert (await run(agent, "never mind", mode)).reply == "ok"
    await run(agent, Command(resume=resume), mode, paused)
    assert paid == []


@pytest.mark.parametrize("hook", ["on_input", "before_model"])
async def test_a_denied_input_past_a_request_leaves_the_thread_usable(calling, hook):
    agent, paid, _, _ = refunding(840, 100, guards=[large_refunds, Forbid(hook)])
    await run(agent, "hi", calling)
    assert denial((await run(agent, SECRET, calling)).result) == NO
    assert (await run(agent, "never mind", calling)).reply == "ok"
    assert ("approval_withdrawn" in results(agent)[0], results(agent)[1:]) == (True, ["paid"])
    assert (paid, holds(stored(agent))) == ([100], False)


@pytest.mark.parametrize("amount", [100, 840], ids=["unasked", "approved"])
async def test_a_call_that_raised_is_never_reported_as_withdrawn(calling, amount):
    def refund(amount: int) -> str:
        """Fail halfway."""
        raise ConnectionError

    async def fail():
        got = await run(agent, "hi", calling)
        await run(agent, Command(resume=answer(got.result["__interrupt__"][0], True)), calling)

    bus = Bus([large_refunds], store=":memory:", approver="pause")
    agent, _ = build(bus, [ToolCall("refund", {"amount": amount}), "ok"], [refund])
    with pytest.raises(ConnectionError):
        await fail()
    assert (await run(agent, "and now?", calling)).reply == "ok"
    assert "outcome_unknown" in results(agent)[0]


async def test_an_answer_that_is_sent_to_another_thread_is_refused(calling):
    agent, paid, _, _ = refunding(840)
    await run(agent, "hi", calling)
    resume = Command(resume=answer(waiting(agent)[0], True))
    with pytest.raises(ConfigError, match="thread_id that paused"):
        await run(agent, resume, calling, {"configurable": {"thread_id": "t-2"}})
    assert paid == []
    await run(agent, resume, calling)
    assert paid == [840]


async def test_an_answer_without_a_command_is_refused_and_the_thread_stays_usable(calling):
    agent, paid, _, _ = refunding(840)
    await run(agent, "hi", calling)
    with pytest.raises(ConfigError, match=r"Command\(resume="):
        await run(agent, answer(waiting(agent)[0], True), calling)
    assert ((await run(agent, "hello?", calling)).reply, paid) == ("ok", [])


async def test_answer_takes_only_a_request_and_a_bool():
    agent, _, _, _ = refunding(840)
    (request,) = (await run(agent, "hi")).result["__interrupt__"]
    for arguments in (request, "yes"), (request.value, True), (None, True):
        with pytest.raises(ConfigError):
            answer(*arguments)


@pytest.mark.parametrize("as_node", [False, True], ids=["agent", "node"])
async def test_queued_requests_are_decided_in_turn_and_none_is_asked_twice(mode, as_node):
    options = {"checkpointer": None} if as_node else {}
    agent, paid, records, bus = refunding(600, 700, 800, approver=ApprovalQueue(), **options)
    if as_node:
        graph = StateGraph(MessagesState).add_node("agent", agent).add_edge(START, "agent")
        agent = graph.compile(InMemorySaver())
    await run(agent, "hi", mode)
    first, *others = sorted(await bus.approvals.pending(), key=lambda r: r.call.args["amount"])
    await run(agent, Command(resume=answer(await bus.approvals.decide(first, True))), mode)
    assert paid == [600]
    assert {each.id for each in await bus.approvals.pending()} == {each.id for each in others}
    edited = answer(await bus.approvals.decide(others[0], True, args={"amount": 7}))
    rejected = answer(await bus.approvals.decide(others[1], False))
    got = await run(agent, Command(resume=json.loads(json.dumps(edited | rejected))), mode)
    assert (got.reply, paid) == ("ok", [600, 7])
    assert [r.verdict for r in records if r.hook == "approval"].count("ask") == 3


async def test_a_halt_after_one_decision_takes_the_other_requests_out_of_the_queue():
    @guard
    def halts(result: ToolResult, run):
        return STOP

    agent, paid, _, bus = refunding(
        600, 700, guards=[large_refunds, halts], approver=ApprovalQueue()
    )
    await run(agent, "hi")
    decided = await bus.approvals.decide((await bus.approvals.pending())[0], True)
    got = await run(agent, Command(resume=answer(decided)))
    assert (denial(got.result), len(paid), await bus.approvals.pending()) == (STOP, 1, [])


async def test_a_decision_for_another_thread_leaves_this_ones_request_waiting(mode):
    agent, paid, _, bus = refunding(840, approver=ApprovalQueue())
    await run(agent, "hi", mode, {"configurable": {"thread_id": "t-2"}})
    await run(agent, "hi", mode)
    stray, own = [await bus.approvals.decide(r, True) for r in await bus.approvals.pending()]
    with pytest.raises(ConfigError, match="another thread"):
        await run(agent, Command(resume=answer(stray)), mode)
    assert paid == []
    assert ((await run(agent, Command(resume=answer(own)), mode)).reply, paid) == ("ok", [840])


async def test_with_no_checkpointer_a_queued_request_is_withdrawn():
    agent, paid, _, bus = refunding(840, approver=ApprovalQueue(), checkpointer=None)
    got = await run(agent, "hi")
    assert "approval_pending" in got.result["messages"][-2].text
    assert (paid, await bus.approvals.pending()) == ([], [])


async def test_an_edit_that_only_the_tools_validator_refuses_leaves_the_request_waiting(calling):
    paid = []

    class Refund(BaseModel):
        amount: Annotated[int, AfterValidator(lambda n: n if n % 10 == 0 else int("odd"))]

    @tool(args_schema=Refund)
    def refund(amount):
        """Pay money back."""
        paid.append(amount)

    bus = Bus([large_refunds], store=":memory:", approver="pause")
    agent, _ = build(bus, [ToolCall("refund", {"amount": 840}), "ok"], [refund])
    await run(agent, "hi", calling)
    [request] = waiting(agent)
    with pytest.raises(ConfigError, match="do not fit refund"):
        await run(agent, Command(resume=answer(request, True, args={"amount": 7})), calling)
    await run(agent, Command(resume=answer(request, True, args={"amount": 70})), calling)
    assert paid == [70]


async def test_an_edit_in_place_is_refused_in_a_request_that_has_no_digest():
    agent, paid, _, _ = refunding(840)
    [request] = (await run(agent, "hi")).result["__interrupt__"]
    del request.value["digest"]
    request.value["args"]["amount"] = 250
    with pytest.raises(ConfigError, match="args="):
        await run(agent, Command(resume=answer(request, True)))
    await run(agent, Command(resume=answer(request, True, args={"amount": 250})))
    assert paid == [250]


async def test_only_an_answer_that_an_older_process_would_misread_has_a_new_version():
    agent, _, _, _ = refunding(840)
    [request] = (await run(agent, "hi")).result["__interrupt__"]
    answers = answer(request, True), answer(request, True, args={"amount": 1})
    assert [each[request.id]["version"] for each in answers] == [1, 2]


def in_folder(folder, inputs):
    with SqliteSaver.from_conn_string(str(Path(folder, "graph.db"))) as saver:
        agent, paid, _, bus = refunding(840, store=Path(folder, "bus.db"), checkpointer=saver)
        result = agent.invoke(inputs, THREAD)
    asyncio.run(bus.aclose())
    return result, paid


def test_another_process_resumes_the_run(tmp_path):
    result, paid = in_folder(tmp_path, {"messages": ["hi"]})
    request = json.dumps(dataclasses.asdict(result["__interrupt__"][0]))
    code = (
        f"from {__name__} import *\n"
        "resume = answer(json.loads(sys.argv[2]), True)\n"
        "result, paid = in_folder(sys.argv[1], Command(resume=resume))\n"
        "print(paid, result['messages'][-1].text)"
    )
    command = [sys.executable, "-c", code, str(tmp_path), request]
    printed = subprocess.check_output(command, cwd=Path(__file__).parents[3], text=True)
    assert (paid, printed.strip()) == ([], "[840] ok")
