"""Each hook runs once per event, in list order, and sees what the guards before it left."""

from dataclasses import replace

from guardbus import Bus, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, hooked, texts

HOOKS = ["on_start", "on_input", "on_memory", "before_model", "after_model", "on_output"]
HOOKS += ["before_batch", "before_tool", "after_tool", "after_batch", "on_error"]
HOOKS += ["reserve", "settle", "on_end"]


def logger(name, log):
    def note(hook):
        return lambda *arguments: log.append(f"{hook}:{name}")

    async def around(call, proceed, run):
        log.append(f"enter:{name}")
        result = await proceed(call)
        log.append(f"leave:{name}")
        return result

    return hooked(name, around_model=around, around_tool=around, **{h: note(h) for h in HOOKS})


def both(*hooks):
    return [f"{hook}:{name}" for hook in hooks for name in "ab"]


async def test_a_run_with_a_tool_fires_every_hook_once_in_order(host):
    log = []
    bus = Bus([logger("a", log), logger("b", log)])
    agent = host.agent(bus, [["Looking. ", ToolCall("broken")], "Done."], Tools().all)
    await agent.run("hello", agent.conversation())
    attempt = [*both("enter", "reserve", "settle"), "leave:b", "leave:a"]
    model = [*both("before_model"), *attempt, *both("after_model", "on_output")]
    tool = [*both("before_batch", "before_tool"), *attempt]
    tool += both("after_tool", "on_error", "after_batch")
    assert log == [
        *both("on_start", "on_input", "on_memory"),
        *model,
        *tool,
        *model,
        *both("on_end"),
    ]


async def test_each_guard_sees_what_the_one_before_left_in_both_directions(host):
    def appends(mark):
        def hook(event, run):
            return Rewrite(event.map_text(lambda text: text + mark))

        return hooked(on_input=hook, before_tool=hook, after_tool=hook, on_output=hook)

    tools = Tools()
    script = [ToolCall("lookup", {"query": "q"}), "Done"]
    agent = host.agent(Bus([appends("1"), appends("2")]), script, tools.all)
    reply = await agent.run("hello")
    assert texts(agent.requests[0], "user") == ["hello12"]
    assert tools.ran == [("lookup", "q12")]
    assert texts(agent.requests[1], "result") == ["found q1212"]
    assert reply.text == "Done12"


async def test_the_first_deny_ends_the_pass(host):
    later = []
    bus = Bus([hooked(on_input=lambda e, run: NO), hooked(on_input=lambda e, run: later.append(e))])
    assert (await host.agent(bus, []).run("hello")).denial == NO
    assert later == []


async def test_events_describe_the_run(host):
    host.require("sessions")
    seen = []
    hooks = ["on_input", "on_memory", "before_model", "after_model", "on_output", "after_batch"]
    bus = Bus([hooked(**dict.fromkeys(hooks, lambda event, run: seen.append(event)))])
    script = ["Hi.", ["Wait. ", ToolCall("refund", {"amount": 5}, "c1")], "Done."]
    agent = host.agent(bus, script, Tools().all, instructions="Be brief.")
    conversation = agent.conversation()
    await agent.run("one", conversation)
    assert len(seen[1].messages) == 0
    seen.clear()
    await agent.run("two", conversation)
    given, memory, first, reply, aside, batch, second, _, final = seen
    assert given.text == "two"
    assert [(m.role, m.text) for m in memory.messages] == [("user", "one"), ("assistant", "Hi.")]
    assert (first.iteration, second.iteration, first.instructions) == (0, 1, "Be brief.")
    assert {tool.name: tool.description for tool in first.tools}["refund"] == "Pay a refund."
    assert reply.tool_calls == (ToolCall("refund", {"amount": 5}, "c1"),)
    assert reply.usage.input_tokens > 0
    assert [(aside.text, aside.final), (final.text, final.final)] == [
        ("Wait. ", False),
        ("Done.", True),
    ]
    assert batch.all_succeeded
    assert [result.value for result in batch.results] == ["refunded 5"]
    assert second.messages[-1].text == "refunded 5"


async def test_a_model_call_rewrite_lasts_for_that_call_only(host):
    def nudge(call, run):
        if call.iteration == 0:
            call = replace(call, tools=[tool for tool in call.tools if tool != "refund"])
            return Rewrite(call.with_message("nudge").with_instruction("Hurry."))

    script = [ToolCall("lookup", {"query": "q"}), "Done."]
    agent = host.agent(Bus([hooked(before_model=nudge)]), script, Tools().all, instructions="Help.")
    conversation = agent.conversation()
    await agent.run("hello", conversation)
    assert [texts(request, "user") for request in agent.requests] == [["hello", "nudge"], ["hello"]]
    assert agent.instructions == ["Help.\nHurry.", "Help."]
    assert ["refund" in offered for offered in agent.offered] == [False, True]
    assert texts(conversation.history(), "user") == ["hello"]


async def test_a_memory_rewrite_lasts_for_the_run_and_is_not_stored(host):
    host.require("sessions")

    def recall(memory, run):
        if memory.messages:
            return Rewrite(memory.map_text(str.upper).with_message("a fact"))

    script = ["Hi.", ToolCall("lookup", {"query": "q"}), "Done."]
    agent = host.agent(Bus([hooked(on_memory=recall)]), script, Tools().all)
    conversation = agent.conversation()
    await agent.run("one", conversation)
    await agent.run("two", conversation)
    for request in agent.requests[1:]:
        assert texts(request, "user") == ["ONE", "a fact", "two"]
    assert texts(conversation.history(), "user") == ["one", "two"]


async def test_a_tool_call_taken_out_of_a_reply_does_not_run(host):
    def keep_first(result, run):
        return Rewrite(replace(result, tool_calls=result.tool_calls[:1]))

    tools = Tools()
    script = [[ToolCall("lookup", {"query": "q"}), ToolCall("refund", {"amount": 5})], "Done."]
    agent = host.agent(Bus([hooked(after_model=keep_first)]), script, tools.all)
    conversation = agent.conversation()
    await agent.run("hello", conversation)
    assert tools.ran == [("lookup", "q")]
    assert len(texts(conversation.history(), "call")) == 1
