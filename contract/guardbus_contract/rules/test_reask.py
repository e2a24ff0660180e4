"""A `Reask` drops a reply and asks the model again. Only the model ever sees the dropped one."""

import pytest

from guardbus import Bus, PassThrough, Reask, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, Tools, flows, hooked, is_paired, redacts_secret, texts
from guardbus_guards import ModelCalls, SpendCap

AGAIN = Reask("draft", "Give the final text.")


def no_drafts(event, run):
    return AGAIN if "DRAFT" in event.text else None


@pytest.mark.parametrize("hook", ["after_model", "on_output"])
async def test_the_model_sees_its_redacted_reply_and_nobody_else_does(host, hook):
    guards = [hooked(after_model=redacts_secret), hooked(**{hook: no_drafts})]
    agent = host.agent(Bus(guards), [f"DRAFT of {SECRET}", "Final text."])
    conversation = agent.conversation()
    reply = await agent.run("Write it.", conversation)
    said = [entry.text for entry in agent.requests[1]]
    assert said == ["Write it.", "DRAFT of [X]", AGAIN.message]
    assert reply.text == "Final text."
    assert [entry.text for entry in conversation.history()] == ["Write it.", "Final text."]
    assert not holds((reply, conversation.saved()), "DRAFT", AGAIN.message)
    assert not holds(agent.sent, SECRET)


async def test_the_calls_of_a_dropped_reply_do_not_run(host):
    tools = Tools()
    large = hooked(after_model=lambda r, run: AGAIN if "900" in str(r.texts()) else None)
    script = [ToolCall("lookup", {"query": amount}) for amount in ("900", "5")]
    agent = host.agent(Bus([large]), [*script, "Done."], tools.all)
    conversation = agent.conversation()
    assert (await agent.run("Look.", conversation)).text == "Done."
    assert (tools.ran, texts(conversation.history(), "result")) == ([("lookup", "5")], ["found 5"])
    assert is_paired(conversation.history())


async def test_past_its_limit_it_is_a_deny_with_the_same_code(host):
    agent = host.agent(Bus([hooked(on_output=no_drafts)]), lambda request: "DRAFT")
    conversation = agent.conversation()
    reply = await agent.run("Write it.", conversation)
    assert (reply.denial.code, len(agent.requests)) == ("draft", 3)
    assert not holds((reply, conversation.saved()), "DRAFT")


async def test_each_new_attempt_is_checked_and_charged(host):
    checked = []
    notes = hooked(before_model=lambda call, run: checked.append(len(call.messages)))
    guards = [notes, SpendCap(2, meter=ModelCalls(), per="run"), hooked(on_output=no_drafts)]
    agent = host.agent(Bus(guards), lambda request: "DRAFT")
    reply = await agent.run("Write it.")
    assert (reply.denial.code, len(agent.requests), checked) == ("spend_cap", 2, [1, 3, 5])


async def test_once_text_has_been_shown_it_is_a_deny(streaming_host):
    flowing = hooked(on_output=no_drafts, gate=lambda run: PassThrough())
    agent = streaming_host.agent(Bus([flowing]), [["A ", "DRAFT"], "Final text."])
    reply = await agent.run("Write it.")
    expected = ("draft", 1) if flows(streaming_host) else (None, 2)
    assert (reply.denial and reply.denial.code, len(agent.requests)) == expected
