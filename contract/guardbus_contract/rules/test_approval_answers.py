"""An approver can edit a call, explain a rejection, and decide from another process."""

import asyncio
from dataclasses import replace

import pytest

from guardbus import ApprovalQueue, Ask, Bus, ConfigError, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    error_codes,
    hooked,
    is_paired,
    redacts_secret,
    texts,
)

REFUND = ToolCall("refund", {"amount": 400}, "c1")


def asks(call, run):
    return Ask("large") if call.name == "refund" else None


def model(request):
    return "Done." if len(request) > 1 else REFUND


def asking(host, path, tools, *guards, approver="pause", **options):
    """As a new process would build it."""
    host.require("pause")
    guards = [*guards, hooked(before_tool=asks)]
    bus = Bus(guards, store=path / "bus.db", approver=approver, **options)
    return host.agent(bus, model, tools.all)


async def paused(agent, **tags):
    conversation = agent.conversation(**tags)
    reply = await agent.run("refund me", conversation)
    assert len(reply.pending) == 1
    return conversation, reply.pending


async def test_an_edit_runs_in_place_of_the_call_and_is_on_the_record(host, tmp_path):
    tools, records, checked = Tools(), [], []
    notes = hooked(before_tool=lambda call, run: checked.append(call.args["amount"]))
    agent = asking(host, tmp_path, tools, notes, observers=[records.append])
    conversation, pending = await paused(agent)
    conversation = conversation.reloaded()
    reply = await agent.resume(conversation, pending, True, by="desk-4", args={"amount": 250})
    assert (reply.text, reply.pending, tools.ran) == ("Done.", [], [("refund", 250)])
    assert checked[-1] == 250
    [*_, record] = [record for record in records if record.hook == "approval"]
    assert record.hops[0].details == {"by": "desk-4", "edited": True}
    assert texts(conversation.history(), "result") == ["refunded 250"]
    assert is_paired(conversation.history())


async def test_a_deny_beats_an_edit(host, tmp_path):
    tools = Tools()
    ceiling = hooked(before_tool=lambda call, run: NO if call.args["amount"] > 500 else None)
    agent = asking(host, tmp_path, tools, ceiling)
    conversation, pending = await paused(agent)
    await agent.resume(conversation, pending, True, args={"amount": 900})
    assert (tools.ran, error_codes(conversation.history())) == ([], [NO.code])


def less_fee(call, run):
    return Rewrite(replace(call, args={"amount": call.args["amount"] - 40}))


def asks_about_small(call, run):
    return Ask("small") if call.args["amount"] < 300 else None


@pytest.mark.parametrize(
    ("check", "amount"), [(less_fee, 210), (asks_about_small, 250)], ids=["changed", "asked"]
)
async def test_an_edit_that_the_checks_change_or_question_is_a_new_request(
    host, tmp_path, check, amount
):
    tools = Tools()
    agent = asking(host, tmp_path, tools, hooked(before_tool=check))
    conversation, pending = await paused(agent)
    again = (await agent.resume(conversation, pending, True, args={"amount": 250})).pending
    assert ([agent.arguments_of(each) for each in again], tools.ran) == ([{"amount": amount}], [])
    reply = await agent.resume(conversation.reloaded(), again, True)
    assert (reply.text, tools.ran) == ("Done.", [("refund", amount)])


async def test_an_edit_in_place_is_refused_and_the_request_stands(host, tmp_path):
    tools = Tools()
    agent = asking(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    try:
        agent.arguments_of(pending[0])["amount"] = 250
    except TypeError:
        assert agent.arguments_of(pending[0]) == {"amount": 400}  # they are read-only
    else:
        with pytest.raises(ConfigError, match="args="):
            await agent.resume(conversation, pending, True)
    assert tools.ran == []
    await agent.resume(conversation, pending, True, args={"amount": 250})
    assert tools.ran == [("refund", 250)]


@pytest.mark.parametrize("args", [{}, {"amount": "lots"}, {"amount": 250, "fast": True}, [250]])
async def test_arguments_that_do_not_fit_change_nothing(host, tmp_path, args):
    tools = Tools()
    agent = asking(host, tmp_path, tools)
    conversation, pending = await paused(agent)
    with pytest.raises(ConfigError, match="args"):
        await agent.resume(conversation, pending, True, args=args)
    assert tools.ran == []
    assert (await agent.resume(conversation, pending, True)).text == "Done."
    assert tools.ran == [("refund", 400)]


async def test_the_model_reads_a_rejections_note_once_it_is_checked(host, tmp_path):
    tools = Tools()
    agent = asking(host, tmp_path, tools, hooked(after_tool=redacts_secret))
    conversation, pending = await paused(agent)
    reply = await agent.resume(conversation, pending, False, note=f"Offer {SECRET} instead.")
    for entries in (agent.requests[-1], conversation.history()):
        [result] = texts(entries, "result")
        assert (error_codes(entries), "Offer [X] instead." in result) == (
            ["approval_rejected"],
            True,
        )
    assert tools.ran == []
    assert not holds((agent.sent, reply), SECRET)


async def test_the_hosts_own_request_takes_an_edit_and_a_note(host):
    tools, checked = Tools(), []
    notes = hooked(before_tool=lambda call, run: checked.append(call.args["amount"]))
    agent = host.agent(Bus([notes]), model, tools.all, needs_approval=["refund"])
    await agent.resume(*await paused(agent), True, args={"amount": 250})
    assert (tools.ran, checked[-1]) == ([("refund", 250)], 250)
    await agent.resume(*await paused(agent), False, note="Offer a voucher.")
    assert "Offer a voucher." in texts(agent.requests[-1], "result")[0]
    assert len(tools.ran) == 1


@pytest.mark.parametrize(
    ("decision", "ran", "result"),
    [
        ({"approved": True}, [("refund", 400)], "refunded 400"),
        ({"approved": True, "args": {"amount": 250}}, [("refund", 250)], "refunded 250"),
        ({"approved": False, "note": "Offer a voucher."}, [], "Offer a voucher."),
    ],
    ids=["approved", "edited", "rejected"],
)
async def test_a_queued_request_is_decided_elsewhere_and_resumes_from_the_session_alone(
    host, tmp_path, decision, ran, result
):
    tools = Tools()
    agent = asking(host, tmp_path, tools, approver=ApprovalQueue())
    conversation, _ = await paused(agent, tenant="acme")
    conversation = conversation.reloaded()
    elsewhere = asking(host, tmp_path, tools, approver=ApprovalQueue())
    [request] = await elsewhere.bus.approvals.pending(tags={"tenant": "acme"})
    assert (request.call.args, request.session_id) == ({"amount": 400}, conversation.id)
    assert list(request.parameters["properties"]) == ["amount"]
    with pytest.raises(ConfigError, match="no decision"):
        await elsewhere.resume(conversation, [request])
    decided = await elsewhere.bus.approvals.decide(request.id, by="desk-4", **decision)
    reply = await elsewhere.resume(conversation, [decided])
    assert (reply.text, reply.pending, tools.ran) == ("Done.", [], ran)
    assert result in texts(elsewhere.requests[-1], "result")[0]
    assert await agent.bus.approvals.pending() == []
    assert is_paired(conversation.history())


async def test_a_decided_request_does_not_resume_another_conversation(host, tmp_path):
    tools = Tools()
    agent = asking(host, tmp_path, tools, approver=ApprovalQueue())
    (first, _), (second, _) = await paused(agent), await paused(agent)
    [request] = await agent.bus.approvals.pending(session=first.id)
    decided = await agent.bus.approvals.decide(request, True)
    with pytest.raises(ConfigError):
        await agent.resume(second, [decided])
    assert tools.ran == []
    await agent.resume(first, [decided])
    assert tools.ran == [("refund", 400)]


@pytest.mark.parametrize("how", ["rejected", "withdrawn"])
async def test_a_yes_to_the_host_does_not_overrule_the_queue(host, tmp_path, how):
    tools = Tools()
    agent = asking(host, tmp_path, tools, approver=ApprovalQueue())
    conversation, pending = await paused(agent)
    approvals = agent.bus.approvals
    [request] = await approvals.pending()
    await (approvals.decide(request, False) if how == "rejected" else approvals.withdraw(request))
    assert (await agent.resume(conversation, pending, True)).text == "Done."
    assert tools.ran == []


async def test_a_withdrawn_request_lets_its_run_go_on_and_is_no_rejection(host, tmp_path):
    tools, records = Tools(), []
    agent = asking(host, tmp_path, tools, approver=ApprovalQueue(), observers=[records.append])
    conversation, _ = await paused(agent)
    [request] = await agent.bus.approvals.pending()
    reply = await agent.resume(conversation, [await agent.bus.approvals.withdraw(request)])
    assert (reply.text, tools.ran) == ("Done.", [])
    assert {record.code for record in records if record.verdict == "deny"} == {"approval_withdrawn"}


async def test_a_run_waits_for_a_decision_that_comes_in_time(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=asks)], store=":memory:", approver=ApprovalQueue(wait=30))

    async def decide():
        while not (requests := await bus.approvals.pending()):
            await asyncio.sleep(0.005)
        await bus.approvals.decide(requests[0], True, args={"amount": 250})

    agent = host.agent(bus, model, tools.all)
    reply, _ = await asyncio.gather(agent.run("refund me", agent.conversation()), decide())
    assert (reply.text, reply.pending, tools.ran) == ("Done.", [], [("refund", 250)])


async def test_where_a_run_cannot_pause_its_request_is_withdrawn(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=asks)], store=":memory:", approver=ApprovalQueue())
    inner = agent = host.agent(bus, model, tools.all)
    if "pause" in host.supports:
        host.require("sub_agents")
        script = [ToolCall("clerk", {"task": "go"}), "Done."]
        agent = host.agent(bus, script, [inner.as_tool("clerk")])
    assert (await agent.run("refund me", agent.conversation())).pending == []
    assert (tools.ran, error_codes(inner.requests[-1])) == ([], ["approval_pending"])
    assert await bus.approvals.pending() == []
