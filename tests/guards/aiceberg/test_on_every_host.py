"""What the guard relies on from an adapter, on each framework, streamed and not."""

import pytest

from guardbus import Bus, ToolCall, guard
from guardbus_contract.support import SECRET, Tools, error_codes, texts
from tests.contract import hosts

from .support import PROSE, all_closed_once

pytestmark = pytest.mark.anyio

anyio_backend, host = hosts.anyio_backend, hosts.host


def lookup(query):
    return ToolCall("lookup", {"query": query})


async def test_each_event_is_closed_once_and_the_history_is_sent_whole(host, standin, aiceberg):
    host.require("sessions")
    script = [[lookup("tea"), lookup("jam")], "Both found.", "Bye."]
    agent = host.agent(Bus([aiceberg()]), script, Tools().all)
    conversation = agent.conversation()
    await agent.run("Look.", conversation)
    await agent.run("Thanks.", conversation)
    assert [event.type for event in standin.events] == [
        *("user_agt", "agt_llm", "agt_tool", "agt_tool", "agt_llm"),
        *("user_agt", "agt_mem", "agt_llm"),
    ]
    assert all_closed_once(standin)
    for event in standin.events[-2:]:
        assert all(text in event.input for text in ("Look.", "found jam", "Both found."))


async def test_a_blocked_result_reaches_no_model_and_blocks_no_later_turn(host, standin, aiceberg):
    host.require("sessions")
    standin.block = [SECRET]
    agent = host.agent(Bus([aiceberg()]), [ToolCall("dossier"), "Sorry.", "Bye."], Tools().all)
    conversation = agent.conversation()
    assert (await agent.run("Read it.", conversation)).text == "Sorry."
    assert (await agent.run("Thanks.", conversation.reloaded())).text == "Bye."
    assert error_codes(agent.requests[-1]) == ["aiceberg_blocked"]
    assert SECRET not in str(agent.requests)


async def test_blocked_arguments_block_no_later_request_or_turn(host, standin, aiceberg):
    host.require("sessions")
    standin.block = []

    @guard
    def once_the_reply_has_passed(call: ToolCall, run):
        standin.block = [SECRET]

    tools, bus = Tools(), Bus([once_the_reply_has_passed, aiceberg()])
    agent = host.agent(bus, [[lookup(SECRET), lookup("tea")], "Partly.", "Bye."], tools.all)
    conversation = agent.conversation()
    assert (await agent.run("Look.", conversation)).text == "Partly."
    assert (await agent.run("Thanks.", conversation.reloaded())).text == "Bye."
    assert tools.ran == [("lookup", "tea")]
    assert SECRET not in str(agent.requests)
    assert "tea" in texts(agent.requests[-1], "call")[1]
    assert all_closed_once(standin)


async def test_segments_add_up_to_the_reply_and_show_nothing_blocked(host, standin, aiceberg):
    standin.block = [SECRET]
    bus = Bus([aiceberg(incremental=True)])
    agent = host.agent(bus, [PROSE, f"{PROSE[:300]} {SECRET} {PROSE}"])
    passed = await agent.run("Go.")
    assert passed.text == PROSE
    assert not host.streamed or "".join(passed.chunks) == PROSE
    blocked = await agent.run("Go on.")
    assert "blocked by policy" in blocked.text
    assert SECRET not in "".join(blocked.chunks)
    assert all_closed_once(standin)
