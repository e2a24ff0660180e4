"""No unchecked text is released, and text flows wherever the gates allow."""

import asyncio
import re

import pytest

from guardbus import Bus, Denied, GuardFailed, HoldBack, PassThrough, ToolCall
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    crashes,
    flows,
    hooked,
    redacts_secret,
    texts,
)
from guardbus_guards import PII, CircuitBreaker, ErrorLimit, Retry, SafeErrors, Timeout, TrimHistory

OPENING = "Here is a long and harmless opening, which goes on for well over sixty-four characters. "


def redactor():
    return hooked(on_output=redacts_secret, gate=lambda run: HoldBack(SECRET, replace="[X]"))


def blocker():
    return hooked(on_output=blocks_secret, gate=lambda run: HoldBack(SECRET))


async def text_flows(host, guards):
    """Whether the reader gets text while the model is still waiting to finish."""
    read = asyncio.Event()

    async def wait_for_reader():
        try:
            await asyncio.wait_for(read.wait(), 5 if expected else 0.05)
        except TimeoutError:
            waits.append("in vain")

    bus, waits = Bus(guards), []
    expected = flows(host) and "incremental" in bus.explain()
    async with host.agent(bus, [[OPENING, wait_for_reader, "The end."]]).stream("hi") as chunks:
        said = ""
        async for chunk in chunks:
            said += chunk
            read.set()
    assert said == OPENING + "The end."
    return not waits


@pytest.mark.parametrize(
    "guards",
    [
        [hooked(before_tool=allows)],
        [blocker(), redactor(), PII()],
        [hooked(on_output=allows).using(shadow=True)],
    ],
    ids=["no judge", "all gated", "a shadow"],
)
async def test_text_flows_when_every_judge_has_a_gate(streaming_host, guards):
    assert await text_flows(streaming_host, guards) == flows(streaming_host)


async def test_one_judge_without_a_gate_buffers_the_reply(streaming_host):
    assert not await text_flows(streaming_host, [blocker(), hooked(after_model=allows)])


async def test_for_any_cut_the_stream_the_response_and_the_history_agree(streaming_host):
    raw = f"Write to help.desk@example.org on {SECRET} today."
    clean = "Write to [EMAIL] on [X] today."
    bus = Bus([PII(), redactor()])
    agent = streaming_host.agent(bus, [[raw[:cut], raw[cut:]] for cut in range(1, len(raw))])
    for _ in range(1, len(raw)):
        conversation = agent.conversation()
        reply = await agent.run("hi", conversation)
        assert "".join(reply.chunks) == reply.text == clean
        assert texts(conversation.history(), "assistant") == [clean]


async def test_the_checks_judge_the_whole_reply_once(streaming_host):
    seen = []

    def no_hell(output, run):
        seen.append(output.text)
        return NO if re.search(r"\bhell\b", output.text) else None

    script = [["Say ", "hell", "o to the ", "team."]]
    reply = await streaming_host.agent(Bus([hooked(on_output=no_hell)]), script).run("hi")
    assert seen == ["".join(reply.chunks)] == ["Say hello to the team."]


async def test_a_late_deny_ends_the_stream_and_the_released_text_is_not_stored(streaming_host):
    agent = streaming_host.agent(Bus([blocker()]), [[OPENING, "PLAN-", "ORCHID", " and more."]])
    conversation = agent.conversation()
    reply = await agent.run("hi", conversation)
    released = "".join(reply.chunks).removesuffix(NO.message)
    assert OPENING.startswith(released)
    assert bool(released) == flows(streaming_host)
    assert (reply.chunks[-1], reply.text, reply.denial) == (NO.message, NO.message, NO)
    assert texts(conversation.history(), "assistant") == [NO.message]


async def test_a_gate_that_releases_what_its_check_changes_fails_the_run(streaming_host):
    bus = Bus([hooked("Leaky", on_output=redacts_secret, gate=lambda run: PassThrough())])
    agent = streaming_host.agent(bus, [f"It is {SECRET}."])
    if flows(streaming_host):
        with pytest.raises(GuardFailed, match="Leaky"):
            await agent.run("hi")
    else:
        assert (await agent.run("hi")).chunks == ["It is [X]."]


async def test_a_broken_gate_that_fails_open_releases_nothing_unchecked(streaming_host):
    gate = type("Broken", (), {"feed": crashes})
    guard = hooked(on_output=redacts_secret, gate=lambda run: gate()).using(fail_open=True)
    reply = await streaming_host.agent(Bus([guard]), [f"It is {SECRET}."]).run("hi")
    assert "".join(reply.chunks) == "It is [X]."


async def test_a_tool_waits_for_the_checks_of_the_text_beside_it(streaming_host):
    tools = Tools()
    script = [[OPENING, ToolCall("refund", {"amount": 5}), SECRET]]
    reply = await streaming_host.agent(Bus([blocker()]), script, tools.all).run("hi")
    assert (reply.denial, tools.ran) == (NO, [])


async def test_a_stream_that_is_closed_early_settles_and_ends(streaming_host):
    log = []
    guard = hooked(
        settle=lambda settlement, run: log.append(settlement.status),
        on_end=lambda outcome, run: log.append(outcome),
    )

    async def stall():
        await asyncio.sleep(60 if flows(streaming_host) else 0)

    tasks = asyncio.all_tasks()
    async with streaming_host.agent(Bus([guard]), [[OPENING, stall, "."]]).stream("hi") as chunks:
        await anext(chunks)
    assert log == ["unknown", "cancelled"] or (not flows(streaming_host) and len(log) == 2)
    assert asyncio.all_tasks() <= tasks


async def test_an_around_hook_that_changes_text_already_shown_fails_the_run(streaming_host):
    async def shouts(call, proceed, run):
        return (await proceed(call)).map_text(str.upper)

    streaming_host.require("incremental")
    agent = streaming_host.agent(Bus([hooked("Loud", around_model=shouts)]), [OPENING])
    with pytest.raises(GuardFailed, match="Loud"):
        await agent.run("hi")


async def test_a_stream_that_will_raise_its_deny_says_nothing(streaming_host):
    agent = streaming_host.agent(Bus([blocker()]), [SECRET], on_deny="raise")
    with pytest.raises(Denied):
        async with agent.stream("hi") as chunks:
            await anext(chunks)


async def test_two_streams_read_in_turn_by_one_task_stay_apart(streaming_host):
    agent = streaming_host.agent(Bus([blocker()]), lambda request: OPENING + request[-1].text)
    denied = allowed = ""
    async with agent.stream(SECRET) as first, agent.stream("fine") as second:
        while any(pair := [await anext(first, ""), await anext(second, "")]):
            denied, allowed = denied + pair[0], allowed + pair[1]
    assert (denied.endswith(NO.message), SECRET in denied, allowed) == (
        True,
        False,
        OPENING + "fine",
    )


async def test_no_loop_guard_holds_a_stream_back(streaming_host):
    guards = [TrimHistory(), CircuitBreaker(), ErrorLimit(), SafeErrors(), Retry(), Timeout(9)]
    assert await text_flows(streaming_host, guards) == flows(streaming_host)
