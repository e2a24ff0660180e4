"""Every way to run an agent, and every copy of its input."""

import asyncio

import pydantic_ai as ai
import pytest
from pydantic_ai.conversation_store import InMemoryConversationStore

from guardbus import ConfigError, Denied, GuardFailed, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, SECRET, Tools, blocks_secret, crashes, hooked, texts
from guardbus_guards import PII, SpendCap, ToolAmount
from guardbus_pydantic_ai import denial

from .support import guarded

pytestmark = pytest.mark.anyio


async def test_input_result_and_reply_are_redacted(run):
    def find() -> dict:
        return {"email": ADDRESS}

    agent, model = guarded([PII()], [ToolCall("find"), f"It is {ADDRESS} I think."], tools=[find])
    result = await run(agent, f"I am {ADDRESS}")
    assert result.output == "It is [EMAIL] I think."
    assert result.messages[2].parts[0].content == {"email": "[EMAIL]"}
    assert not holds([result, model.sent], ADDRESS)


async def test_a_capped_tool_does_not_run(run):
    tools, cap = Tools(), SpendCap(500, ToolAmount("refund", "amount"))
    agent, _ = guarded([cap], [ToolCall("refund", {"amount": "840"}), "No."], tools=tools.all)
    assert ((await run(agent, "Pay.")).output, tools.ran) == ("No.", [])


@pytest.mark.parametrize("hook", ["on_input", "before_model", "after_model", "on_output"])
async def test_a_deny_is_the_output_or_is_raised(run, hook):
    guards = [hooked(**{hook: lambda event, run: NO})]
    result = await run(guarded(guards, [SECRET])[0], "Hello.")
    assert (result.output, result.denial) == (NO.message, NO)
    assert not holds(result, SECRET)
    with pytest.raises(Denied):
        await run(guarded(guards, [SECRET], options={"on_deny": "raise"})[0], "Hello.")


@pytest.mark.parametrize("hook", ["on_input", "before_tool", "after_tool", "on_output", "on_end"])
async def test_a_broken_guard_stops_the_run(run, hook):
    script = [ToolCall("dossier"), "Done."]
    with pytest.raises(GuardFailed):
        await run(guarded([hooked(**{hook: crashes})], script, tools=Tools().all)[0], "Hello.")


async def test_stream_text_flows_through_a_gate_before_the_reply_has_ended():
    go_on = asyncio.Event()
    agent, _ = guarded([PII()], [["Hello there, friend. " * 20, go_on.wait, ADDRESS]])
    async with asyncio.timeout(30), agent.run_stream("Hello.") as result:
        chunks = []
        async for chunk in result.stream_text(delta=True, debounce_by=None):
            chunks.append(chunk)
            go_on.set()
    assert "".join(chunks) == "Hello there, friend. " * 20 + "[EMAIL]"


async def test_stream_text_gives_the_refusal():
    agent, _ = guarded([hooked(on_output=blocks_secret)], [SECRET])
    async with agent.run_stream("Hello.") as result:
        assert [text async for text in result.stream_text()][-1] == NO.message


async def test_the_blocking_forms_are_guarded():
    agent, _ = guarded([PII()], [ADDRESS, ADDRESS])

    def main():
        asyncio.set_event_loop(loop := asyncio.new_event_loop())
        try:
            with agent.run_stream_sync("Hello.") as result:
                output = result.get_output()
            return output, agent.run_sync("Hello.").output
        finally:
            loop.close()

    assert await asyncio.to_thread(main) == ("[EMAIL]", "[EMAIL]")


async def test_instructions_and_tools_get_the_checked_prompt(run):
    def recall(ctx: ai.RunContext) -> str:
        return ctx.prompt

    agent, model = guarded(
        [PII(scan=["input"])],
        [ToolCall("recall"), "Done."],
        tools=[recall],
        instructions=lambda ctx: f"They said: {ctx.prompt}",
    )
    await run(agent, ADDRESS)
    assert model.instructions == ["They said: [EMAIL]"] * 2
    assert texts(model.requests[-1], "result") == ["[EMAIL]"]


@pytest.mark.parametrize("check", [blocks_secret, crashes])
async def test_a_stop_at_the_input_leaves_nothing_in_the_captured_messages(check):
    agent, _ = guarded([hooked(on_input=check)], [], options={"on_deny": "raise"})
    with ai.capture_run_messages() as messages, pytest.raises((Denied, GuardFailed)):
        await agent.run(SECRET)
    assert messages == []


async def test_a_front_ends_last_message_is_the_input(run):
    agent, model = guarded([PII(scan=["input"])], ["Noted."])
    history = [ai.ModelRequest([ai.UserPromptPart(ADDRESS)])]
    result = await run(agent, message_history=history)
    assert not holds([result, model.sent], ADDRESS)
    assert history[0].parts[0].content == ADDRESS


async def test_a_conversation_store_gets_only_what_was_checked():
    store, guards = InMemoryConversationStore(), [PII(), hooked(on_input=blocks_secret)]
    agent, model = guarded(guards, [ADDRESS, "Bye."])
    conversation = ai.Conversation(conversation_id="c-1")
    for prompt in (ADDRESS, SECRET, "Thanks."):
        await store.save((await agent.run(prompt, conversation=conversation)).conversation)
        conversation = await store.load("c-1")
    assert [entry.text for entry in model.requests[-1]] == ["[EMAIL]", "[EMAIL]", "Thanks."]
    assert not holds(store, ADDRESS, SECRET)


@pytest.mark.parametrize("priority", ["asap", "when_idle"])
async def test_an_enqueued_prompt_is_checked_as_input_once(priority):
    def note(ctx: ai.RunContext) -> ai.ToolReturn:
        ctx.enqueue(ADDRESS, priority=priority)
        return ai.ToolReturn("Noted.", content="More.")

    seen = []
    guards = [PII(scan=["input"]), hooked(on_input=lambda event, run: seen.append(event.text))]
    agent, model = guarded(guards, [ToolCall("note"), "Done.", "Done."], tools=[note])
    result = await agent.run("Hello.")
    assert seen == ["Hello.", "[EMAIL]"]
    assert not holds([result.conversation, result.all_messages(), model.sent], ADDRESS)


async def test_an_enqueued_prompt_that_is_denied_ends_the_run_and_is_not_stored():
    def note(ctx: ai.RunContext) -> str:
        ctx.enqueue(SECRET)
        return "Noted."

    agent, model = guarded([hooked(on_input=blocks_secret)], [ToolCall("note")], tools=[note])
    result = await agent.run("Hello.")
    assert (denial(result), len(model.requests)) == (NO, 1)
    assert not holds(result.all_messages(), SECRET)


def test_denial_takes_the_result():
    with pytest.raises(ConfigError, match="not its output"):
        denial("Hello.")
