"""A wrong set-up raises before any tool runs."""

import asyncio
from dataclasses import replace

import pytest

from guardbus import Bus, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.support import Tools, allows, hooked
from guardbus_guards import SpendCap, ToolAmount

SCRIPT = [[ToolCall("lookup", {"query": "q"}), ToolCall("refund", {"amount": 5})], "Done."]


async def test_a_missing_tag_is_refused(host):
    tools = Tools()
    cap = SpendCap(9, meter=ToolAmount("refund", "amount"), per="customer")
    agent = host.agent(Bus([cap], store=":memory:"), SCRIPT, tools.all)
    with pytest.raises(ConfigError, match="customer"):
        await agent.run("hello", agent.conversation())
    assert tools.ran == []


async def test_a_tool_name_that_the_agent_lacks_is_refused(host):
    tools = Tools()
    bus = Bus([hooked(before_tool=allows).using(tools=["refnud"])])
    with pytest.raises(ConfigError, match=r"refnud.*other_tools"):
        await host.agent(bus, SCRIPT, tools.all).run("hello")
    assert tools.ran == []
    agent = host.agent(bus, SCRIPT, tools.all, other_tools=["refnud"])
    assert (await agent.run("hello")).text == "Done."


@pytest.mark.parametrize(
    "rewrite",
    [lambda call: replace(call, name="lookup"), lambda call: replace(call, args={"amount": "[X]"})],
    ids=["another tool", "arguments that do not fit"],
)
async def test_a_rewrite_that_cannot_be_applied_stops_the_run(host, rewrite):
    tools = Tools()
    bus = Bus([hooked("Editor", before_tool=lambda call, run: Rewrite(rewrite(call)))])
    agent = host.agent(bus, [ToolCall("refund", {"amount": 5}), "Done."], tools.all)
    with pytest.raises(GuardFailed, match=r"Editor.*cannot be applied"):
        await agent.run("hello")
    assert tools.ran == []


async def test_a_tool_cannot_be_added_by_a_rewrite(host):
    bus = Bus([hooked(before_model=lambda call, run: Rewrite(replace(call, tools=["new"])))])
    agent = host.agent(bus, ["Done."], Tools().all)
    with pytest.raises(GuardFailed, match="tools"):
        await agent.run("hello")
    assert agent.requests == []


async def test_session_state_without_a_store_is_refused_even_under_fail_open(host):
    tools = Tools()
    guard = hooked(before_tool=lambda call, run: run.session).using(fail_open=True)
    agent = host.agent(Bus([guard]), SCRIPT, tools.all)
    with pytest.raises(ConfigError, match="store"):
        await agent.run("hello", agent.conversation())
    assert tools.ran == []


WRONG_OPTIONS = {
    "on_deny": {"on_deny": "ignore"},
    "one name": {"other_tools": "refund"},
    "no name": {"other_tools": [len]},
    "empty tag": {"tags": {"customer": None}},
    "async tags": {"tags": asyncio.sleep},
    "hosted_tools": {"hosted_tools": "no"},
}


@pytest.mark.parametrize("case", WRONG_OPTIONS)
async def test_a_wrong_option_is_refused_at_once(host, case):
    [name] = options = WRONG_OPTIONS[case]
    with pytest.raises(ConfigError, match=f"(?i){name.rstrip('s')}"):
        host.agent(Bus([hooked(before_tool=allows)]), [], **options)


async def test_a_tags_function_that_misses_a_key_is_refused(host):
    agent = host.agent(Bus([hooked(before_tool=allows)]), [], tags=lambda context: {}["who"])
    with pytest.raises(ConfigError, match="'who'"):
        await agent.run("hello")
