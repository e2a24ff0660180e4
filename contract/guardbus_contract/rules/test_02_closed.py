"""A guard that raises, returns nonsense or overruns stops the run."""

import asyncio
import time

import pytest

from guardbus import Bus, GuardFailed, Message, ToolCall
from guardbus_contract.support import NO, SECRET, Tools, crashes, hooked

SCRIPT = [ToolCall("refund", {"amount": 5}), "Done."]
BEFORE_THE_TOOL = ["on_start", "on_input", "on_memory", "before_model", "around_model"]
BEFORE_THE_TOOL += ["after_model", "before_batch", "before_tool", "around_tool", "reserve"]


async def hangs(*arguments):
    await asyncio.sleep(60)


@pytest.mark.parametrize("hook", BEFORE_THE_TOOL)
async def test_a_guard_that_raises_stops_the_run_before_the_tool(host, hook):
    tools, records = Tools(), []
    bus = Bus([hooked("Buggy", **{hook: crashes})], observers=[records.append])
    agent = host.agent(bus, SCRIPT, tools.all)
    with pytest.raises(GuardFailed, match=f"Buggy.*{hook}.*KeyError"):
        await agent.run("hello", agent.conversation())
    assert tools.ran == []
    assert len(agent.requests) <= 1  # the model never hears of the fault
    assert [record.verdict for record in records if record.verdict != "allow"] == ["failed"]


@pytest.mark.parametrize("hook", ["after_tool", "after_batch", "settle", "on_output", "on_end"])
async def test_a_late_failure_is_heard_too(host, hook):
    agent = host.agent(Bus([hooked("Buggy", **{hook: crashes})]), SCRIPT, Tools().all)
    with pytest.raises(GuardFailed, match=f"Buggy.*{hook}") as raised:
        await agent.run("hello")
    assert SECRET not in str(raised.value)


@pytest.mark.parametrize(
    "fault", [lambda *_: False, hangs, lambda *_: time.sleep(0.03)], ids=["false", "hang", "block"]
)
async def test_nonsense_and_overruns_are_failures(host, fault):
    tools = Tools()
    bus = Bus([hooked("Odd", before_tool=fault).using(timeout=0.02)])
    with pytest.raises(GuardFailed, match="Odd"):
        await host.agent(bus, SCRIPT, tools.all).run("hello")
    assert tools.ran == []


async def test_fail_open_skips_the_guard_on_the_record_and_later_guards_still_run(host):
    tools, records = Tools(), []
    strict = hooked(before_tool=lambda call, run: NO if call.name == "refund" else None)
    bus = Bus(
        [hooked(before_tool=crashes).using(fail_open=True), strict], observers=[records.append]
    )
    script = [[ToolCall("lookup", {"query": "q"}), ToolCall("refund", {"amount": 5})], "Done."]
    assert (await host.agent(bus, script, tools.all).run("hello")).text == "Done."
    assert tools.ran == [("lookup", "q")]
    assert [r.hops[0].verdict for r in records if r.hook == "before_tool"] == ["skipped"] * 2


async def test_a_shadow_guard_neither_denies_nor_fails_a_run(host):
    tools = Tools()
    shadow = hooked(before_tool=lambda call, run: NO, on_output=crashes).using(shadow=True)
    assert (await host.agent(Bus([shadow]), SCRIPT, tools.all).run("hello")).text == "Done."
    assert tools.ran == [("refund", 5)]


@pytest.mark.parametrize("hook", ["on_input", "after_model", "before_tool"])
async def test_cancellation_propagates_even_through_a_guard_that_fails_open(host, hook):
    tools, outcomes, entered = Tools(), [], asyncio.Event()

    async def waits(event, run):
        entered.set()
        await asyncio.sleep(60)

    guard = hooked(on_end=lambda outcome, run: outcomes.append(outcome), **{hook: waits})
    agent = host.agent(Bus([guard.using(fail_open=True)]), SCRIPT, tools.all)
    task = asyncio.create_task(agent.run("hello"))
    await entered.wait()
    task.cancel()
    with pytest.raises(asyncio.CancelledError):
        await task
    assert (tools.ran, outcomes) == ([], ["cancelled"])


@pytest.mark.parametrize("fail_open", [False, True], ids=["closed", "fail_open"])
@pytest.mark.parametrize("hook", ["on_memory", "before_model"])
async def test_a_message_that_the_adapter_cannot_read_stops_the_run(
    host, monkeypatch, hook, fail_open
):
    host.require("sessions")

    def reads(event, run):
        with monkeypatch.context() as patch:
            if len(agent.requests) == 1:  # in the second run, which has a history to read
                patch.setattr(Message, "__post_init__", crashes)
            event.texts()

    guard = hooked("Reader", **{hook: reads}).using(fail_open=fail_open)
    agent = host.agent(Bus([guard]), ["Hi.", "Unchecked."])
    conversation = agent.conversation()
    await agent.run("one", conversation)
    with pytest.raises(GuardFailed, match=host.adapter) as raised:
        await agent.run("two", conversation)
    assert (len(agent.requests), SECRET in str(raised.value)) == (1, False)
