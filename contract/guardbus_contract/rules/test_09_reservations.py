"""Every granted reserve gets one settle, and some calls get no second attempt."""

import asyncio
import gc
from contextlib import suppress
from dataclasses import replace

import pytest

from guardbus import Ask, Bus, Fail, Guard, GuardFailed, Ok, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, allows, crashes, error_codes, flows, hooked, texts

REFUND = ToolCall("refund", {"amount": 5})


class Books(Guard):
    def __init__(self, *kinds):
        self.reserves_for = kinds or self.reserves_for
        self.reserved, self.settled = [], []

    async def reserve(self, attempt, run):
        await asyncio.sleep(0)
        self.reserved.append(attempt)

    async def settle(self, settlement, run):
        await asyncio.sleep(0)
        self.settled.append(settlement)

    def statuses(self):
        assert sorted(s.attempt.id for s in self.settled) == sorted(a.id for a in self.reserved)
        return [settlement.status for settlement in self.settled]


async def stubborn(call, proceed, run):
    """Tries twice, whatever goes wrong."""
    with suppress(Exception):
        result = await proceed(call)
        if result.error is None:
            return result
    return await proceed(call)


async def test_reserve_sees_the_final_call(host):
    books = Books(ToolCall)
    halve = hooked(before_tool=lambda call, run: Rewrite(replace(call, args={"amount": 2})))
    await host.agent(Bus([books, halve]), [REFUND, "Done."], Tools().all).run("hello")
    assert [attempt.call.args for attempt in books.reserved] == [{"amount": 2}]
    assert books.statuses() == ["done"]


async def test_each_attempt_reserves_again(host):
    host.require("tool_retry")
    books, tools = Books(), Tools()
    bus = Bus([books, hooked(around_model=stubborn, around_tool=stubborn)])
    script = [ConnectionError(), ToolCall("broken"), "Done."]
    assert (await host.agent(bus, script, tools.all).run("hello")).text == "Done."
    assert books.statuses() == ["failed", "done", "failed", "failed", "done"]
    assert [attempt.number for attempt in books.reserved] == [1, 2, 1, 2, 1]
    assert len(tools.ran) == 2


@pytest.mark.parametrize("refusal", [lambda *_: NO, crashes], ids=["deny", "failure"])
async def test_a_refusal_releases_earlier_holds_and_is_not_retried(host, refusal):
    books, tools, refuser = Books(ToolCall), Tools(), hooked(reserve=refusal)
    refuser.reserves_for = (ToolCall,)
    bus = Bus([hooked(around_tool=stubborn), books, refuser])
    with suppress(GuardFailed):
        await host.agent(bus, [REFUND, "Done."], tools.all).run("hello")
    assert (books.statuses(), tools.ran) == (["not_started"], [])


async def test_holds_are_released_and_hooks_unwound_while_approval_is_sought(host):
    books, tools, depth = Books(ToolCall), Tools(), []

    async def around(call, proceed, run):
        depth.append(call)
        try:
            return await proceed(call)
        finally:
            depth.pop()

    async def approver(request):
        return books.statuses() == ["not_started"] and not depth

    asker = hooked(reserve=lambda attempt, run: None if attempt.approved else Ask("large"))
    asker.reserves_for = (ToolCall,)
    bus = Bus([hooked(around_tool=around), books, asker], approver=approver)
    await host.agent(bus, [REFUND, "Done."], tools.all).run("hello")
    assert (books.statuses(), tools.ran) == (["not_started", "done"], [("refund", 5)])


async def test_arguments_that_the_tool_cannot_take_are_not_charged(host):
    books = Books(ToolCall)
    script = [ToolCall("refund", {"amount": "many"}), "Done."]
    await host.agent(Bus([books]), script, Tools().all).run("hello")
    assert books.statuses() in (["not_started"], [])  # a host may refuse them before any guard


async def test_a_reply_that_is_then_denied_is_charged_with_its_usage(host):
    books = Books()
    await host.agent(Bus([books, hooked(on_output=lambda e, run: NO)]), ["Hello."]).run("hello")
    assert books.statuses() == ["done"]
    assert books.settled[0].result.usage.output_tokens > 0


async def test_a_tool_vouches_for_its_outcome_with_ok_and_fail(host):
    async def works() -> object:
        """Work."""
        return Ok("fine")

    def refuses() -> object:
        """Refuse."""
        return Fail("Closed today.", code="closed")

    books = Books(ToolCall)
    script = [ToolCall("works"), ToolCall("refuses"), "Done."]
    agent = host.agent(Bus([books]), script, [works, refuses])
    await agent.run("hello")
    assert texts(agent.requests[-1], "result")[0] == "fine"
    assert error_codes(agent.requests[-1]) == ["closed"]
    assert books.statuses() == ["done", "failed"]
    assert isinstance(books.settled[1].result.error, Fail)


async def test_there_is_no_second_attempt_once_text_was_released(streaming_host):
    script = [["Your balance ", ConnectionError()], "Your balance is 40."]
    agent = streaming_host.agent(Bus([hooked(around_model=stubborn)]), script)
    if flows(streaming_host):
        with pytest.raises(ConnectionError):
            await agent.run("hello")
        assert len(agent.requests) == 1
    else:
        assert "".join((await agent.run("hello")).chunks) == "Your balance is 40."


async def test_text_that_was_held_back_is_never_joined_to_the_next_attempts(streaming_host):
    script = [["Your balance ", ConnectionError()], "Your balance is 40."]
    bus = Bus([hooked(around_model=stubborn, on_output=allows)])
    reply = await streaming_host.agent(bus, script).run("hello")
    assert "".join(reply.chunks) == reply.text == "Your balance is 40."


# The OpenAI Agents SDK drops this coroutine if cancelled at its second step, guarded or not.
@pytest.mark.filterwarnings("ignore:coroutine 'run_single_turn' was never awaited")
async def test_a_cancellation_at_any_step_loses_no_settle_and_no_end(host):
    host.require("one_process")
    interrupted = set()
    for steps in range(5000):
        books, log = Books(), []

        async def on_end(outcome, run, log=log):
            await asyncio.sleep(0)
            log.append(outcome)

        guard = hooked(on_start=lambda run, log=log: log.append("started"), on_end=on_end)
        agent = host.agent(Bus([guard, books]), [REFUND, "All done."], Tools().all)
        task = asyncio.create_task(agent.run("hello"))
        for _ in range(steps):
            await asyncio.sleep(0)
        if not task.cancel():
            break
        with suppress(asyncio.CancelledError):
            await task
        interrupted.update(books.statuses())
        assert len(log) in (0, 2), f"after {steps} steps"
    gc.collect()  # whatever was dropped warns here, and not in some later test
    assert {"not_started", "unknown", "done"} <= interrupted


async def test_a_cancellation_in_any_hook_loses_no_settle_and_no_end(host):
    hooks = {"on_input", "before_model", "after_model", "before_tool", "reserve", "after_tool"}
    for hook in sorted(hooks & host.supports):
        books, outcomes, entered = Books(ToolCall), [], asyncio.Event()

        async def waits(event, run, entered=entered):
            entered.set()
            await asyncio.sleep(60)

        guard = hooked(
            on_end=lambda outcome, run, log=outcomes: log.append(outcome), **{hook: waits}
        )
        guard.reserves_for = (ToolCall,)
        agent = host.agent(Bus([books, guard]), [REFUND, "All done."], Tools().all)
        task = asyncio.create_task(agent.run("hello"))
        await entered.wait()
        task.cancel()
        await asyncio.wait([task])
        settled = {"reserve": ["not_started"], "after_tool": ["done"]}.get(hook, [])
        assert (books.statuses(), outcomes) == (settled, ["cancelled"]), hook


async def test_a_run_that_is_cancelled_inside_a_tool_settles_it_before_it_ends(host):
    books, inside, seen = Books(ToolCall), asyncio.Event(), []

    async def slow() -> str:
        """Wait for ever."""
        inside.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)

    ends = hooked(on_end=lambda outcome, run: seen.extend([*books.statuses(), outcome]))
    task = asyncio.create_task(host.agent(Bus([books, ends]), [ToolCall("slow")], [slow]).run("hi"))
    await inside.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), seen) == (True, ["unknown", "cancelled"])
