"""The client, and the options that are refused."""

import copy
import json
import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import claude_agent_sdk as sdk
import pytest

from guardbus import Bus, ConfigError, GuardFailed, ToolCall
from guardbus_claude_agent import _setup, denial, guarded
from guardbus_claude_agent.testing import ScriptedModel
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, SECRET, allows, blocks_secret, crashes, hooked
from guardbus_guards import PII, SpendCap, Timeout, ToolAmount, ToolPolicy

from .support import ADDRESS, ask, bash, hook, options, refund, results, shop, talking

pytestmark = pytest.mark.anyio
TOOLS = Bus([hooked(before_tool=allows)])
ELSEWHERE = json.dumps({"env": {"ANTHROPIC_BASE_URL": "http://127.0.0.1:1"}})


@pytest.fixture(autouse=True)
def empty_environment(monkeypatch, tmp_path):
    for name in list(os.environ):
        monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


REFUSED = {
    "bare": {"extra_args": {"bare": None}},
    "CLAUDE_CODE_SIMPLE": {"settings": '{"env": {"CLAUDE_CODE_SIMPLE": "1"}}'},
    "resume=": {"continue_conversation": True},
    "--resume": {"extra_args": {"resume": "abc"}},
    "USE_BEDROCK": {"env": {"CLAUDE_CODE_USE_BEDROCK": "1"}},
    "override the gateway": {"settings": ELSEWHERE},
    "https://": {"env": {"ANTHROPIC_BASE_URL": "127.0.0.1:1"}},
}


@pytest.mark.parametrize("words", REFUSED)
def test_an_option_that_would_get_round_the_guards_is_refused(words):
    with pytest.raises(ConfigError, match=words):
        guarded(options(**REFUSED[words]), TOOLS, gateway=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_file_of_settings_that_moves_the_base_url_is_refused_if_it_is_loaded(tmp_path, encoding):
    (tmp_path / ".claude").mkdir()
    (tmp_path / ".claude/settings.local.json").write_text(ELSEWHERE, encoding)
    with pytest.raises(ConfigError, match=r"settings\.local\.json sets ANTHROPIC_BASE_URL"):
        guarded(options(), TOOLS, gateway=True)
    guarded(options(setting_sources=["project"]), TOOLS, gateway=True)
    guarded(options(), TOOLS)


def test_hooks_that_cannot_be_enforced_are_named_with_the_reason():
    with pytest.raises(ConfigError, match=r"after_model of PII.*pass gateway=True"):
        guarded(options(), Bus([PII()]))
    with pytest.raises(ConfigError, match=r"built-in or external tools.*around_tool of Timeout"):
        guarded(options(tools=["Bash"]), Bus([Timeout(tool=9)]), gateway=True)
    with pytest.raises(ConfigError, match="ClaudeAgentOptions first"):
        guarded(TOOLS, options())
    with pytest.raises(ConfigError, match="ResultMessage"):
        denial("Done.")


async def test_the_callers_options_and_server_are_left_as_they_were():
    servers, paid = shop()
    model = ScriptedModel([refund(840), "No.", refund(840), "Yes."])
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    async with model.serving(options(mcp_servers=servers, hooks=hook("Stop", None))) as offline:
        before = {name: copy.copy(value) for name, value in vars(offline).items() if name[0] != "d"}
        async with guarded(offline, Bus([cap]), gateway=True) as client:
            await ask(client)
        assert (paid, {name: vars(offline)[name] for name in before}) == ([], before)
        async with sdk.ClaudeSDKClient(offline) as client:
            await ask(client)
    assert paid == [840]


async def test_a_tool_whose_name_two_servers_share_goes_by_its_full_name():
    servers = {"shop": shop()[0]["shop"], "old.shop": shop()[0]["shop"]}
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    with pytest.raises(ConfigError, match="'mcp__old_shop__refund' or 'mcp__shop__refund'"):
        guarded(options(mcp_servers=servers), Bus([cap]), other_tools=["refund"])


@pytest.mark.parametrize("excused", [False, True])
@pytest.mark.parametrize("name", ["mcp__shop__refund", "mcp__shop"])
def test_a_guard_must_name_an_in_process_tool_without_its_server(name, excused):
    cap = SpendCap(500, ToolAmount(name, "amount"), per="run")
    with pytest.raises(ConfigError, match="know it as 'refund'"):
        guarded(options(mcp_servers=shop()[0]), Bus([cap]), other_tools=[name] * excused)


def test_the_same_name_on_another_agents_server_is_no_misspelling():
    name = "mcp__bank__refund"
    cap = SpendCap(500, ToolAmount(name, "amount"), per="run")
    client = guarded(options(mcp_servers=shop()[0]), Bus([cap]), other_tools=[name])
    assert isinstance(client, sdk.ClaudeSDKClient)


async def test_a_guard_may_name_a_built_in_tool_whose_name_an_in_process_tool_shares(tmp_path):
    servers = {"shop": sdk.create_sdk_mcp_server("shop", tools=[sdk.tool("Bash", "", {})(ask)])}
    guard = hooked(before_tool=lambda call, run: NO).using(tools=["Bash"])
    script, given = [bash(f"touch {tmp_path}/ran"), "Done."], options(mcp_servers=servers)
    async with talking([guard], script, replace(given, tools=["Bash"])) as chat:
        assert ((await chat.ask())[-1].result, (tmp_path / "ran").exists()) == ("Done.", False)
    async with talking([guard], script, given, other_tools=["Bash"]) as chat:
        with pytest.raises(ConfigError, match="know it as 'mcp__shop__Bash'"):
            await chat.ask()


@pytest.mark.parametrize("gateway", [False, True])
@pytest.mark.parametrize(("name", "tool"), [("Task", "Agent"), ("Bash(touch:*)", "Bash")])
async def test_a_guard_must_name_a_built_in_tool_as_its_calls_do(tmp_path, name, tool, gateway):
    guard = hooked(before_tool=lambda call, run: NO).using(tools=[name])
    script, given = [bash(f"touch {tmp_path}/ran"), "Done."], options(tools=["Agent", "Bash"])
    async with talking([guard], script, given, gateway=gateway, other_tools=[name]) as chat:
        with pytest.raises(ConfigError, match=f"know it as '{tool}'"):
            await chat.ask()
    assert not (tmp_path / "ran").exists()


async def test_a_tool_that_claude_code_defers_is_known_and_capped():
    (servers, paid), offered = shop(), []
    script = [ToolCall("ToolSearch", {"query": "select:mcp__shop__refund"})]
    script += [refund(840), refund(420), "Done."]
    guards = [
        hooked(before_model=lambda call, run: offered.append([*call.tools, *run.tools])),
        ToolPolicy(allow=["ToolSearch", "WebFetch", "refund"]),
        SpendCap(500, ToolAmount("refund", "amount"), per="run"),
    ]
    given = options(tools=None, mcp_servers=servers)
    async with talking(guards, script, given, gateway=True) as chat:
        assert ((await chat.ask())[-1].result, paid) == ("Done.", [420])
    assert not holds(offered, "DeferredToolPlaceholder")
    first = [tool["name"] for tool in chat.requests[0]["tools"]]
    assert first == ["ToolSearch", "DeferredToolPlaceholder"]


async def test_a_scripted_model_hides_the_environment_and_leaves_it_as_it_is(monkeypatch):
    monkeypatch.setenv("SHOP_KEY", SECRET)
    monkeypatch.setenv("CLAUDE_CODE_USE_BEDROCK", "1")
    monkeypatch.setenv("HTTP_PROXY", "http://127.0.0.1:1")
    before, script = dict(os.environ), [bash('echo "key: $SHOP_KEY."'), "Done."]
    async with talking(TOOLS, script, options(tools=["Bash"]), gateway=True) as chat:
        assert dict(os.environ) == before
        await chat.ask()
    assert "key: ." in results(chat.requests[-1])[0]


async def test_prompts_are_checked_before_claude_code_gets_them(tmp_path):
    (tmp_path / "note.txt").write_text(ADDRESS)
    sessions = []
    guard = hooked(on_input=blocks_secret, on_start=lambda run: sessions.append(run.session_id))

    async def prompts():
        for text in ("one", SECRET, f"Read @{tmp_path}/note.txt"):
            yield {"type": "user", "message": {"role": "user", "content": text}}

    async with talking([guard], ["First.", "Second."]) as chat:
        await chat.client.query(prompts())
        runs = [[message async for message in chat.client.receive_response()] for _ in range(3)]
        assert not holds([runs, chat.requests, chat.stored()], SECRET, ADDRESS)
    assert [run[-1].result for run in runs] == ["First.", NO.message, "Second."]
    assert [denial(run[-1]) for run in runs] == [None, NO, None]
    assert sessions == [runs[0][-1].session_id] * 3


async def test_a_client_that_connects_again_begins_another_session():
    sessions = []
    guard = hooked(on_start=lambda run: sessions.append(run.session_id))
    async with talking([guard], ["One.", "Two."], gateway=True) as chat:
        first = (await chat.ask())[-1]
        await chat.client.disconnect()
        await chat.client.connect("again")
        *_, second = [message async for message in chat.client.receive_response()]
    assert (second.result, len({*sessions})) == ("Two.", 2)
    assert sessions == [first.session_id, second.session_id]


async def test_a_failure_that_nobody_has_read_is_raised_on_leaving():
    with pytest.raises(GuardFailed, match="on_input"):
        async with talking([hooked(on_input=crashes)], []) as chat:
            await chat.client.query("hello")


async def test_a_setting_that_could_not_be_foreseen_is_reported_when_it_shows(monkeypatch):
    """As an administrator's managed settings would be."""
    monkeypatch.setattr(_setup, "_settings", lambda options: [])
    model = ScriptedModel(["Unchecked.", bash("echo ran"), "Done."])
    async with model.serving(options(tools=["Bash"])) as offline:
        direct = {"ANTHROPIC_BASE_URL": offline.env["ANTHROPIC_BASE_URL"]}
        for env, words in [(direct, "missed the gateway"), ({"CLAUDE_CODE_SIMPLE": "1"}, "hooks")]:
            changed = replace(offline, settings=json.dumps({"env": env}))
            async with guarded(changed, TOOLS, gateway=env is direct) as client:
                for _ in range(2):
                    with pytest.raises(ConfigError, match=words):
                        await ask(client)


def test_the_example_caps_and_redacts():
    example = Path(__file__).parents[3] / "examples/refund_claude_agent.py"
    env = {"PYTHONPATH": os.pathsep.join(sys.path)}
    done = subprocess.run([sys.executable, example], env=env, capture_output=True, text=True)
    assert done.stdout.splitlines() == [
        "c-17: Please refund $840.",
        "agent: Sorry, that is over your refund limit.",
        "c-17: Please refund $420.",
        "    issue_refund ran: $420 paid",
        "agent: I refunded $420. The receipt went to [EMAIL].",
    ], done.stderr
