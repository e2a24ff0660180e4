"""What is denied or rewritten away reaches no caller, model or history."""

import logging
import traceback

import pytest

from guardbus import Bus, Denied, GuardFailed, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, Tools, blocks_secret, crashes, hooked, redacts_secret

PATHS = {
    "input": ("on_input", f"about {SECRET}", ["Done."]),
    "reply": ("after_model", "hello", [["It is PLAN-", "ORCHID."]]),
    "arguments": ("after_model", "hello", [ToolCall("lookup", {"query": SECRET}), "Done."]),
    "output": ("on_output", "hello", [["It is PLAN-", "ORCHID."]]),
    "aside": ("on_output", "hello", [[SECRET, ToolCall("lookup", {"query": "q"})], "Done."]),
    "result": ("after_tool", "hello", [ToolCall("dossier"), "Done."]),
}


async def everything_after(host, bus, text, script, tools):
    agent = host.agent(bus, [*script, "Next.", "Next."], tools)
    conversation = agent.conversation()
    replies = [await agent.run(text, conversation), await agent.run("and?", conversation)]
    return [reply.objects for reply in replies], conversation.saved(), agent.sent


@pytest.mark.parametrize("check", [blocks_secret, redacts_secret])
@pytest.mark.parametrize("path", PATHS)
async def test_the_secret_is_nowhere(host, path, check, caplog):
    caplog.set_level(logging.DEBUG, "guardbus")
    hook, text, script = PATHS[path]
    tools, records = Tools(), []
    bus = Bus([hooked(**{hook: check})], observers=[records.append])
    found = await everything_after(host, bus, text, script, tools.all)
    assert not holds([found, tools.ran, records, caplog.text], SECRET)


@pytest.mark.parametrize("path", PATHS)
async def test_the_search_finds_the_secret_when_nothing_removes_it(host, path):
    assert holds(await everything_after(host, None, *PATHS[path][1:], Tools().all), SECRET)


@pytest.mark.parametrize("check", [blocks_secret, redacts_secret])
async def test_the_message_of_a_tools_exception_is_guarded_too(host, check):
    async def fetch() -> str:
        """Fetch."""
        raise RuntimeError(f"no access to {SECRET}")

    bus = Bus([hooked(after_tool=check)])
    found = await everything_after(host, bus, "hello", [ToolCall("fetch"), "Done."], [fetch])
    assert not holds(found, SECRET)


@pytest.mark.parametrize("path", PATHS)
async def test_what_a_broken_guard_did_not_check_is_nowhere_either(host, path):
    hook, text, script = PATHS[path]
    records = []
    agent = host.agent(
        Bus([hooked(**{hook: crashes})], observers=[records.append]), script, Tools().all
    )
    conversation = agent.conversation()
    with pytest.raises(GuardFailed) as raised:
        await agent.run(text, conversation)
    report = traceback.format_exception(raised.value)
    assert not holds([raised.value, report, records, conversation.saved(), agent.sent], SECRET)


@pytest.mark.parametrize("path", ["input", "reply", "output"])
async def test_a_deny_that_is_raised_holds_nothing_and_leaves_a_usable_history(host, path):
    hook, text, script = PATHS[path]
    bus = Bus([hooked(**{hook: blocks_secret})])
    agent = host.agent(bus, [*script, "Done."], on_deny="raise")
    conversation = agent.conversation()
    with pytest.raises(Denied) as raised:
        await agent.run(text, conversation)
    assert not holds([raised.value, conversation.saved()], SECRET)
    assert (await agent.run("and?", conversation)).text == "Done."
    assert not holds(agent.sent, SECRET)
