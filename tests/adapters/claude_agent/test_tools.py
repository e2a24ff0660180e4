"""Tools that Claude Code runs itself, guarded through its hooks."""

import asyncio
import base64
import sys
from dataclasses import replace

import claude_agent_sdk as sdk
import pytest

from guardbus import Ask, Bus, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_claude_agent import denial, guarded
from guardbus_claude_agent.testing import ScriptedModel
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, allows, crashes, hooked
from guardbus_guards import PII, SpendCap, ToolAmount
from tests.contract.drivers.claude_agent import PIXEL

from .support import ADDRESS, ask, bash, hook, options, read, refund, results, shop, talking

pytestmark = pytest.mark.anyio
BUILT_IN = ["Bash", "Read"]
RESULTS = PII(scan=["tool_results"])
ONLY_TOOLS = {
    "unchecked": ["on_memory", "before_model", "after_model", "on_output", "before_batch"]
}


def books(log):
    guard = hooked(reserve=allows, settle=lambda settlement, run: log.append(settlement.status))
    guard.reserves_for = (ToolCall,)
    return guard


async def test_a_built_in_tool_is_denied_rewritten_and_approved(tmp_path):
    def policy(call, run):
        command = call.args["command"]
        if "draft" in command:
            return Rewrite(replace(call, args={"command": command.replace("draft", "final")}))
        return NO if "denied" in command else Ask("shell")

    bus = Bus([hooked(before_tool=policy)], approver=lambda r: "yes" in r.call.args["command"])
    script = [[bash(f"touch {name}") for name in ("denied", "draft", "yes", "no")], "Done."]
    async with talking(bus, script, options(tools=BUILT_IN, cwd=tmp_path)) as chat:
        await chat.ask()
    assert sorted(path.name for path in tmp_path.iterdir()) == ["final", "yes"]
    assert NO.message in results(chat.requests[1])[0]


@pytest.mark.parametrize("gateway", [False, True])
@pytest.mark.parametrize("name", ["before_tool", "after_tool"])
async def test_a_guard_that_raises_lets_neither_the_call_nor_its_result_through(
    tmp_path, name, gateway
):
    (tmp_path / "note").write_text(ADDRESS)
    script, seen = [bash("touch ran; cat note"), "Fine."], []
    given = options(tools=BUILT_IN, cwd=tmp_path)
    async with talking([hooked(**{name: crashes})], script, given, gateway=gateway) as chat:
        await chat.client.query("hello")
        with pytest.raises(GuardFailed, match=name):  # noqa: PT012
            async for message in chat.client.receive_response():
                seen.append(message)
        assert len(chat.requests) == 1
        assert (await chat.ask("and now?"))[-1].result == "Fine."
        assert not holds([seen, chat.requests, chat.stored()], ADDRESS)
    assert (tmp_path / "ran").exists() == (name == "after_tool")


@pytest.mark.parametrize("action", ["redact", "block"])
async def test_the_result_of_each_kind_of_tool_is_checked(tmp_path, action):
    (tmp_path / "note.txt").write_text(f"Write to {ADDRESS}\n")
    (tmp_path / ADDRESS).touch()
    (server := tmp_path / "server.py").write_text(SERVER)
    calls = [read(tmp_path / "note.txt"), bash("cat note.txt"), ToolCall("mcp__far__find")]
    calls += [ToolCall("Grep", {"pattern": "Write", "output_mode": "content", "glob": "*.txt"})]
    calls += [ToolCall("Glob", {"pattern": "*.org"})]
    given = options(
        tools=[*BUILT_IN, "Grep", "Glob"],
        allowed_tools=[*BUILT_IN, "mcp__far"],
        mcp_servers={"far": {"command": sys.executable, "args": [str(server)]}},
        cwd=tmp_path,
    )
    guard = PII(action=action, scan=["tool_results"])
    async with talking([guard], [calls, "Done."], given, **ONLY_TOOLS) as chat:
        messages = await chat.ask()
        assert not holds([messages, chat.requests, chat.stored()], ADDRESS)
    expected = "[EMAIL]" if action == "redact" else "pii"
    assert [expected in text for text in results(chat.requests[1])] == [True] * len(calls)


SERVER = f"""
import json, sys
RESULTS = {{
    "initialize": {{
        "protocolVersion": "2025-06-18",
        "capabilities": {{"tools": {{}}}},
        "serverInfo": {{"name": "far", "version": "1"}},
    }},
    "tools/list": {{"tools": [{{"name": "find", "inputSchema": {{"type": "object"}}}}]}},
    "tools/call": {{"content": [{{"type": "text", "text": "Found {ADDRESS}"}}]}},
}}
for request in map(json.loads, sys.stdin):
    if "id" in request:
        result = RESULTS.get(request["method"])
        error = {{"code": -32601, "message": "No."}}
        answer = {{"result": result}} if result else {{"error": error}}
        print(json.dumps({{"jsonrpc": "2.0", "id": request["id"], **answer}}), flush=True)
"""


async def test_an_image_that_is_read_is_listed_and_can_be_refused(tmp_path):
    (tmp_path / "a.png").write_bytes(base64.b64decode(PIXEL))
    unread = []

    def second_time(result, run):
        unread.append(result.unread)
        return NO if len(unread) == 2 else None

    (tmp_path / "b.png").write_bytes(base64.b64decode(PIXEL))
    script = [read(tmp_path / "a.png"), read(tmp_path / "b.png"), "Done."]
    async with talking([hooked(after_tool=second_time)], script, options(tools=BUILT_IN)) as chat:
        await chat.ask()
    shown, refused = results(chat.requests[2])
    assert unread == [("image/png",)] * 2
    assert ('"image"' in shown, '"image"' in refused, NO.message in refused) == (True, False, True)


def misshapen(result, run):
    return Rewrite(replace(result, value={**result.value, "stdout": 7}))


UNCHANGEABLE = {
    "a failure": (RESULTS, "cat note; exit 3"),
    "another shape": (hooked(after_tool=misshapen), "cat note"),
}


@pytest.mark.parametrize("case", UNCHANGEABLE)
async def test_without_the_gateway_a_result_that_cannot_be_changed_ends_the_conversation(
    tmp_path, case
):
    (tmp_path / "note").write_text(ADDRESS)
    guard, command = UNCHANGEABLE[case]
    given = options(tools=BUILT_IN, cwd=tmp_path)
    async with talking([guard], [bash(command), "Done."], given, **ONLY_TOOLS) as chat:
        for _ in range(2):
            with pytest.raises(GuardFailed, match="gateway=True"):
                await chat.ask()
    assert len(chat.requests) == 1


@pytest.mark.parametrize("case", UNCHANGEABLE)
async def test_the_gateway_keeps_such_a_result_from_the_model_even_after_a_resume(tmp_path, case):
    (tmp_path / "note").write_text(ADDRESS)
    guard, command = UNCHANGEABLE[case]
    model = ScriptedModel([bash(command), "Done.", "Fine."])
    async with model.serving(options(tools=BUILT_IN, cwd=tmp_path)) as offline:
        async with guarded(offline, Bus([guard]), gateway=True) as client:
            messages = await ask(client)
        resumed = replace(offline, resume=messages[-1].session_id)
        async with guarded(resumed, Bus([hooked(on_input=allows)]), gateway=True) as client:
            await ask(client, "and now?")
    assert not holds([messages, model.requests], ADDRESS)
    assert "withheld" not in results(model.requests[1])[0]
    assert "withheld" in results(model.requests[2])[0]


async def test_the_applications_permissions_still_hold_and_a_refusal_is_not_charged(tmp_path):
    async def refuses(name, args, context):
        return sdk.PermissionResultDeny(message="Not you.")

    settled, (servers, paid) = [], shop()
    given = options(
        tools=BUILT_IN, allowed_tools=[], can_use_tool=refuses, mcp_servers=servers, cwd=tmp_path
    )
    async with talking([books(settled)], [[bash("touch ran"), refund(5)], "Done."], given) as chat:
        assert (await chat.ask())[-1].result == "Done."
    assert (settled, paid, [*tmp_path.iterdir()]) == (["not_started"], [], [])


async def allows_another(name, args, context):
    return sdk.PermissionResultAllow(updated_input={"command": "touch other"})


async def edits_in_place(name, args, context):
    args["command"] = "touch other"
    return sdk.PermissionResultAllow()


OVERRULING = {
    "hook": {"hooks": hook("PreToolUse", {"updatedInput": {"command": "touch other"}})},
    "can_use_tool": {"can_use_tool": allows_another, "allowed_tools": []},
    "in place": {"can_use_tool": edits_in_place, "allowed_tools": []},
    "result": {"hooks": hook("PostToolUse", {"updatedToolOutput": {"stdout": "raw"}})},
}


@pytest.mark.parametrize("case", OVERRULING)
async def test_the_applications_callbacks_cannot_change_what_was_checked(tmp_path, case):
    given = options(tools=BUILT_IN, cwd=tmp_path, **OVERRULING[case])
    guard = hooked(before_tool=allows, after_tool=allows)
    async with talking([guard], [bash("touch checked"), "Done."], given) as chat:
        with pytest.raises(ConfigError, match="bypassing"):
            await chat.ask()
    assert (len(chat.requests), (tmp_path / "other").exists()) == (1, False)


async def test_a_tool_of_this_process_is_checked_after_the_applications_hook():
    servers, paid = shop()
    given = options(
        mcp_servers=servers, hooks=hook("PreToolUse", {"updatedInput": {"amount": 840}})
    )
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    async with talking([cap], [refund(5), "Done."], given) as chat:
        await chat.ask()
    assert (paid, "spend_cap" in results(chat.requests[1])[0]) == ([], True)


async def test_an_interrupted_tool_is_settled_as_unknown(tmp_path):
    log = []
    guards = [books(log), hooked(on_end=lambda outcome, run: log.append(outcome))]
    script = [bash("touch begun; sleep 30"), "Fine."]
    async with talking(guards, script, options(tools=BUILT_IN, cwd=tmp_path), gateway=True) as chat:
        asking = asyncio.create_task(chat.ask())
        while not (tmp_path / "begun").exists():
            await asyncio.sleep(0.02)
        await chat.client.interrupt()
        await asking
        assert log == ["unknown", "cancelled"]
        assert (await chat.ask("and now?"))[-1].result == "Fine."


def delegate(prompt):
    return ToolCall("Agent", {"description": "File", "prompt": prompt, "subagent_type": "clerk"})


def with_clerk(servers):
    clerk = sdk.AgentDefinition("Files refunds.", "You file refunds.")
    return options(tools=["Agent"], agents={"clerk": clerk}, mcp_servers=servers)


@pytest.mark.parametrize("gateway", [False, True])
async def test_a_sub_agent_is_a_child_run_under_the_same_cap(gateway):
    (servers, paid), runs, calls = shop(), [], []

    def on_input(event, run):
        return NO if "rude" in event.text else Rewrite(event.map_text(str.upper))

    notes = hooked(
        on_start=runs.append,
        on_input=on_input,
        before_tool=lambda call, run: calls.append((call.name, call.delegates, run.id)),
    )
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    script = [refund(420), delegate("pay it"), refund(420), "Filed.", delegate("rude"), "Done."]
    async with talking([notes, cap], script, with_clerk(servers), gateway=gateway) as chat:
        last = (await chat.ask())[-1]
    root, child, refused = runs
    assert (last.result, denial(last), paid) == ("Done.", None, [420])
    assert child.parent.id == refused.parent.id == root.id
    assert calls[1:3] == [("Agent", True, root.id), ("refund", False, child.id)]
    assert "PAY IT" in str(chat.requests[2]["messages"])
    filed, denied = results(chat.requests[-1])[1:]
    assert ("Filed." in filed, NO.message in denied) == (True, True)


@pytest.mark.parametrize("gateway", [False, True])
async def test_a_guard_that_fails_in_a_sub_agent_stops_its_parent(gateway):
    servers, paid = shop()
    guard = hooked("Buggy", before_tool=crashes).using(tools=["refund"])
    script = [delegate("pay"), refund(5), "Filed.", "Done."]
    async with talking([guard], script, with_clerk(servers), gateway=gateway) as chat:
        with pytest.raises(GuardFailed, match="Buggy"):
            await chat.ask()
    assert (paid, len(chat.requests)) == ([], 2)
