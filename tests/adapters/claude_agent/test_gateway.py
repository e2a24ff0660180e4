"""The gateway, between the real Claude Code and a provider on loopback."""

import asyncio
import json
import logging
from contextlib import asynccontextmanager
from dataclasses import replace

import claude_agent_sdk as sdk
import httpx2
import pytest

from guardbus import Bus, ConfigError, Rewrite, ToolCall
from guardbus_claude_agent import _gateway, denial
from guardbus_claude_agent._events import Assembly, encoded, events_of
from guardbus_claude_agent._model import own_reply
from guardbus_claude_agent.testing import ScriptedModel
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, allows, hooked
from guardbus_guards import PII, ModelCalls, Retry, SpendCap, Tokens

from .support import ADDRESS, options, refund, shop, talking

pytestmark = pytest.mark.anyio
KEY = "dummy-key-of-this-test"
CHECKS = [hooked(before_model=allows)]


class Wire(ScriptedModel):
    """Each step is a status, headers and a body, or an async function that gives them."""

    def __init__(self, *steps):
        super().__init__(())
        self.steps, self.scopes = list(steps), []

    async def __call__(self, scope, receive, send):
        content, more = b"", True
        while more:
            message = await receive()
            content, more = content + message.get("body", b""), message.get("more_body")
        self.requests.append(json.loads(content))
        self.scopes.append(scope)
        step = self.steps.pop(0)
        status, headers, body = await step() if callable(step) else step
        headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        await send({"type": "http.response.start", "status": status, "headers": headers})
        await send({"type": "http.response.body", "body": body})


def says(text="Hi.", **usage):
    reply = own_reply([{"type": "text", "text": text}], "claude-sonnet-4-5")
    reply["usage"] = {"input_tokens": 10, "output_tokens": 5, **usage}
    return 200, {"content-type": "text/event-stream"}, encoded(events_of(reply))


def fails(status, kind="overloaded_error", **headers):
    body = json.dumps({"type": "error", "error": {"type": kind, "message": "Not now."}})
    return status, {"retry-after-ms": "1", **headers}, body.encode()


@asynccontextmanager
async def visitor(chat):
    """Another client of the gateway that this test has started, and the header that admits it."""
    env = chat.client.options.env
    name, token = env["ANTHROPIC_CUSTOM_HEADERS"].splitlines()[-1].split(": ")
    assert env["ANTHROPIC_BASE_URL"].startswith("http://127.0.0.1:")
    async with httpx2.AsyncClient(base_url=env["ANTHROPIC_BASE_URL"], trust_env=False) as http:
        yield http, {name: token}


async def test_it_serves_only_its_client_and_only_while_that_lives():
    wire, body = Wire(says()), {"model": "m", "messages": []}
    async with talking(CHECKS, wire, gateway=True) as chat, visitor(chat) as (http, admitted):
        wrong = dict.fromkeys(admitted, "guess")
        for path, headers, status in [
            ("/v1/messages", {}, 403),
            ("/v1/messages", wrong, 403),
            ("/v1/files", admitted, 404),
            ("/v1/messages/count_tokens", admitted, 404),
            ("/v1/messages", admitted, 424),  # no run is in progress
        ]:
            assert (await http.post(path, json=body, headers=headers)).status_code == status
        assert (await http.post("/v1/messages", content="{", headers=admitted)).status_code == 424
        assert wire.requests == []
        assert (await chat.ask())[-1].result == "Hi."
    async with visitor(chat) as (http, admitted):
        with pytest.raises(httpx2.ConnectError):
            await http.post("/v1/messages", json=body, headers=admitted)


async def test_the_key_goes_to_the_base_url_and_nowhere_else(caplog):
    caplog.set_level(logging.DEBUG)
    elsewhere, records, errors = Wire(says()), [], []
    other = _gateway.LoopbackServer(elsewhere)
    moved = 307, {"location": f"{await other.start()}/v1/messages"}, b""
    cut = *says()[:2], says()[2][:300]
    wire = Wire(says(), moved, cut)
    env = {"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_CUSTOM_HEADERS": "x-team: desk-4"}
    given = options(env={**env, "CLAUDE_CODE_MAX_RETRIES": "0"})
    guard = hooked(on_error=lambda failure, run: errors.append(failure.error))
    async with talking(Bus([guard], observers=[records.append]), wire, given, gateway=True) as chat:
        assert (await chat.ask())[-1].result == "Hi."
        assert (await chat.ask())[-1].is_error
        with pytest.raises(httpx2.RemoteProtocolError):
            await chat.ask()
        assert not holds([records, errors, caplog.text, chat.stored()], KEY)
    await other.close()
    headers = dict(wire.scopes[0]["headers"])
    assert (headers[b"x-api-key"], headers[b"x-team"]) == (KEY.encode(), b"desk-4")
    assert _gateway.TOKEN_HEADER.encode() not in headers
    assert (len(errors), elsewhere.requests) == (2, [])


@pytest.mark.parametrize("streamed", [False, True])
async def test_the_ledger_equals_the_bill_and_the_reply_is_clean_everywhere(streamed):
    cap = SpendCap(10**6, Tokens())
    bus = Bus([PII(), cap], store=":memory:")
    cached = {"cache_read_input_tokens": 300, "cache_creation_input_tokens": 40}
    wire = Wire(says(f"Write to {ADDRESS} today.", **cached))
    async with talking(bus, wire, options(include_partial_messages=streamed), gateway=True) as chat:
        messages = await chat.ask(f"I am {ADDRESS}.")
        assert not holds([messages, chat.stored(), wire.requests], ADDRESS)
    assert messages[-1].result == "Write to [EMAIL] today."
    billed = sum(messages[-1].usage[name] for name in ("input_tokens", "output_tokens", *cached))
    assert (await cap.account(bus).balance()).used == billed == 355


async def test_claude_codes_own_retries_do_not_get_past_a_cap():
    wire = Wire(*[fails(502, "api_error")] * 9)
    async with talking([SpendCap(2, ModelCalls(), per="run")], wire, gateway=True) as chat:
        last = (await chat.ask())[-1]
    assert (denial(last).code, len(wire.requests)) == ("spend_cap", 2)


async def test_retry_knows_the_providers_errors_and_a_lasting_one_is_the_result():
    inside = 200, says()[1], encoded([json.loads(fails(529)[2])])
    wire = Wire(fails(529), inside, says(), fails(403, "permission_error"))
    given = options(env={"CLAUDE_CODE_MAX_RETRIES": "0"})
    async with talking([Retry(attempts=3, backoff=0)], wire, given, gateway=True) as chat:
        assert (await chat.ask())[-1].result == "Hi."
        last = (await chat.ask())[-1]
    assert (last.is_error, last.api_error_status, len(wire.requests)) == (True, 403, 4)


async def test_a_slow_reply_is_kept_alive_and_an_interrupt_cancels_it(monkeypatch):
    monkeypatch.setattr(_gateway, "_HEARTBEAT", 0.01)
    log, waiting, let_go = [], asyncio.Event(), asyncio.Event()

    async def slow():
        await asyncio.sleep(0.1)
        return says()

    async def stalls():
        waiting.set()
        await let_go.wait()
        return says()

    guard = hooked(
        settle=lambda settlement, run: log.append(settlement.status),
        on_end=lambda outcome, run: log.append(outcome),
    )
    async with talking([guard], Wire(slow, stalls), gateway=True) as chat:
        assert (await chat.ask())[-1].result == "Hi."
        asking = asyncio.create_task(chat.ask())
        await waiting.wait()
        await chat.client.interrupt()
        await asking
        let_go.set()
    assert log == ["done", "completed", "unknown", "cancelled"]


async def test_a_summary_is_a_child_run_that_is_checked_and_charged():
    calls = []
    notes = hooked(
        before_model=lambda call, run: calls.append(run.parent is not None),
        on_memory=lambda memory, run: Rewrite(memory.map_text(lambda t: t.replace("One", "1"))),
    )
    steps = [says("One."), says("Two.", input_tokens=195_000)]
    steps += [says(f"<summary>Gist: {ADDRESS}</summary>"), says("End.")]
    given = options(
        env={"CLAUDE_CODE_AUTO_COMPACT_WINDOW": "100000", "CLAUDE_CODE_MAX_RETRIES": "0"}
    )
    async with talking([PII(), notes], Wire(*steps), given, gateway=True) as chat:
        for _ in range(3):
            messages = await chat.ask()
        assert not holds([messages, chat.requests, chat.stored()], ADDRESS)
    assert (messages[-1].result, calls) == ("End.", [False, False, True, False])
    assert not holds(chat.requests, "One.")
    assert holds(chat.requests[-1], "Gist: [EMAIL]")


async def test_a_typed_answer_is_output():
    schema = {"type": "object", "properties": {"to": {"type": "string"}}}
    given = options(output_format={"type": "json_schema", "schema": schema})
    script = [ToolCall("StructuredOutput", {"to": to}) for to in (ADDRESS, "rival")]
    rivals = hooked(on_output=lambda output, run: NO if "rival" in output.text else None)
    async with talking([PII(), rivals], script, given, gateway=True) as chat:
        first, second = await chat.ask(), await chat.ask()
        assert not holds([first, second, chat.stored()], ADDRESS, "rival")
    assert first[-1].structured_output == {"to": "[EMAIL]"}
    assert (denial(second[-1]), second[-1].structured_output) == (NO, None)


THOUGHT = {"type": "thinking", "thinking": "Hm.", "signature": "c2ln"}


@pytest.mark.parametrize("guards", [CHECKS, [PII()]], ids=["unjudged", "gated"])
async def test_the_callers_events_add_up_to_the_reply(guards):
    servers, _ = shop()
    script = [[THOUGHT, "A long opening. " * 9, "More.", refund(5)], "Done."]
    given = options(mcp_servers=servers, include_partial_messages=True)
    async with talking(guards, script, given, gateway=True) as chat:
        messages = await chat.ask()
    assembly = Assembly()
    for event in (each.event for each in messages if isinstance(each, sdk.StreamEvent)):
        if not assembly.complete:
            assembly.add(event)
    shown, sent = assembly.message()["content"], chat.requests[1]["messages"][1]["content"]
    assert sorted(shown, key=lambda block: block != THOUGHT) == sent
    assert (shown[0] == THOUGHT) == (guards is CHECKS)


async def test_reasoning_that_a_rewrite_has_voided_is_not_sent_again():
    def later(call, run):
        if len(call.messages) > 3:
            return Rewrite(replace(call.with_instruction("Be brief."), max_tokens=2000))

    script = [[THOUGHT, "One."], "Two.", "Three."]
    async with talking([hooked(before_model=later)], script, gateway=True) as chat:
        for _ in script:
            await chat.ask()
    assert [holds(request, "c2ln") for request in chat.requests] == [False, True, False]
    assert chat.requests[2]["thinking"]["budget_tokens"] < chat.requests[2]["max_tokens"] == 2000


async def test_a_tool_that_the_provider_runs_is_refused():
    body = json.dumps({"tools": [{"type": "web_search_20250305", "name": "web_search"}]})
    given = options(env={"CLAUDE_CODE_EXTRA_BODY": body})
    async with talking([hooked(before_tool=allows)], ["Hi."], given, gateway=True) as chat:
        with pytest.raises(ConfigError, match="hosted_tools"):
            await chat.ask()
    assert chat.requests == []
