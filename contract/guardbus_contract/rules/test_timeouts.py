"""A call that timed out may still be running. Only the calls that it affects wait for it."""

import asyncio
import threading
from contextlib import contextmanager

import pytest

from guardbus import Bus, ToolCall
from guardbus_contract.support import error_codes
from guardbus_guards import Retry, Timeout


@contextmanager
def stuck_export():
    """A blocking tool whose first call lasts as long as the block, and the list of its starts."""
    started, waited_for, let_go = [], [], threading.Event()

    def export() -> str:
        """Export."""
        started.append(True)
        if len(started) == 1 and not let_go.wait(30):
            waited_for.append(True)
        return "exported"

    try:
        yield export, started
        assert not waited_for, "The run waited for the tool's thread, in spite of its time limit."
    finally:
        let_go.set()


def exports(request):
    return ToolCall("export") if request[-1].kind == "user" else "Done."


@pytest.mark.parametrize("sessions", [False, True], ids=["no sessions", "two sessions"])
async def test_a_call_that_timed_out_does_not_hold_up_an_unrelated_run(host, sessions):
    with stuck_export() as (export, started):
        agent = host.agent(Bus([Timeout(tool=0.3)]), exports, [export])
        for _ in range(2):
            await agent.run("export", agent.conversation() if sessions else None)
    assert error_codes(agent.requests[1]) == ["outcome_unknown"]
    assert (len(started), agent.requests[3][-1].text) == (2, "exported")


async def test_a_blocking_tool_that_timed_out_is_not_started_again_in_its_run(host):
    bus = Bus([Retry(tools=["export"], backoff=0), Timeout(tool=0.2)])
    with stuck_export() as (export, started):
        agent = host.agent(bus, [ToolCall("export"), ToolCall("export"), "Sorry."], [export])
        await agent.run("export")
    assert (len(started), error_codes(agent.requests[-1])) == (1, ["outcome_unknown"] * 2)


async def test_its_session_starts_a_timed_out_tool_again_only_once_the_thread_has_ended(host):
    host.require("sessions")
    with stuck_export() as (export, started):
        agent = host.agent(Bus([Timeout(tool=0.2)]), exports, [export])
        conversation = agent.conversation()
        for text in ("export", "try again"):
            await agent.run(text, conversation)
        assert len(started) == 1
    for attempt in range(20):
        await asyncio.sleep(0.02)
        await agent.run(f"and now, {attempt}", conversation)
        if len(started) > 1:
            break
    assert len(started) == 2


async def test_a_reply_that_stalls_halfway_times_out(host):
    agent = host.agent(Bus([Timeout(0.05)]), [["Hel", asyncio.Event().wait]])
    with pytest.raises(TimeoutError):
        await agent.run("Hi")
