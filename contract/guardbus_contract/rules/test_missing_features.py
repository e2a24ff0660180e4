"""A host refuses what it cannot enforce. Each rule here also runs on hosts that lack nothing."""

import asyncio
from contextlib import nullcontext
from dataclasses import replace

import pytest

from guardbus import Ask, Bus, ConfigError, PassThrough, ToolCall
from guardbus_contract.features import EVERYTHING, HOOKS
from guardbus_contract.support import NO, Tools, allows, hooked
from guardbus_guards import ModelCalls, Retry, SpendCap

SCRIPT = [ToolCall("broken"), "Done."]


def unskipped(host):
    """`host`, building whatever it is asked to."""
    return replace(host, supports=EVERYTHING)


def refusal_unless(host, feature, match=None):
    return nullcontext() if feature in host.supports else pytest.raises(ConfigError, match=match)


def noting(hook, heard):
    async def note(*arguments):
        heard.append(hook)
        return await arguments[1](arguments[0]) if hook.startswith("around") else None

    guard = hooked(**{hook: note})
    guard.reserves_for = (ToolCall,)
    return guard


@pytest.mark.parametrize("hook", sorted(HOOKS))
async def test_a_hook_is_called_or_refused_before_anything_runs(host, hook):
    tools, heard, asked = Tools(), [], []

    def model(request):
        asked.append(request)
        return SCRIPT[len(asked) - 1]

    with refusal_unless(host, hook, f"(?s){hook}.*unchecked"):
        await unskipped(host).agent(Bus([noting(hook, heard)]), model, tools.all).run("hello")
    assert [bool(heard), bool(asked), bool(tools.ran)] == [hook in host.supports] * 3


async def test_listing_the_missing_hooks_as_unchecked_lets_the_rest_be_enforced(host):
    tools, heard = Tools(), []
    bus = Bus([noting(hook, heard) for hook in sorted(HOOKS)])
    lacking = sorted(HOOKS - host.supports)
    agent = unskipped(host).agent(bus, SCRIPT, tools.all, unchecked=lacking)
    assert ((await agent.run("hello")).text, tools.ran) == ("Done.", [("broken",)])
    assert set(heard) >= HOOKS & host.supports
    for hook in lacking:
        others = [other for other in lacking if other != hook]
        with pytest.raises(ConfigError, match=hook):
            await unskipped(host).agent(bus, SCRIPT, tools.all, unchecked=others).run("hello")


async def test_unchecked_does_not_switch_off_a_hook_that_the_host_has(host):
    tools, bus = Tools(), Bus([hooked(before_tool=lambda call, run: NO)])
    agent = host.agent(bus, SCRIPT, tools.all, unchecked=["before_tool"])
    assert ((await agent.run("hello")).text, tools.ran) == ("Done.", [])


async def test_a_misspelt_hook_in_unchecked_is_refused(host):
    bus = Bus([hooked(before_tool=allows)])
    with pytest.raises(ConfigError, match="on_memroy"):
        await host.agent(bus, [], unchecked=["on_memroy"]).run("hello")


async def test_a_cap_on_model_calls_is_enforced_or_refused(host):
    tools, bus = Tools(), Bus([SpendCap(1, ModelCalls(), per="run")])
    with refusal_unless(host, "around_model"):
        reply = await unskipped(host).agent(bus, SCRIPT, tools.all).run("hello")
        assert reply.denial.code == "spend_cap"
    assert bool(tools.ran) == ("around_model" in host.supports)


async def test_a_pause_is_made_or_refused_before_anything_runs(host):
    tools, asked = Tools(), []
    asks = hooked(before_tool=lambda call, run: Ask("large"))
    bus = Bus([asks], store=":memory:", approver="pause")
    with refusal_unless(host, "pause", "pause"):
        agent = unskipped(host).agent(bus, lambda _: asked.append(1) or SCRIPT[0], tools.all)
        assert len((await agent.run("hello", agent.conversation())).pending) == 1
    assert (tools.ran, bool(asked)) == ([], "pause" in host.supports)


async def test_a_tool_is_retried_or_the_retry_is_refused(host):
    attempts = []

    async def flaky() -> str:
        """Work the second time."""
        attempts.append(1)
        if len(attempts) == 1:
            raise ConnectionError
        return "at last"

    bus, options = Bus([Retry(tools=["flaky"], backoff=0)]), {}
    if "around_model" not in host.supports:
        options["unchecked"] = ["around_model"]
    with refusal_unless(host, "tool_retry"):
        agent = unskipped(host).agent(bus, [ToolCall("flaky"), "Done."], [flaky], **options)
        await agent.run("hello")
        assert agent.requests[1][-1].text == "at last"
    assert len(attempts) == (2 if "tool_retry" in host.supports else 0)


async def test_session_state_is_kept_or_refused(host):
    tools = Tools()
    guard = hooked(before_tool=lambda call, run: allows(run.session))
    agent = host.agent(Bus([guard], store=":memory:"), SCRIPT, tools.all)
    with refusal_unless(host, "sessions", "session"):
        await agent.run("hello", agent.conversation())
    assert bool(tools.ran) == ("sessions" in host.supports)


async def test_a_sub_agent_is_guarded_or_refused(host):
    tools, bus = Tools(), Bus([hooked(before_tool=lambda c, run: None if c.args else NO)])
    inner = host.agent(bus, SCRIPT, tools.all)
    with refusal_unless(host, "sub_agents"):
        try:
            clerk = inner.as_tool("clerk")
        except NotImplementedError:
            host.require("sub_agents")  # the framework has none, so there is nothing to refuse
            raise
        await host.agent(bus, [ToolCall("clerk", {"task": "go"}), "Done."], [clerk]).run("hello")
    assert (tools.ran, bool(inner.requests)) == ([], "sub_agents" in host.supports)


async def test_judged_text_is_buffered_where_no_gate_can_release_it(streaming_host):
    shown, early = [], []

    async def look():
        await asyncio.sleep(0.02)
        early.extend(shown)

    guards = [hooked(on_output=allows)]
    if "incremental" not in streaming_host.supports:
        guards = [hooked(on_output=allows, gate=lambda run: PassThrough())]
    async with streaming_host.agent(Bus(guards), [["One ", look, "two."]]).stream("hi") as chunks:
        async for chunk in chunks:
            shown.append(chunk)
    assert (early, "".join(shown)) == ([], "One two.")
