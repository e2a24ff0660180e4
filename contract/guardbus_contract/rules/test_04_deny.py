"""A deny at a tool is told to the model. Elsewhere it ends the run."""

import json
from dataclasses import replace

import pytest

from guardbus import Bus, Denied, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, error_codes, hooked, texts

REFUND = ToolCall("refund", {"amount": 5})


def denies(subject, *arguments):
    return NO


@pytest.mark.parametrize(
    "hook", ["before_batch", "before_tool", "around_tool", "reserve", "after_tool"]
)
async def test_at_a_tool_the_model_reads_the_reason_and_the_loop_goes_on(host, hook):
    tools, guard = Tools(), hooked(**{hook: denies})
    guard.reserves_for = (ToolCall,)
    agent = host.agent(Bus([guard]), [REFUND, "Sorry."], tools.all, on_deny="raise")
    reply = await agent.run("hello")
    assert tools.ran == ([("refund", 5)] if hook == "after_tool" else [])
    [result] = texts(agent.requests[1], "result")
    assert json.loads(result) == {"error": {"code": NO.code, "message": NO.message}}
    assert (reply.text, reply.denial) == ("Sorry.", None)


@pytest.mark.parametrize(
    ("hook", "requests"),
    [
        *[(hook, 0) for hook in ("on_start", "on_input", "on_memory", "before_model")],
        *[("around_model", 0), ("reserve", 0), ("after_model", 1), ("on_output", 1)],
    ],
)
async def test_elsewhere_the_caller_gets_the_message_or_the_error(host, hook, requests):
    tools, outcomes = Tools(), []
    bus = Bus([hooked(on_end=lambda outcome, run: outcomes.append(outcome), **{hook: denies})])
    agent = host.agent(bus, [["Paying. ", REFUND]], tools.all)
    reply = await agent.run("hello", agent.conversation())
    assert (reply.text, reply.denial, len(agent.requests)) == (NO.message, NO, requests)
    assert "".join(reply.chunks) == NO.message * host.streamed
    with pytest.raises(Denied) as raised:
        await host.agent(bus, [["Paying. ", REFUND]], tools.all, on_deny="raise").run("hello")
    assert (raised.value.verdict, tools.ran, outcomes) == (NO, [], ["denied"] * 2)


@pytest.mark.parametrize("hook", ["before_batch", "before_tool", "after_tool"])
async def test_a_halt_at_a_tool_ends_the_run(host, hook):
    halt = replace(NO, halt=True)
    agent = host.agent(Bus([hooked(**{hook: lambda event, run: halt})]), [REFUND], Tools().all)
    reply = await agent.run("hello")
    assert (reply.text, reply.denial, len(agent.requests)) == (NO.message, halt, 1)


@pytest.mark.parametrize("hook", ["after_batch", "on_error"])
async def test_a_deny_after_the_tools_ends_the_run(host, hook):
    agent = host.agent(Bus([hooked(**{hook: denies})]), [ToolCall("broken")], Tools().all)
    reply = await agent.run("hello")
    assert (reply.text, reply.denial, len(agent.requests)) == (NO.message, NO, 1)


async def test_a_guard_can_halt_the_run_with_a_reason(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=lambda call, run: run.halt("enough", "Enough."))])
    reply = await host.agent(bus, [REFUND], tools.all).run("hello")
    assert (reply.text, reply.denial.code, tools.ran) == ("Enough.", "enough", [])


async def test_three_refused_replies_in_a_row_end_the_run(host):
    host.require("before_batch")
    tools = Tools()
    bus = Bus([hooked(before_tool=lambda call, run: NO if call.name == "refund" else None)])
    script = [REFUND, REFUND, [REFUND, ToolCall("lookup", {"query": "q"})], *[REFUND] * 9]
    agent = host.agent(bus, script, tools.all)
    reply = await agent.run("hello")
    assert (reply.denial, len(agent.requests), tools.ran) == (NO, 6, [("lookup", "q")])


async def test_a_tool_that_was_hidden_from_the_model_does_not_run(host):
    tools = Tools()
    hide = hooked(before_model=lambda call, run: Rewrite(replace(call, tools=call.tools[:1])))
    agent = host.agent(Bus([hide]), [REFUND, "Sorry."], tools.all)
    await agent.run("hello")
    assert (tools.ran, error_codes(agent.requests[1])) == ([], ["tool_withdrawn"])
