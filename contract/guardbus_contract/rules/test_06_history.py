"""After a deny or a guard failure, the conversation stays usable."""

from contextlib import suppress
from dataclasses import dataclass, replace

import pytest

from guardbus import Bus, GuardFailed, ToolCall
from guardbus_contract.support import NO, SECRET, Tools, blocks_secret, hooked, is_paired, texts

HOOKS = ["before_model", "after_model", "on_output", "before_batch", "before_tool", "reserve"]
HOOKS += ["after_tool", "after_batch"]


def strikes(kind):
    if kind == "crash":
        raise KeyError
    return replace(NO, halt=kind == "halt")


@pytest.mark.parametrize("kind", ["deny", "halt", "crash"])
@pytest.mark.parametrize("hook", HOOKS)
async def test_calls_stay_paired_and_the_next_turn_succeeds(host, hook, kind):
    tools, armed = Tools(), True

    def once_a_tool_has_run(event, run):
        return strikes(kind) if armed and tools.ran else None

    def model(request):
        if request[-1].text == "and now?":
            return "Fine."
        done = len(texts(request, "result"))
        batch = [ToolCall("refund", {"amount": done}), ToolCall("lookup", {"query": "q"})]
        return batch if done < 4 else "Done."

    agent = host.agent(Bus([hooked(**{hook: once_a_tool_has_run})]), model, tools.all)
    conversation = agent.conversation()
    with suppress(GuardFailed):
        await agent.run("hello", conversation)
    history = conversation.history()
    assert is_paired(history)
    assert len(texts(history, "result")) >= len(tools.ran) > 0
    armed = False
    assert (await agent.run("and now?", conversation.reloaded())).text == "Fine."


@pytest.mark.parametrize("hook", ["on_start", "on_input", "on_memory", "before_model", "reserve"])
async def test_a_deny_before_the_first_model_call_stores_nothing(host, hook):
    host.require("sessions", *["before_model"] * (hook == "reserve"))
    verdicts = iter([None, NO])
    agent = host.agent(Bus([hooked(**{hook: lambda *_: next(verdicts, None)})]), ["Hi.", "Fine."])
    conversation = agent.conversation()
    await agent.run("one", conversation)
    before = conversation.history()
    assert (await agent.run("two", conversation)).denial == NO
    if "history_edits" in host.supports or hook in ("on_start", "on_input"):
        assert conversation.history() == before != []
    await agent.run("three", conversation)
    assert [entry.text for entry in agent.requests[-1]] == ["one", "Hi.", "three"]


async def test_a_later_deny_of_the_model_call_withholds_the_last_results(host):
    script = [ToolCall("lookup", {"query": "q"}), ToolCall("dossier"), "Fine."]
    agent = host.agent(Bus([hooked(before_model=blocks_secret)]), script, Tools().all)
    conversation = agent.conversation()
    assert (await agent.run("hello", conversation)).denial == NO
    stored = conversation.history()
    assert (await agent.run("and now?", conversation)).text == "Fine."
    kept = stored if "history_edits" in host.supports else agent.requests[-1]
    earlier, last = texts(kept, "result")
    assert earlier == "found q"
    assert "ran, result withheld" in last


async def test_earlier_blocks_do_not_keep_firing(host):
    bus = Bus([hooked(on_input=blocks_secret, on_memory=blocks_secret, on_output=blocks_secret)])
    agent = host.agent(bus, [f"It is {SECRET}.", "Nine to five."])
    conversation = agent.conversation()
    turns = [SECRET, "what is it called?", "what are your hours?"]
    replies = [await agent.run(text, conversation) for text in turns]
    assert [reply.text for reply in replies] == [NO.message, NO.message, "Nine to five."]
    assert SECRET not in str([conversation.history(), agent.requests])


async def test_a_quota_that_halts_within_a_batch_leaves_every_call_a_result(host):
    @dataclass(frozen=True)
    class Used:
        calls: int = 0

    def quota(call, run):
        if run.state.get(Used).calls == 2:
            return replace(NO, halt=True)
        run.state.update(Used, lambda used: Used(used.calls + 1))

    tools = Tools()
    script = [[ToolCall("refund", {"amount": n}) for n in range(4)], "Fine."]
    agent = host.agent(Bus([hooked(before_tool=quota)]), script, tools.all)
    conversation = agent.conversation()
    await agent.run("hello", conversation)
    assert len(tools.ran) <= 2
    assert len(texts(conversation.history(), "result")) == 4
    assert (await agent.run("and now?", conversation)).text == "Fine."


async def test_a_model_failure_after_a_tool_leaves_the_conversation_usable(host):
    script = [ToolCall("refund", {"amount": 5}), ConnectionError(), "Fine."]
    agent = host.agent(Bus([hooked(before_tool=blocks_secret)]), script, Tools().all)
    conversation = agent.conversation()
    with pytest.raises(ConnectionError):
        await agent.run("hello", conversation)
    assert (await agent.run("and now?", conversation)).text == "Fine."
