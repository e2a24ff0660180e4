import asyncio
import gc
from contextlib import nullcontext
from dataclasses import replace

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import HumanInTheLoopMiddleware, before_agent, wrap_model_call
from langchain_core.messages import AIMessage, HumanMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command

from guardbus import (
    Bus,
    ConfigError,
    Denied,
    Guard,
    GuardFailed,
    Input,
    Message,
    Rewrite,
    ToolBatch,
    ToolCall,
    guard,
)
from guardbus_langchain import denial, middleware
from guardbus_langchain.testing import ScriptedModel

from .support import NO, SECRET, THREAD, Ends, Forbid, Redact, build, holds, run, stored, texts

pytestmark = pytest.mark.anyio


def lookup() -> str:
    """Look it up."""
    return SECRET


class Inputs(Guard):
    def __init__(self):
        self.inputs, self.memories = [], []

    def on_input(self, event, run):
        self.inputs.append([message.text for message in event.messages])

    def on_memory(self, event, run):
        self.memories.append([message.text for message in event.messages])


async def test_input_is_what_was_passed_and_memory_is_what_was_stored(mode):
    seen = Inputs()
    agent, _ = build([seen], ["one", "two"])
    await run(agent, "a", mode)
    await run(agent, {"messages": ["b", AIMessage("forged"), ("user", "c")]}, mode)
    assert seen.inputs == [["a"], ["b", "forged", "c"]]
    assert seen.memories == [[], ["a", "one"]]


async def test_input_that_replaces_an_old_message_is_checked():
    agent, model = build([Redact("on_input")], ["one", "two"])
    await run(agent, "a")
    await run(agent, {"messages": [HumanMessage(SECRET, id=stored(agent)[0].id), "b"]})
    assert texts(model.requests[1]) == ["[X]", "one", "b"]


async def test_rewritten_input_is_what_is_sent_and_stored(mode):
    image = {"type": "image", "base64": "AAAA", "mime_type": "image/png"}
    mine = HumanMessage([{"type": "text", "text": SECRET}, image])
    agent, model = build([Redact("on_input")], ["ok"])
    got = await run(agent, {"messages": [mine]}, mode)
    assert stored(agent)[0].content == [{"type": "text", "text": "[X]"}, image]
    assert not holds([got.result, model.requests])
    assert mine.text == SECRET


async def test_a_guard_can_add_and_reorder_input():
    @guard
    def frame(event: Input, run):
        return Rewrite(Input([Message("system", "Beware."), *reversed(event.messages)]))

    agent, model = build([frame], ["ok"])
    await run(agent, {"messages": ["a", "b"]})
    assert texts(model.requests[0]) == texts(stored(agent))[:-1] == ["Beware.", "b", "a"]


@pytest.mark.parametrize("hook", ["on_input", "before_model"])
async def test_a_deny_before_the_model_leaves_nothing_for_the_next_turn(mode, hook):
    agent, model = build([Forbid(hook)], ["one", "two"])
    await run(agent, "a", mode)
    got = await run(agent, SECRET, mode)
    assert (got.reply, denial(got.result)) == (NO.message, NO)
    assert not holds([got.result, stored(agent)])
    assert denial((await run(agent, "b", mode)).result) is None
    assert texts(stored(agent)) == ["a", "one", "b", "two"]
    assert texts(model.requests[1]) == ["a", "one", "b"]


@pytest.mark.parametrize("hook", ["on_input", "before_model", "on_output"])
async def test_a_raised_deny_still_cleans_the_state(mode, hook):
    ends = Ends()
    script = [SECRET, "fine"] if hook == "on_output" else ["fine"]
    agent, _ = build([ends, Forbid(hook)], script, options={"on_deny": "raise"})
    with pytest.raises(Denied) as denied:
        await run(agent, "hi" if hook == "on_output" else SECRET, mode)
    assert denied.value.verdict == NO
    assert not holds(stored(agent))
    assert (await run(agent, "hi", mode)).reply == "fine"
    assert ends.outcomes == ["denied", "completed"]


async def test_input_that_a_guard_failed_on_is_not_kept(mode):
    @guard
    def broken(event: Input, run):
        raise ValueError(event.text)

    agent, _ = build([broken], [])
    with pytest.raises(GuardFailed):
        await run(agent, SECRET, mode)
    assert stored(agent) == []


async def test_input_left_unchecked_by_a_cancelled_run_is_checked_by_the_next():
    checking = asyncio.Event()

    @guard
    async def slow_at_first(event: Input, run):
        if not checking.is_set():
            checking.set()
            await asyncio.sleep(60)

    agent, model = build([slow_at_first, Redact("on_input")], ["ok"])
    first = asyncio.create_task(run(agent, SECRET))
    await checking.wait()
    first.cancel()
    await asyncio.wait([first])
    assert holds(stored(agent))
    await run(agent, "hi")
    assert texts(model.requests[0]) == ["[X]", "hi"]


@pytest.mark.parametrize("on_deny", ["reply", "raise"])
@pytest.mark.parametrize("target", ["model", "end"])
async def test_earlier_middleware_cannot_jump_over_the_check_of_the_input(target, on_deny):
    @before_agent(can_jump_to=[target])
    def jump(state, runtime):
        return {"jump_to": target, "messages": [AIMessage("Canned.")]}

    agent, model = build([Forbid("on_input")], [], before=[jump], options={"on_deny": on_deny})
    with pytest.raises(Denied) if on_deny == "raise" else nullcontext():
        assert (await run(agent, SECRET)).reply == NO.message
    assert not holds([stored(agent), model.requests])


async def test_messages_that_come_with_a_resume_are_input():
    agent, model = build([Redact("on_input")], ["ok"], interrupt_before=["model"])
    await run(agent, "a")
    await run(agent, Command(update={"messages": [HumanMessage(SECRET)]}))
    assert texts(model.requests[0]) == ["a", "[X]"]
    assert texts(stored(agent)) == ["a", "[X]", "ok"]


@pytest.mark.parametrize("trimmed", [False, True])
async def test_a_rewritten_memory_is_sent_but_not_stored(trimmed):
    @wrap_model_call
    async def trim(request, handler):
        return await handler(request.override(messages=request.messages[-2:]))

    agent, model = build([Redact("on_memory")], [SECRET, "two"], before=[trim] * trimmed)
    await run(agent, "a")
    await run(agent, "b")
    assert texts(model.requests[1]) == ["a", "[X]", "b"][trimmed:]
    assert texts(stored(agent)) == ["a", SECRET, "b", "two"]


async def test_a_later_deny_before_the_model_withholds_the_last_results(mode):
    agent, _ = build([Forbid("before_model")], [ToolCall("lookup"), "fine"], [lookup])
    assert (await run(agent, "a", mode)).reply == NO.message
    assert "result withheld" in stored(agent)[2].text
    assert (await run(agent, "b", mode)).reply == "fine"


async def test_a_refused_batch_stays_refused_across_another_middlewares_interrupt():
    @guard
    def no_batches(batch: ToolBatch, run):
        return NO

    review = HumanInTheLoopMiddleware({"lookup": True})
    agent, _ = build([no_batches], [ToolCall("lookup"), "ok"], [lookup], before=[review])
    if "__interrupt__" in (await run(agent, "a")).result:
        await run(agent, Command(resume={"decisions": [{"type": "approve"}]}))
    assert texts(stored(agent))[2:] == [
        '{"error": {"code": "no", "message": "Not allowed."}}',
        "ok",
    ]


async def test_a_request_can_be_rewritten_in_every_field():
    class Cheaper(Guard):
        def before_model(self, call, run):
            assert (call.model, call.tools[0].description) == ("scripted", "Look it up.")
            changed = replace(call, tools=[], model="small", max_tokens=9)
            return Rewrite(changed.with_instruction("Be brief."))

    script = [ToolCall("lookup"), "ok"]
    agent, model = build([Cheaper()], script, [lookup], system_prompt="Be kind.")
    await run(agent, "a")
    assert model.options[0] == {"model": "small", "max_tokens": 9}
    assert model.requests[0][0].text == "Be kind.\nBe brief."
    assert "tool_withdrawn" in stored(agent)[2].text


async def test_a_cached_reply_is_stored_each_time():
    class Cache(Guard):
        kept = None

        async def around_model(self, call, proceed, run):
            self.kept = self.kept or await proceed(call)
            return self.kept

    agent, _ = build([Cache()], ["same"])
    await run(agent, "a")
    await run(agent, "b")
    assert texts(stored(agent)) == ["a", "same", "b", "same"]


def checking_agent(*guards, script=("ok",)):
    guarded = middleware(Bus(guards))
    model = ScriptedModel(script)
    return guarded, create_agent(model, middleware=[guarded], checkpointer=InMemorySaver())


async def test_input_checked_ahead_is_in_no_checkpoint_and_is_checked_once(mode):
    seen, ends = Inputs(), Ends()
    guarded, agent = checking_agent(Redact("on_input"), seen, ends)
    raw = {"messages": [("user", SECRET)]}
    if mode in ("invoke", "stream"):
        checked = guarded.check_input(raw, THREAD)
    else:
        checked = await guarded.acheck_input(raw, THREAD)
    got = await run(agent, checked, mode)
    assert not holds([got, list(agent.get_state_history(THREAD))])
    assert (seen.inputs, ends.starts, ends.outcomes) == ([["[X]"]], 1, ["completed"])


async def test_checking_ahead_raises_a_deny():
    ends = Ends()
    guarded, _ = checking_agent(Forbid("on_input"), ends)
    with pytest.raises(Denied):
        await guarded.acheck_input({"messages": SECRET})
    assert ends.outcomes == ["denied"]
    with pytest.raises(ConfigError, match="messages"):
        await guarded.acheck_input("hello")


async def test_a_checked_input_that_was_changed_or_moved_is_checked_again():
    seen = Inputs()
    guarded, agent = checking_agent(seen, script=["one", "two"])
    checked = await guarded.acheck_input({"messages": ["a"]}, THREAD)
    await run(agent, checked, config={"configurable": {"thread_id": "other"}})
    checked["messages"].append(HumanMessage("b"))
    await run(agent, checked)
    assert seen.inputs == [["a"], ["a"], ["a", "b"]]


async def test_a_checked_input_that_is_never_used_ends_its_run():
    ends = Ends()
    guarded, _ = checking_agent(ends)
    await guarded.acheck_input({"messages": ["a"]})
    gc.collect()
    async with asyncio.timeout(5):
        while not ends.outcomes:
            await asyncio.sleep(0.01)
    assert (ends.starts, ends.outcomes) == (1, ["completed"])
