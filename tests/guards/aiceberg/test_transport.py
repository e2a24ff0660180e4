import asyncio
import gc
import itertools
import random
import time
import weakref
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from email.utils import formatdate

import anyio
import httpx
import httpx2
import pytest

from guardbus import Bus, ConfigError, Denied, GuardFailed, ToolCall
from guardbus_guards import Aiceberg
from guardbus_guards.aiceberg import _breaker, _http, _pool, _transport
from guardbus_guards.aiceberg.standin import StandIn

from .support import all_closed_once, ask, eventually, returning

pytestmark = pytest.mark.anyio


@pytest.fixture(params=[None, httpx, httpx2], ids=["pooled", "httpx", "httpx2"])
async def client(request):
    if request.param is None:
        yield None
        return
    options = {"trust_env": False, "follow_redirects": True, "verify": False}
    async with request.param.AsyncClient(**options) as client:
        yield client


async def test_any_client_gives_verdicts_over_one_connection(standin, aiceberg, client):
    async with Bus([aiceberg(client=client)]) as bus:
        await ask(bus)
        with pytest.raises(Denied):
            await ask(bus, "forbidden")
    assert all_closed_once(standin)
    assert standin.connections_made == 1
    assert client is None or not client.is_closed


async def test_no_client_follows_a_redirect(standin, aiceberg, client):
    standin.faults = [307]
    with pytest.raises(GuardFailed, match="Redirects are not followed"):
        await ask(aiceberg(client=client))
    assert len(standin.requests) == 1


async def test_a_connection_that_was_never_made_is_retried(client, monkeypatch):
    with StandIn() as late:
        screen = Aiceberg(url=late.url, api_key=late.api_key, profile_id="p", client=client)

    async def comes_up_during_the_pause(seconds):
        late.__enter__()

    with pytest.raises(GuardFailed, match="Cannot connect"):
        await ask(screen)
    monkeypatch.setattr(_transport.anyio, "sleep", comes_up_during_the_pause)
    try:
        await ask(screen)
    finally:
        late.__exit__()
    assert len(late.events) == 1


@pytest.mark.parametrize("fault", ["drop", 400, 401, 413, 422, 500, 502])
async def test_what_may_have_been_stored_or_cannot_work_is_not_retried(standin, aiceberg, fault):
    standin.faults = [fault]
    with pytest.raises(GuardFailed):
        await ask(aiceberg())
    assert len(standin.requests) == 1


@pytest.mark.parametrize("retry_after", [None, "soon", "nan"])
async def test_a_request_that_was_turned_away_is_retried(standin, aiceberg, retry_after):
    standin.faults, standin.retry_after = [429, 503], retry_after
    await ask(aiceberg())
    assert len(standin.events) == 1


async def test_a_retry_waits_as_long_as_the_service_asks(standin, aiceberg):
    standin.faults, standin.retry_after = [429], "0.3"
    started = anyio.current_time()
    await ask(aiceberg())
    assert anyio.current_time() - started >= 0.3


@pytest.mark.parametrize("as_date", [False, True])
async def test_a_retry_that_would_come_too_late_is_not_waited_for(standin, aiceberg, as_date):
    standin.faults = [429]
    standin.retry_after = formatdate(time.time() + 60, usegmt=True) if as_date else "60"
    with pytest.raises(GuardFailed, match="429"):
        await ask(aiceberg())
    assert len(standin.requests) == 1


@pytest.mark.parametrize("fault", [500, "drop", "hang"])
async def test_an_outage_fails_fast_for_a_while(standin, aiceberg, monkeypatch, fault):
    screen, standin.fault = aiceberg(), fault
    # Clocks of our own: on a busy machine, a stall could use up the short limit or the cooldown.
    monkeypatch.setattr(_transport, "monotonic", itertools.count().__next__)
    monkeypatch.setattr(_breaker, "monotonic", lambda: 0)
    for _ in range(_breaker.THRESHOLD):
        with pytest.raises(GuardFailed):
            await ask(screen.using(timeout=0.05) if fault == "hang" else screen)
    standin.fault = None
    with pytest.raises(GuardFailed, match="was not asked"):
        await ask(screen, "during the outage")

    monkeypatch.setattr(_breaker, "monotonic", lambda: _breaker.COOLDOWN)
    await ask(screen)
    await ask(screen)
    assert "during the outage" not in str(standin.requests)


@pytest.mark.parametrize("fault", [413, 422, "unknown_verdict"])
async def test_one_users_bad_content_does_not_switch_the_guard_off(standin, aiceberg, fault):
    screen, standin.fault = aiceberg().using(fail_open=True), fault
    for _ in range(2 * _breaker.THRESHOLD):
        await ask(screen)
    standin.fault = None
    with pytest.raises(Denied):
        await ask(screen, "forbidden")


async def test_long_content_is_sent_whole_or_fails_and_is_never_cut(standin, aiceberg):
    with pytest.raises(Denied):
        await ask(aiceberg(), "a" * 1_000_000 + "forbidden")
    with pytest.raises(GuardFailed, match="max_bytes"):
        async with Bus([aiceberg(max_bytes=1000)]).run() as run:
            await run.call(ToolCall("read"), returning("a" * 1000))
    assert standin.events[1].outputs == ["[no output: the turn ended as failed]"]


async def test_an_endless_reply_is_not_read_to_its_end(standin, aiceberg, monkeypatch):
    monkeypatch.setattr(_http, "MAX_REPLY_BYTES", 1000)
    standin.extra = {"padding": "a" * 500_000}
    with pytest.raises(GuardFailed, match="too long"):
        await ask(aiceberg())
    standin.extra = {}
    await ask(aiceberg())


async def test_slow_checks_overlap_and_each_gets_its_own_verdict(standin, aiceberg):
    bus, denied, beats_in_flight = Bus([aiceberg()]), set(), 0
    standin.delay = 0.2

    async def conversation(n):
        try:
            await ask(bus, f"{n} {'forbidden' if n % 3 == 0 else 'fine'}", session=str(n))
        except Denied:
            denied.add(n)

    async with anyio.create_task_group() as tasks:
        for n in range(50):
            tasks.start_soon(conversation, n)
        while not denied:
            await anyio.sleep(0.01)
            beats_in_flight += bool(standin.requests)

    assert denied == set(range(0, 50, 3))
    assert standin.peak_in_flight >= 10
    assert beats_in_flight >= 3


async def assert_the_whole_pool_works(standin, bus):
    """Every slot must hold a request at the same moment, and then give a verdict."""
    await eventually(lambda: standin.connections_open <= _pool.MAX_IN_FLIGHT)
    standin.delay, standin.fault, seen = 0, "hang", len(standin.requests)
    async with anyio.create_task_group() as tasks:
        for _ in range(_pool.MAX_IN_FLIGHT + 5):
            tasks.start_soon(ask, bus, "held")
        await eventually(lambda: held(standin.requests[seen:]) == _pool.MAX_IN_FLIGHT)
        tasks.cancel_scope.cancel()
    standin.fault = None
    with pytest.raises(Denied):
        await ask(bus, "forbidden")


def held(requests):
    return sum(request.get("input") == "held" for request in requests)


async def cancel_by_scope(check, seconds):
    with anyio.move_on_after(seconds) as scope:
        await check()
    return scope.cancelled_caught


async def cancel_by_wait_for(check, seconds):
    with suppress(TimeoutError):
        await asyncio.wait_for(check(), seconds)
        return False
    return True


@pytest.mark.parametrize(
    ("anyio_backend", "cancel", "client"),
    [
        ("asyncio", cancel_by_scope, None),
        ("trio", cancel_by_scope, None),
        ("asyncio", cancel_by_wait_for, None),
        ("asyncio", cancel_by_wait_for, httpx),
    ],
    indirect=["client"],
)
async def test_a_thousand_cancelled_checks_leave_the_pool_healthy(
    standin, aiceberg, cancel, client
):
    bus, chance, cancelled = Bus([aiceberg(client=client).using(timeout=30)]), random.Random(7), 0
    standin.delay = 0.01

    async def storm():
        nonlocal cancelled
        while cancelled < 1000:
            was_cancelled = await cancel(lambda: ask(bus), chance.uniform(0, 0.03))
            cancelled += was_cancelled

    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(storm)
    await assert_the_whole_pool_works(standin, bus)
    await (client or bus).aclose()
    await eventually(lambda: standin.connections_open == 0)


@pytest.mark.parametrize("backend", ["asyncio", "trio"])
def test_each_event_loop_gets_a_client_that_ends_with_it(standin, aiceberg, backend):
    bus, pools = Bus([aiceberg()]), []

    async def main():
        await ask(bus)
        pools.append(weakref.ref(await _pool.Pool.of(f"{standin.url}/eap/v1/event")))

    for _ in range(3):
        anyio.run(main, backend=backend)
    with ThreadPoolExecutor(3) as threads:
        list(threads.map(lambda _: anyio.run(main, backend=backend), range(3)))

    assert (standin.connections_made, len(standin.events)) == (6, 6)
    anyio.run(eventually, lambda: standin.connections_open == 0)
    gc.collect()
    assert [pool() for pool in pools] == [None] * 6


async def test_closing_one_bus_spares_the_check_of_another(standin, aiceberg):
    standin.delay = 0.05
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(ask, aiceberg())
        await eventually(lambda: standin.requests)
        await Bus([aiceberg()]).aclose()
    assert all_closed_once(standin)


async def test_a_proxy_in_the_environment_is_not_used_for_loopback(standin, aiceberg, monkeypatch):
    with StandIn() as proxy:
        monkeypatch.setenv("http_proxy", proxy.url)
        monkeypatch.setenv("no_proxy", "")
        await ask(aiceberg())
    assert (proxy.connections_made, len(standin.events)) == (0, 1)


@pytest.mark.usefixtures("clean_env")
async def test_from_env_sends_the_configured_headers_and_takes_options(standin, monkeypatch):
    monkeypatch.setenv("AICEBERG_API_URL", f"{standin.url}/eap/v1/event")
    monkeypatch.setenv("USE_CASE_ID", "u-1")
    monkeypatch.setenv("DEFAULT_HEADERS", '{"Authorization": "stand-in-key", "X-Team": "a"}')
    teams = []

    async def note(request):
        teams.append(request.headers["X-Team"])

    async with httpx2.AsyncClient(trust_env=False, event_hooks={"request": [note]}) as client:
        await ask(Aiceberg.from_env(flagged="flag", client=client), "dubious")
    assert teams == ["a", "a"]
    assert standin.requests[0]["use_case_id"] == "u-1"


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"url": None}, "Set url="),
        ({"api_key": " "}, "Set api_key="),
        ({"api_key": "a\nb"}, "api_key= holds a line break"),
        ({"profile_id": 7}, "profile_id= must be a string"),
        ({"use_case_id": "u"}, "Both profile_id= and use_case_id="),
        ({"headers": "X-Team: a"}, "headers= must map"),
        ({"flagged": "allow"}, "flagged="),
        ({"events": []}, "events="),
        ({"events": "agt_tool"}, "events="),
        ({"events": ["tool"]}, "agt_tool"),
        ({"user_tag": ""}, "user_tag="),
        ({"client": object()}, "AsyncClient"),
        ({"max_bytes": 0}, "max_bytes="),
    ],
)
def test_a_bad_option_is_named_at_construction(aiceberg, options, message):
    with pytest.raises(ConfigError, match=message):
        aiceberg(**options)
