import errno
import ssl
import subprocess
import sys
import time
import urllib.error
from email.message import Message as Headers
from email.utils import formatdate

import anyio
import httpx
import httpx2
import openai
import pytest

from guardbus import Bus, ConfigError, Denied, Deny, Fail, Guard, ModelCall, Output, ToolCall, guard
from guardbus.testing import converse
from guardbus_guards import Retry, SafeErrors
from guardbus_guards.retry import Retrying

from .calls import Flaky, call_once
from .flaky_provider import serving

pytestmark = pytest.mark.anyio

RATE, CHARGE = ToolCall("get_rate"), ToolCall("charge_card")


def retrying(*others, **options):
    return Bus([Retry(**{"tools": ["get_rate"], "backoff": 0, **options}), *others])


def status(code, headers=None):
    request = httpx2.Request("GET", "http://127.0.0.1/")
    response = httpx2.Response(code, headers=headers, request=request)
    return httpx2.HTTPStatusError("failed", request=request, response=response)


def caused(error, cause):
    error.__cause__ = cause
    return error


def during(error, context):
    error.__context__ = context
    return error


def marked(error, **attributes):
    vars(error).update(attributes)
    return error


@pytest.fixture
def waits(monkeypatch):
    """Each wait passes at once, and moves the clock on."""
    slept = []

    async def sleep(seconds):
        slept.append(seconds)

    monkeypatch.setattr(anyio, "sleep", sleep)
    monkeypatch.setattr(anyio, "current_time", lambda: sum(slept))
    return slept


TRANSIENT = [
    ConnectionResetError(),
    TimeoutError(),
    OSError(errno.ENETUNREACH, "unreachable"),
    httpx2.ReadTimeout("slow"),
    httpx2.RemoteProtocolError("cut"),
    httpx.ConnectError("refused"),
    *map(status, [408, 429, 500, 503, 529]),
    urllib.error.URLError(ConnectionRefusedError()),
    marked(RuntimeError(), status_code=502),
    marked(RuntimeError(), transient=True),
    Fail("busy", transient=True),
    Fail("busy", exception=ConnectionError()),
    caused(RuntimeError(), caused(RuntimeError(), status(503))),
    RuntimeError("wrapped", TimeoutError()),
    ExceptionGroup("both", [TimeoutError(), status(503)]),
]
LASTING = [
    ValueError("timeout 503"),
    FileNotFoundError(errno.ENOENT, "missing"),
    *map(status, [400, 401, 404, 409, 422]),
    status(503, {"x-should-retry": "false"}),
    marked(status(429), code="insufficient_quota"),
    marked(ConnectionError(), transient=False),
    Fail("unknown"),
    Fail("no", transient=False, exception=ConnectionError()),
    during(KeyError(), ConnectionError()),
    caused(status(401), ConnectionError()),
    caused(httpx2.ConnectError("tls"), ssl.SSLCertVerificationError()),
    ExceptionGroup("mixed", [TimeoutError(), ValueError()]),
]


@pytest.mark.parametrize("error", TRANSIENT, ids=repr)
async def test_a_transient_failure_is_repeated_until_it_works(error):
    tool = Flaky(error, error, 1.1)
    result = await call_once(retrying(), RATE, tool)
    assert (result.value, result.error, tool.calls) == (1.1, None, 3)


@pytest.mark.parametrize("error", LASTING, ids=repr)
async def test_any_other_failure_is_not(error):
    tool = Flaky(error, 1.1)
    result = await call_once(retrying(), RATE, tool)
    assert (result.error, tool.calls) == (error, 1)


async def test_an_exception_that_is_its_own_cause_is_read_once():
    error = RuntimeError()
    assert (await call_once(retrying(), RATE, Flaky(caused(error, error)))).error is error


@pytest.mark.parametrize("attempts", [1, 2, 5])
async def test_the_last_failure_comes_back_and_is_reported_once(attempts):
    errors, reported = [ConnectionError(number) for number in range(9)], []

    class Reporter(Guard):
        def on_error(self, failure, run):
            reported.append(failure.error)

    model = Flaky(*errors)
    result = await call_once(retrying(Reporter(), attempts=attempts), ModelCall(), model)
    assert model.calls == attempts
    assert reported == [result.error] == [errors[attempts - 1]]


@pytest.mark.parametrize("first", [False, True])
@pytest.mark.parametrize(
    "error",
    [httpx2.ReadTimeout("hunter2"), ConnectionResetError("hunter2"), status(504)],
    ids=repr,
)
async def test_a_tool_that_is_not_named_runs_once_and_its_outcome_is_unknown(error, first):
    guards = [Retry(tools=["get_rate"]), SafeErrors()]
    tool = Flaky(error, "charged")
    result = await call_once(Bus(guards if first else guards[::-1]), CHARGE, tool)
    assert (tool.calls, result.error) == (1, error)
    assert result.value["error"]["code"] == "outcome_unknown"
    assert "do not repeat" in result.value["error"]["message"]
    assert "hunter2" not in str(result.value)


@pytest.mark.parametrize(
    "error", [ValueError(), status(429), Fail("no", transient=True, exception=TimeoutError())]
)
async def test_a_failure_whose_outcome_is_known_is_left_as_it_is(error):
    tool = Flaky(error, "charged")
    result = await call_once(retrying(), CHARGE, tool)
    assert tool.calls == 1
    assert "outcome_unknown" not in str(result.value)


async def test_waits_double_up_to_the_ceiling_with_jitter(waits):
    bus = retrying(attempts=7, backoff=1, max_backoff=8)
    await call_once(bus, RATE, Flaky(TimeoutError()))
    ceilings = [1, 2, 4, 8, 8, 8]
    shares = [wait / ceiling for wait, ceiling in zip(waits, ceilings, strict=True)]
    assert all(0.5 <= share <= 1 for share in shares)
    assert len(set(shares)) > 1


@pytest.mark.parametrize(
    ("headers", "least", "most"),
    [
        ({"Retry-After": "40"}, 40, 44),
        ({"retry-after-ms": "2500", "retry-after": "3"}, 2.5, 2.75),
        ({"Retry-After": formatdate(0, usegmt=True)}, 0, 0),
        *[({"Retry-After": junk}, 0.5, 1) for junk in ("soon", "-1", "nan", "inf", "")],
    ],
)
async def test_retry_after_sets_the_wait_unless_it_is_junk(waits, headers, least, most):
    await call_once(retrying(backoff=1), RATE, Flaky(status(429, headers), 1))
    (wait,) = waits
    assert least <= wait <= most


async def test_retry_after_may_be_a_date_in_urllibs_headers(waits):
    headers = Headers()
    headers["Retry-After"] = formatdate(time.time() + 60, usegmt=True)
    with urllib.error.HTTPError("http://127.0.0.1/", 503, "busy", headers, None) as error:
        await call_once(retrying(), RATE, Flaky(error, 1))
    assert 45 < waits[0] <= 66


async def test_no_wait_begins_that_would_pass_the_deadline(waits):
    tool = Flaky(status(429, {"Retry-After": "4"}))
    await call_once(retrying(attempts=99, deadline=10), RATE, tool)
    assert (tool.calls, len(waits)) == (3, 2)


async def test_the_first_attempt_counts_towards_the_deadline(waits):
    async def slow(call):
        await anyio.sleep(11)
        raise TimeoutError

    await call_once(retrying(deadline=10), RATE, slow)
    assert waits == [11]


async def test_a_cancellation_during_the_wait_ends_the_attempts():
    tool = Flaky(ConnectionError())
    with anyio.move_on_after(0.05) as scope:
        await call_once(retrying(backoff=60), RATE, tool)
    assert scope.cancelled_caught
    assert tool.calls <= 1


async def test_each_attempt_reserves_and_a_deny_ends_them():
    class Twice(Guard):
        def reserve(self, attempt, run):
            return Deny("spent") if attempt.number > 2 else None

    tool = Flaky(ConnectionError())
    with pytest.raises(Denied, match="spent"):
        await call_once(retrying(Twice(), attempts=9), RATE, tool)
    assert tool.calls == 2


async def test_a_shadow_repeats_nothing():
    tool = Flaky(ConnectionError(), 1)
    await call_once(Bus([Retry(tools=["get_rate"]).using(shadow=True)]), RATE, tool)
    assert tool.calls == 1


async def test_each_wait_is_announced_without_content():
    seen = await converse(retrying(), "Hi", [ConnectionError("hunter2"), "Hello."])
    assert seen.notices == [Retrying(None, 1, 0, "ConnectionError")]


DROPPED = [["Your balance ", ConnectionError()], "Your balance is 40."]


async def test_a_stream_whose_text_was_shown_is_not_repeated():
    seen = await converse(retrying(), "Hi", DROPPED, stream=True, raises=ConnectionError)
    assert (seen.chunks, len(seen.requests)) == (["Your balance "], 1)


async def test_a_stream_whose_text_was_held_back_is_repeated_and_shown_once():
    @guard
    def buffers(output: Output, run):
        return None

    seen = await converse(retrying(buffers), "Hi", DROPPED, stream=True)
    assert seen.chunks == ["Your balance is 40."]


@pytest.mark.parametrize(
    "options",
    [
        {"attempts": 0},
        {"attempts": 2.5},
        {"attempts": True},
        {"tools": "get_rate"},
        {"tools": [len]},
        {"backoff": -1},
        {"max_backoff": "30"},
        {"deadline": float("nan")},
    ],
)
def test_a_wrong_option_is_refused_by_name(options):
    with pytest.raises(ConfigError, match=next(iter(options))):
        Retry(**options)


def test_tenacity_is_not_even_imported_until_a_call_fails():
    code = (
        "import sys; from guardbus.testing import converse; from guardbus_guards import Retry;"
        "converse(Retry(), 'Hi', ['Hello.']); print('tenacity' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "False"


@pytest.fixture
def provider():
    with serving() as server:
        yield server


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
@pytest.mark.parametrize(
    ("statuses", "sdk_retries", "attempts", "requests", "text"),
    [
        ([500], 2, 3, 3, ""),
        ([500], 2, 6, 6, ""),
        ([500], 0, 3, 3, ""),
        ([401], 2, 9, 1, ""),
        ([429, 429, 429, 200], 2, 4, 4, "Hello."),
        (["drop", 200], 0, 3, 2, "Hello."),
    ],
)
async def test_attempts_count_the_requests_that_the_openai_sdk_repeats(
    provider, statuses, sdk_retries, attempts, requests, text
):
    provider.statuses = statuses
    client = openai.AsyncOpenAI(base_url=provider.url, api_key="none", max_retries=sdk_retries)

    async def ask(call):
        completion = await client.chat.completions.create(model="m", messages=[])
        return completion.choices[0].message.content

    async with client:
        result = await call_once(retrying(attempts=attempts), ModelCall(), ask)
    assert (provider.requests, result.text) == (requests, text)


def test_it_describes_its_settings():
    described = Retry(5, tools=["b", "a"], deadline=9).describe_settings()
    waits = {"backoff": 0.5, "max_backoff": 30, "deadline": 9}
    assert described == {"attempts": 5, "tools": ["a", "b"], **waits}
