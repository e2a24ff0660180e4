"""A tool that a guard has withdrawn or refused never runs, however the run pauses meanwhile."""

from dataclasses import replace

import pytest

from guardbus import Ask, Bus, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, allows, error_codes, hooked, is_paired

REFUND, LOOKUP = ToolCall("refund", {"amount": 5}), ToolCall("lookup", {"query": "q"})
PAUSES = ["host", "ours", "host+ours", "ours+again"]


def withdraws_refund(call, run):
    return Rewrite(replace(call, tools=[tool for tool in call.tools if tool != "refund"]))


def pausing(host, path, tools, guard, batch, pauses):
    """An agent, as a new process would build it, that pauses at `lookup` in each of `pauses`."""
    guards = [guard]
    if "ours" in pauses:
        asks = hooked(before_tool=lambda call, run: Ask("first"))
        guards.append(asks.using(tools=["lookup"]))
    if "again" in pauses:
        asks = hooked(reserve=lambda attempt, run: None if attempt.approved else Ask("second"))
        asks.reserves_for = (ToolCall,)
        guards.append(asks.using(tools=["lookup"]))
    return host.agent(
        Bus(guards, store=path / "bus.db", approver="pause" if "ours" in pauses else None),
        lambda request: batch if len(request) == 1 else "Done.",
        tools.all,
        needs_approval=["lookup"] if "host" in pauses else [],
    )


async def approve_everything(build, reload=True):
    """The conversation once the run has ended, and how often it paused."""
    agent = build()
    conversation, pauses = agent.conversation(), 0
    reply = await agent.run("hello", conversation)
    while reply.pending and (pauses := pauses + 1) < 5:
        if reload:
            agent, conversation = build(), conversation.reloaded()
        reply = await agent.resume(conversation, reply.pending, True)
    assert reply.text == "Done."
    assert is_paired(conversation.history())
    return conversation, pauses


@pytest.mark.parametrize("place", ["first-reloaded", "last-reloaded", "last"])
@pytest.mark.parametrize("pauses", PAUSES)
async def test_a_withdrawn_tool_stays_withdrawn_across_a_pause(host, tmp_path, pauses, place):
    tools, guard = Tools(), hooked(before_model=withdraws_refund)
    batch = [REFUND, LOOKUP] if "first" in place else [LOOKUP, REFUND]
    conversation, paused = await approve_everything(
        lambda: pausing(host, tmp_path, tools, guard, batch, pauses), "reloaded" in place
    )
    assert tools.ran == [("lookup", "q")]
    assert error_codes(conversation.history()).count("tool_withdrawn") == 1
    assert paused >= (2 if "again" in pauses else 1)


async def test_approving_a_withdrawn_tool_does_not_bring_it_back(host, tmp_path):
    def withdraws_all(call, run):
        return Rewrite(replace(call, tools=[]))

    tools, guard = Tools(), hooked(before_model=withdraws_all)
    conversation, _ = await approve_everything(
        lambda: pausing(host, tmp_path, tools, guard, [LOOKUP], "host")
    )
    assert (tools.ran, error_codes(conversation.history())) == ([], ["tool_withdrawn"])


@pytest.mark.parametrize("hook", ["before_batch", "before_tool"])
async def test_the_hosts_own_approval_does_not_overrule_a_deny(host, tmp_path, hook):
    tools, guard = Tools(), hooked(**{hook: lambda event, run: NO})
    conversation, _ = await approve_everything(
        lambda: pausing(host, tmp_path, tools, guard, [LOOKUP, REFUND], "host")
    )
    assert (tools.ran, error_codes(conversation.history())) == ([], [NO.code] * 2)


@pytest.mark.parametrize("pauses", PAUSES)
async def test_what_nobody_withdrew_runs_once_across_a_pause(host, tmp_path, pauses):
    tools, guard = Tools(), hooked(before_tool=allows)
    _, paused = await approve_everything(
        lambda: pausing(host, tmp_path, tools, guard, [REFUND, LOOKUP], pauses)
    )
    assert (sorted(tools.ran), paused > 0) == ([("lookup", "q"), ("refund", 5)], True)
