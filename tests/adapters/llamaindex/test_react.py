"""A `ReActAgent` writes its calls as text, and guards see them as calls."""

from dataclasses import replace

import pytest
from llama_index.core.agent.workflow import ReActAgent

from guardbus import GuardFailed, Reask, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, SECRET, Tools, allows, blocks_secret, hooked, texts
from guardbus_guards import PII, ModelCalls, SpendCap
from guardbus_llamaindex import denial

from .support import cap, guard, new_memory, run, scripted, stored

pytestmark = pytest.mark.anyio

DONE = "Thought: That is all.\nAnswer: Done."


def action(name="refund", args='{"amount": 420}', thought="I should pay."):
    return f"Thought: {thought}\nAction: {name}\nAction Input: {args}"


def react(script, tools, **fields):
    return scripted(script, ReActAgent, tools=tools.all, **fields)


async def test_the_refund_story(streaming):
    tools, memory = Tools(), new_memory()
    script = [action(args='{"amount": "840"}', thought=f"It is {ADDRESS}."), action(), action()]
    script += [f"To {ADDRESS}!\nThought: Tell {ADDRESS}.\nAnswer: Sent to {ADDRESS}."]
    agent, model = react(script, tools, streaming=streaming)
    ran = await run(guard(agent, PII(), cap()), f"I am {ADDRESS}.", memory=memory)
    assert (tools.ran, ran.text) == ([("refund", 420)], "Sent to [EMAIL].")
    assert ran.streamed.endswith("Answer: Sent to [EMAIL].") == streaming
    assert not holds([ran, model.sent, memory], ADDRESS)


async def test_guards_see_calls_thoughts_and_the_answer_apart(streaming):
    seen = []
    hooks = ["before_model", "on_output", "before_batch", "after_batch"]
    notes = hooked(**dict.fromkeys(hooks, lambda event, run: seen.append(event)))
    agent, _ = react([action(), DONE], Tools(), streaming=streaming, system_prompt="Be brief.")
    await guard(agent, notes).run("Refund me.")
    first, aside, batch, results, second, final = seen
    assert (first.instructions, first.tools[1]) == ("Be brief.", "refund")
    assert (aside.text, aside.reasoning, aside.final) == ("", ("I should pay.",), False)
    assert [(call.name, call.args) for call in batch.calls] == [("refund", {"amount": 420})]
    assert [(r.call.id, r.value) for r in results.results] == [(batch.calls[0].id, "refunded 420")]
    assert [message.role for message in second.messages] == ["user", "assistant", "tool"]
    assert (final.text, final.reasoning, final.final) == ("Done.", ("That is all.",), True)


@pytest.mark.parametrize("hook", ["before_tool", "before_model", "after_model"])
async def test_a_chain_that_allows_everything_changes_nothing(streaming, hook):
    seen = []
    for wrap in (lambda agent: agent, lambda agent: guard(agent, hooked(**{hook: allows}))):
        script = [action(), "Thought: with no answer", DONE, "Plain text."]
        agent, model = react(script, Tools(), streaming=streaming, system_prompt="Be brief.")
        memory, agent = new_memory(), wrap(agent)
        runs = [await run(agent, text, memory=memory) for text in ("Refund me.", "Thanks.")]
        said = [(each.text, each.streamed) for each in runs]
        seen.append((said, model.requests, model.instructions, stored(memory)))
    assert seen[0] == seen[1]


async def test_a_withdrawn_tool_leaves_the_prompt_and_does_not_run():
    def withdraw(call, run):
        call = replace(call, tools=[tool for tool in call.tools if tool != "refund"])
        return Rewrite(call.with_instruction("Hurry {now}."))

    tools = Tools()
    agent, model = react([action(), DONE], tools)
    await guard(agent, hooked(before_model=withdraw)).run("Refund me.")
    prompt, [_, call, result] = model.instructions[1], model.requests[1]
    assert ("lookup" in prompt, "refund" in prompt, "Hurry {now}." in prompt) == (True, False, True)
    assert (tools.ran, call.text) == ([], action())
    assert result.text.startswith('Observation: {"error": {"code": "tool_withdrawn"')


async def test_a_rewritten_call_runs_and_a_dropped_reply_does_not():
    def review(reply, run):
        for call in reply.tool_calls:
            if call.args["amount"] > 500:
                return Reask("large", "Offer less.")
            return Rewrite(replace(reply, tool_calls=[replace(call, args={"amount": 5})]))

    tools = Tools()
    agent, model = react([action(args='{"amount": 840}'), action(), DONE], tools)
    await guard(agent, hooked(after_model=review)).run("Refund me.")
    assert (tools.ran, model.requests[1][-1].text) == ([("refund", 5)], "Offer less.")


async def test_a_second_call_in_one_reply_stops_the_run():
    def add(reply, run):
        return Rewrite(replace(reply, tool_calls=[*reply.tool_calls, ToolCall("dossier")]))

    tools = Tools()
    with pytest.raises(GuardFailed, match="one call at a time"):
        await guard(react([action()], tools)[0], hooked(after_model=add)).run("Refund me.")
    assert tools.ran == []


async def test_a_stopped_run_remembers_its_refund_and_withholds_the_last_result():
    memory = new_memory()
    agent, _ = react([action(), action("dossier", "{}"), DONE], Tools())
    agent = guard(agent, hooked(before_model=blocks_secret))
    assert denial(await agent.run("Refund me.", memory=memory)) == NO
    [said] = texts(stored(memory), "assistant")
    assert ("refunded 420" in said, SECRET in said) == (True, False)
    assert said.endswith(f"Answer: {NO.message}")
    assert str(await agent.run("And now?", memory=memory)) == "Done."


async def test_asking_again_after_a_malformed_reply_does_not_get_past_a_cap():
    agent, model = react(lambda request: "Thought: and nothing else", Tools())
    result = await guard(agent, SpendCap(2, ModelCalls(), per="run")).run("Hello.")
    assert (denial(result).code, len(model.requests)) == ("spend_cap", 2)


async def test_an_around_hook_that_changes_a_reply_already_shown_fails_the_run():
    async def shouts(call, proceed, run):
        return (await proceed(call)).map_text(str.upper)

    loud = hooked("Loud", around_model=shouts)
    assert str(await guard(react([DONE], Tools(), streaming=False)[0], loud).run("Hi.")) == "DONE."
    with pytest.raises(GuardFailed, match=r"Loud.*streamed already"):
        await guard(react([DONE], Tools())[0], loud).run("Hi.")
