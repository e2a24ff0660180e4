"""Runs that share guards share nothing else. A sub-agent belongs to its root run."""

import asyncio
from dataclasses import dataclass

import pytest

from guardbus import Bus, GuardFailed, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, allows, crashes, hooked
from guardbus_guards import ModelCalls, SpendCap

DELEGATE = ToolCall("clerk", {"task": "go"})


@dataclass(frozen=True)
class Heard:
    text: str = ""


async def test_concurrent_runs_of_one_agent_keep_their_own_state_and_verdicts(host):
    async def on_input(event, run):
        run.state.update(Heard, lambda _: Heard(event.text))
        await asyncio.sleep(0.001 * (int(event.text) % 3))
        return NO if event.text == "3" else None

    def on_output(event, run):
        return Rewrite(event.map_text(lambda _: f"{run.state.get(Heard).text} {run.tags['who']}"))

    def model(request):
        return "Done." if request[-1].kind == "result" else ToolCall("lookup", {"query": "q"})

    agent = host.agent(Bus([hooked(on_input=on_input, on_output=on_output)]), model, Tools().all)
    runs = [agent.run(str(n), agent.conversation(who=f"c{n}")) for n in range(8)]
    said = [reply.text for reply in await asyncio.gather(*runs)]
    assert said == [NO.message if n == 3 else f"{n} c{n}" for n in range(8)]


async def test_a_sub_agent_has_the_parent_tags_and_session_of_the_root(host):
    host.require("sessions")
    host.require("sub_agents")
    runs, calls = [], []
    bus = Bus([hooked(on_start=runs.append, before_tool=lambda call, run: calls.append(call))])
    inner = host.agent(bus, ["Filed."])
    outer = host.agent(bus, [DELEGATE, "Done."], [inner.as_tool("clerk")])
    conversation = outer.conversation(customer="c-17")
    await outer.run("hello", conversation)
    root, child = runs
    assert (root.parent, child.parent.id) == (None, root.id)
    assert (child.tags, child.session_id) == ({"customer": "c-17"}, conversation.id)


async def test_a_tree_of_agents_shares_one_budget(host):
    host.require("sub_agents")
    bus = Bus([SpendCap(5, meter=ModelCalls(), per="run")])
    inner = host.agent(bus, lambda request: "Filed.")
    outer = host.agent(bus, [[DELEGATE] * 8, "Done."], [inner.as_tool("clerk")])
    reply = await outer.run("hello")
    assert (len(outer.requests), len(inner.requests)) == (1, 4)
    assert reply.denial is not None


async def test_a_sub_agents_broken_guard_stops_the_parent(host):
    host.require("sub_agents")
    inner = host.agent(Bus([hooked("Buggy", on_input=crashes)]), ["Filed."])
    outer = host.agent(
        Bus([hooked(on_input=allows)]), [DELEGATE, "Done."], [inner.as_tool("clerk")]
    )
    with pytest.raises(GuardFailed, match="Buggy"):
        await outer.run("hello")
    assert (len(outer.requests), len(inner.requests)) == (1, 0)


@pytest.mark.parametrize("tags", [{"customer": "c-9"}, lambda context: {"customer": "c-9"}])
async def test_tags_can_come_with_the_adapter(host, tags):
    seen = []
    bus = Bus([hooked(on_start=lambda run: seen.append(run.tags))])
    await host.agent(bus, ["Hi."], tags=tags).run("hello")
    assert seen == [{"customer": "c-9"}]


@pytest.mark.parametrize("hook", ["on_input", "on_output"])
async def test_a_deny_in_a_sub_agent_is_its_answer(host, hook):
    host.require("sub_agents")
    inner = host.agent(Bus([hooked(**{hook: lambda event, run: NO})]), ["Filed."])
    bus = Bus([hooked(on_input=allows)])
    outer = host.agent(bus, [DELEGATE, "Done."], [inner.as_tool("clerk")])
    reply = await outer.run("hello")
    assert (outer.requests[1][-1].text, reply.text, reply.denial) == (NO.message, "Done.", None)


async def test_guards_know_which_tool_is_an_agent(host):
    host.require("sub_agents")
    seen = []
    bus = Bus([hooked(before_tool=lambda call, run: seen.append(call.delegates))])
    tools = [host.agent(bus, ["Filed."]).as_tool("clerk"), *Tools().all]
    await host.agent(bus, [DELEGATE, ToolCall("dossier"), "Done."], tools).run("hello")
    assert seen == [True, False]
