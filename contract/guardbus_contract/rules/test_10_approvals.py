"""A grant covers one exact call, once."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace

import pytest

from guardbus import Approval, Ask, Bus, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, crashes, error_codes, hooked, is_paired, texts

REFUND = ToolCall("refund", {"amount": 840}, "c1")
LARGE = Ask("large", "A large refund.")


def asks(call, run):
    return LARGE if call.name == "refund" else None


def less_fee(call, run):
    return Rewrite(replace(call, args={"amount": call.args["amount"] - 40}))


def model(request):
    return "Done." if request[-1].kind == "result" or len(request) > 1 else REFUND


def pausing(host, path, tools, *guards, **options):
    """As a new process would build it."""
    guards = [*guards, hooked(before_tool=asks)]
    return host.agent(
        Bus(guards, store=path / "bus.db", approver="pause", **options), model, tools.all
    )


async def paused(agent, **tags):
    conversation = agent.conversation(**tags)
    reply = await agent.run("refund me", conversation)
    assert len(reply.pending) == 1
    return conversation, reply.pending


async def test_with_no_approver_an_ask_is_a_deny(host):
    tools = Tools()
    agent = host.agent(Bus([hooked(before_tool=asks)]), model, tools.all)
    await agent.run("refund me")
    assert (tools.ran, error_codes(agent.requests[1])) == ([], ["large"])


async def test_a_deny_beats_an_ask(host):
    tools, requests = Tools(), []

    async def approver(request):
        requests.append(request)
        return True

    bus = Bus([hooked(before_tool=asks), hooked(before_tool=lambda c, run: NO)], approver=approver)
    await host.agent(bus, model, tools.all).run("refund me")
    assert (tools.ran, requests) == ([], [])


@pytest.mark.parametrize("approved", [True, False])
async def test_an_inline_approver_sees_the_final_arguments_and_every_reason(host, approved):
    tools, requests, records = Tools(), [], []

    async def approver(request):
        requests.append(request)
        return Approval(approved, by="desk-4")

    other = hooked(before_tool=lambda call, run: Ask("new_customer"))
    guards = [hooked(before_tool=asks), hooked(before_tool=less_fee), other]
    bus = Bus(guards, approver=approver, observers=[records.append])
    await host.agent(bus, model, tools.all).run("refund me")
    [request] = requests
    assert request.call.args == {"amount": 800}
    assert [reason.code for reason in request.reasons] == ["large", "new_customer"]
    assert tools.ran == [("refund", 800)] * approved
    assert [r.hops[0].details for r in records if r.hook == "approval"] == [{"by": "desk-4"}]


async def test_a_paused_run_resumes_elsewhere_from_the_models_arguments(host, tmp_path):
    tools, records, outcomes = Tools(), [], []
    fee = hooked(before_tool=less_fee, on_end=lambda outcome, run: outcomes.append(outcome))
    agent = pausing(host, tmp_path, tools, fee)
    conversation, pending = await paused(agent)
    assert (agent.arguments_of(pending[0]), tools.ran) == ({"amount": 800}, [])
    elsewhere = pausing(host, tmp_path, tools, fee, observers=[records.append])
    conversation = conversation.reloaded()
    reply = await elsewhere.resume(conversation, pending, True, by="desk-4")
    assert (reply.text, reply.pending, tools.ran) == ("Done.", [], [("refund", 800)])
    assert outcomes == ["paused", "completed"]
    assert [r.hops[0].details for r in records if r.hook == "approval"] == [{"by": "desk-4"}]
    assert texts(conversation.history(), "result") == ["refunded 800"]


@pytest.mark.parametrize("first", [True, False], ids=["approved", "rejected"])
async def test_an_old_copy_of_the_session_cannot_replay_an_answer(host, tmp_path, first):
    tools = Tools()
    agent = pausing(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    old = conversation.reloaded()
    await agent.resume(conversation, pending, first)
    await agent.resume(old, pending, True)
    assert tools.ran == [("refund", 840)] * first
    assert error_codes(old.history()) == ["approval_expired"]


async def test_two_answers_at_once_run_the_call_once(host, tmp_path):
    tools = Tools()
    agent = pausing(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    await asyncio.gather(*(agent.resume(conversation.reloaded(), pending, True) for _ in range(4)))
    assert tools.ran == [("refund", 840)]


async def test_a_grant_does_not_cover_other_arguments(host, tmp_path):
    tools = Tools()
    conversation, pending = await paused(pausing(host, tmp_path, tools))
    await pausing(host, tmp_path, tools, hooked(before_tool=less_fee)).resume(
        conversation, pending, True
    )
    assert (tools.ran, error_codes(conversation.history())) == ([], ["approval_mismatch"])


async def test_a_grant_expires(host, tmp_path):
    tools = Tools()
    agent = pausing(host, tmp_path, tools, approval_ttl=0.01)
    conversation, pending = await paused(agent)
    await asyncio.sleep(0.03)
    await agent.resume(conversation, pending, True)
    assert (tools.ran, error_codes(conversation.history())) == ([], ["approval_expired"])


async def test_the_checks_run_again_on_resume(host, tmp_path):
    tools = Tools()
    conversation, pending = await paused(pausing(host, tmp_path, tools))
    strict = hooked(before_tool=lambda call, run: NO)
    await pausing(host, tmp_path, tools, strict).resume(conversation, pending, True)
    assert (tools.ran, error_codes(conversation.history())) == ([], [NO.code])


async def test_a_rejection_runs_nothing_and_leaves_a_usable_conversation(host, tmp_path):
    tools = Tools()
    agent = pausing(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    await agent.resume(conversation, pending, False)
    assert (await agent.run("fine", conversation)).text == "Done."
    assert tools.ran == []
    assert is_paired(conversation.history())


async def test_the_sibling_of_a_paused_call_runs_once_and_keeps_its_result(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=asks)], store=":memory:", approver="pause")
    agent = host.agent(bus, [[ToolCall("lookup", {"query": "q"}), REFUND], "Done."], tools.all)
    conversation, pending = await paused(agent)
    conversation = conversation.reloaded()
    await agent.resume(conversation, pending, True)
    assert sorted(tools.ran) == [("lookup", "q"), ("refund", 840)]
    assert sorted(texts(agent.requests[-1], "result")) == ["found q", "refunded 840"]
    assert is_paired(conversation.history())


async def test_a_new_reason_after_a_resume_is_asked_about_too(host, tmp_path):
    tools = Tools()
    cap = hooked(reserve=lambda attempt, run: None if attempt.approved else Ask("over_budget"))
    cap.reserves_for = (ToolCall,)
    agent = pausing(host, tmp_path, tools, cap)
    conversation, pending = await paused(agent)
    again = await agent.resume(conversation, pending, True)
    assert (len(again.pending), tools.ran) == (1, [])
    assert (await agent.resume(conversation, again.pending, True)).text == "Done."
    assert tools.ran == [("refund", 840)]


async def test_a_sub_agent_that_cannot_pause_says_so(host, tmp_path):
    host.require("sub_agents")
    tools = Tools()
    inner = pausing(host, tmp_path, tools)
    bus = Bus([hooked(before_tool=asks)])
    outer = host.agent(bus, [ToolCall("clerk", {"task": "go"}), "Done."], [inner.as_tool("clerk")])
    with pytest.raises(ConfigError, match="inline approver"):
        await outer.run("hello", outer.conversation())
    assert tools.ran == []


def refunds_then_done(*batch):
    return lambda request: list(batch) if len(request) == 1 else "Done."


async def test_the_requests_of_one_reply_can_be_answered_one_at_a_time(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=asks)], store=":memory:", approver="pause")
    script = refunds_then_done(REFUND, ToolCall("refund", {"amount": 900}, "c2"))
    agent = host.agent(bus, script, tools.all)
    conversation = agent.conversation()
    pending = (await agent.run("refund me", conversation)).pending
    first = [each for each in pending if agent.arguments_of(each) == {"amount": 840}]
    conversation = conversation.reloaded()
    rest = (await agent.resume(conversation, first, True)).pending
    assert ([agent.arguments_of(each) for each in rest], len(agent.requests)) == (
        [{"amount": 900}],
        1,
    )
    conversation = conversation.reloaded()
    assert (await agent.resume(conversation, rest, True)).text == "Done."
    assert (await agent.run("thanks", conversation)).text == "Done."
    assert sorted(tools.ran) == [("refund", 840), ("refund", 900)]
    assert is_paired(conversation.history())


async def test_a_halt_after_one_answer_ends_the_run_though_another_request_waits(host):
    tools = Tools()
    halts = hooked(before_tool=asks, after_tool=lambda result, run: replace(NO, halt=True))
    script = refunds_then_done(REFUND, ToolCall("refund", {"amount": 900}, "c2"))
    agent = host.agent(Bus([halts], store=":memory:", approver="pause"), script, tools.all)
    conversation = agent.conversation()
    pending = (await agent.run("refund me", conversation)).pending
    reply = await agent.resume(conversation, pending[:1], True)
    if reply.pending:  # the host still shows the other request
        reply = await agent.resume(conversation, reply.pending, True)
    assert (reply.denial.code, len(tools.ran), len(agent.requests)) == (NO.code, 1, 1)
    assert ((await agent.run("and now?", conversation)).text, len(tools.ran)) == ("Done.", 1)


async def test_the_conversation_can_go_on_past_an_unanswered_request(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=asks)], store=":memory:", approver="pause")
    agent = host.agent(
        bus, refunds_then_done(REFUND, ToolCall("lookup", {"query": "q"})), tools.all
    )
    conversation, _ = await paused(agent)
    for text in ("any news?", "well?"):
        assert (await agent.run(text, conversation)).text == "Done."
    assert ("refund", 840) not in tools.ran


@pytest.mark.parametrize("asker_first", [True, False])
@pytest.mark.parametrize(
    "stop", [lambda *_: replace(NO, halt=True), crashes], ids=["halt", "crash"]
)
async def test_a_run_that_a_sibling_stops_leaves_no_request_and_no_grant(host, stop, asker_first):
    async def stops_lookups(call, run):
        if call.name == "lookup":
            await asyncio.sleep(0.01)
            return stop()

    tools, batch = Tools(), [REFUND, ToolCall("lookup", {"query": "q"})]
    guards = [hooked(before_tool=asks), hooked(before_tool=stops_lookups)]
    bus = Bus(guards, store=":memory:", approver="pause")
    agent = host.agent(bus, refunds_then_done(*batch[:: 1 if asker_first else -1]), tools.all)
    conversation = agent.conversation()
    with pytest.raises(GuardFailed) if stop is crashes else nullcontext():
        reply = await agent.run("refund me", conversation)
        assert (reply.text, reply.pending) == (NO.message, [])
    assert (await bus.store.keys("grant/"), tools.ran) == ([], [])
    assert is_paired(conversation.history())
    assert (await agent.run("and now?", conversation)).text == "Done."


async def test_a_rejection_is_on_the_record_and_stands_though_no_guard_asks_any_more(
    host, tmp_path
):
    tools, records = Tools(), []
    conversation, pending = await paused(pausing(host, tmp_path, tools))
    lenient = [hooked(before_tool=lambda call, run: None)]
    bus = Bus(lenient, store=tmp_path / "bus.db", approver="pause", observers=[records.append])
    await host.agent(bus, model, tools.all).resume(conversation, pending, False, by="desk-4")
    [rejection] = [record for record in records if record.code == "approval_rejected"]
    assert (tools.ran, rejection.hops[0].details) == ([], {"by": "desk-4"})


async def test_only_true_or_false_is_an_answer(host, tmp_path):
    tools = Tools()
    agent = pausing(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    with pytest.raises(ConfigError, match="True or False"):
        await agent.resume(conversation, pending, "no")
    assert tools.ran == []


async def test_an_answer_on_a_bus_with_another_store_says_so_and_spends_nothing(host, tmp_path):
    tools = Tools()
    agent = pausing(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    other = Bus([hooked(before_tool=asks)], store=":memory:", approver="pause")
    with pytest.raises(ConfigError, match="another store"):
        await host.agent(other, model, tools.all).resume(conversation.reloaded(), pending, True)
    assert tools.ran == []
    await agent.resume(conversation, pending, True)
    assert tools.ran == [("refund", 840)]
