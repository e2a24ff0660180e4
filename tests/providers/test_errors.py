"""`diagnose`, `Retry` and `SpendCap` on what the providers' real clients raise."""

import socket
from dataclasses import replace

import anyio
import pytest

from guardbus import Bus, Diagnosis, ModelCall, ToolCall, diagnose
from guardbus_guards import Retry, SpendCap, Tokens
from tests.guards.calls import call_once

from . import clients
from .server import DROP, aws_exception, events, whole

pytestmark = pytest.mark.anyio

every_client = pytest.mark.parametrize("client", clients.ALL)


async def read(server, client, answer, **options):
    server.answers = [answer]
    return await failure_of(client(server.url, **options))


async def failure_of(request):
    try:
        await request
    except Exception as error:
        return diagnose(error)
    pytest.fail("The request did not fail.")


def refusal(status, headers=None, **fields):
    return whole(status, {"error": {"code": status, "message": "No.", **fields}}, headers)


@every_client
@pytest.mark.parametrize(
    "expected",
    [
        Diagnosis(status=400, refused=True),
        Diagnosis(status=403, refused=True),
        Diagnosis(status=408, transient=True, uncertain=True),
        Diagnosis(status=429, transient=True, refused=True),
        Diagnosis(status=503, transient=True, refused=True, uncertain=True),
        Diagnosis(status=504, transient=True, uncertain=True),
    ],
    ids=lambda expected: expected.status,
)
async def test_a_status_means_the_same_from_every_client(server, client, expected):
    assert await read(server, client, refusal(expected.status)) == expected


@every_client
@pytest.mark.parametrize("answer", [DROP, replace(whole(200, {}), missing=9)], ids=["drop", "cut"])
async def test_a_lost_answer_may_pass_and_may_have_been_billed(server, client, answer):
    assert await read(server, client, answer) == Diagnosis(transient=True, uncertain=True)


@every_client
async def test_a_request_that_found_no_server_was_not_billed(client):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        found = await failure_of(client(f"http://127.0.0.1:{deaf.getsockname()[1]}"))
    assert (found.status, found.transient, found.refused) == (None, True, True)


@every_client
@pytest.mark.parametrize(
    "headers",
    [
        {"Retry-After": "3"},
        {"retry-after-ms": "3000", "Retry-After": "4"},
        {"x-ms-retry-after-ms": "3000"},
        {"x-amz-retry-after": "3000"},
    ],
    ids=lambda headers: next(iter(headers)),
)
async def test_a_wait_in_a_header_is_found(server, client, headers):
    assert (await read(server, client, refusal(429, headers))).retry_after == 3


@pytest.mark.parametrize("client", [clients.google, clients.google_async, clients.openai])
@pytest.mark.parametrize("listed", [False, True])  # As Gemini's OpenAI-style endpoint sends it.
@pytest.mark.parametrize(("delay", "seconds"), [("3s", 3), ("0.25s", 0.25), ("soon", None)])
async def test_googles_wait_in_the_body_is_found(server, client, listed, delay, seconds):
    details = [{"@type": "google.rpc.Help"}, {"@type": "google.rpc.RetryInfo", "retryDelay": delay}]
    body = {"error": {"code": 429, "status": "RESOURCE_EXHAUSTED", "details": details}}
    found = await read(server, client, whole(429, [body] if listed else body))
    assert found.retry_after == seconds


def claude_event(kind):
    return events({"type": "error", "error": {"type": kind, "message": "No."}})


@pytest.mark.parametrize(
    ("client", "answer", "status", "transient"),
    [
        (clients.openai, events({"error": {"code": "server_is_overloaded"}}), 503, True),
        (clients.openai, events({"error": {"type": "server_error", "code": None}}), 500, True),
        (clients.openai, events({"error": {"code": 502}}), 502, True),
        (clients.openai, events({"error": {"code": "insufficient_quota"}}), 429, False),
        (clients.openai, events({"error": {"code": "content_filter"}}), None, False),
        (clients.anthropic, claude_event("overloaded_error"), 529, True),
        (clients.anthropic, claude_event("rate_limit_error"), 429, True),
        (clients.anthropic, claude_event("invalid_request_error"), 400, False),
        (clients.google, events({"error": {"code": 503}}), 503, True),
        (clients.google_async, events({"error": {"code": 503}}), 503, True),
        (clients.bedrock, aws_exception("throttlingException"), 429, True),
        (clients.bedrock, aws_exception("serviceUnavailableException"), 503, True),
        (clients.bedrock, aws_exception("validationException"), 400, False),
    ],
)
async def test_an_error_inside_a_stream_is_read_by_its_code_and_is_no_refusal(
    server, client, answer, status, transient
):
    found = await read(server, client, answer, stream=True)
    assert (found.status, found.transient, found.refused) == (status, transient, False)


async def test_aws_may_throttle_with_a_400_and_its_own_repeats_are_counted(server):
    throttled = whole(400, {}, {"x-amzn-errortype": "ThrottlingException"})
    found = await read(server, clients.bedrock, throttled, attempts=2)
    assert found == Diagnosis(status=400, transient=True, refused=True, requests=2)
    assert len(server.requests) == 2


@every_client
async def test_throttling_is_waited_out_and_drains_no_budget(server, client, monkeypatch):
    async def sleep(seconds, really=anyio.sleep):
        if seconds < 1:  # the cap's own time limits
            return await really(seconds)
        waits.append(seconds)

    waits, cap = [], SpendCap(10_000, Tokens())
    monkeypatch.setattr(anyio, "sleep", sleep)
    server.answers = [refusal(429, {"x-ms-retry-after-ms": "3000"})]
    bus = Bus([Retry(), cap], store=":memory:")
    await call_once(bus, ModelCall(), lambda call: client(server.url))
    balance = await cap.account(bus).balance()
    assert (len(server.requests), balance.used, balance.held) == (3, 0, 0)
    assert [int(wait) for wait in waits] == [3, 3]


@every_client
@pytest.mark.parametrize("answer", [DROP, refusal(503)], ids=["drop", "503"])
async def test_a_tool_whose_request_may_have_landed_runs_once(server, client, answer):
    server.answers = [answer]
    result = await call_once(Bus([Retry()]), ToolCall("pay"), lambda call: client(server.url))
    assert result.value["error"]["code"] == "outcome_unknown"
