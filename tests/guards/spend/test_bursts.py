"""Many calls at once, on a store that makes them wait."""

import asyncio
import time
from collections import Counter

import anyio
import pytest

from guardbus import Attempt, Fail, GuardFailed, ToolCall
from guardbus_guards.spend import _queue

from .desk import Desk, Flaky, refund_cap

pytestmark = pytest.mark.anyio


class Gated(Flaky):
    """Each update takes `seconds`, once the gate is open. `written` has their keys."""

    def __init__(self, seconds=0):
        super().__init__()
        self.seconds, self.written, self.gate = seconds, [], None

    def __repr__(self):
        return "Gated('postgresql://me:hunter2@host')"

    async def update(self, key, change, *, ttl=None):
        if self.gate is not None:
            await self.gate.wait()
        await anyio.sleep(self.seconds)
        self.written.append(key)
        return await super().update(key, change, ttl=ttl)


async def outcome_of(call):
    try:
        return await call
    except GuardFailed as failure:
        return failure.reason


async def at_once(calls):
    async def note(call):
        outcomes[await outcome_of(call)] += 1

    outcomes = Counter()
    async with anyio.create_task_group() as tasks:
        for call in calls:
            tasks.start_soon(note, call)
    return outcomes


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_fifteen_hundred_calls_on_one_account_all_go_through(durable):
    async def pay():
        if len(desk.ran) == 1500:
            all_started.set()
        await all_started.wait()

    desk, all_started = Desk(refund_cap(1500), store=durable), anyio.Event()
    outcomes = await at_once(desk.refund(1, body=pay) for _ in range(1510))
    assert (outcomes, await desk.spent()) == ({"ran": 1500, "spend_cap": 10}, 1500)
    assert await desk.bus.store.keys("") == ["spend/refund.amount|"]


async def test_a_burst_from_several_buses_is_exact_behind_pgbouncer(pooled):
    desks = [Desk(refund_cap(180, window="30d").using(timeout=30), store=pooled) for _ in range(4)]
    outcomes = await at_once(desk.refund(1) for desk in desks for _ in range(50))
    assert (outcomes, await desks[0].spent()) == ({"ran": 180, "spend_cap": 20}, 180)


async def test_calls_that_wait_for_one_account_share_their_updates():
    desk = Desk(refund_cap(), store=Gated())
    assert await at_once(desk.refund(1) for _ in range(400)) == {"ran": 400}
    assert len(desk.bus.store.written) < 40
    assert await desk.spent() == 400


async def test_a_settlement_goes_before_a_reservation_that_waits_for_the_same_account():
    async def fail_once_others_wait():
        store.gate = anyio.Event()
        for amount in (1, 400):  # The first takes the store, and the second waits behind it.
            tasks.start_soon(desk.refund, amount)
            await anyio.wait_all_tasks_blocked()
        tasks.start_soon(open_gate)
        return Fail("Declined.")

    async def open_gate():
        await anyio.wait_all_tasks_blocked()
        store.gate.set()

    store = Gated()
    desk = Desk(refund_cap(), store=store)
    async with anyio.create_task_group() as tasks:
        await desk.refund(400, body=fail_once_others_wait)
    assert await desk.spent() == 401


async def test_past_the_limit_a_call_is_refused_unmade_but_a_settlement_goes_first(monkeypatch):
    monkeypatch.setattr(_queue, "MOST_WAITING", 20)
    monkeypatch.setattr(_queue, "_KEYS_AT_ONCE", 1)
    store, paid = Gated(), anyio.Event()
    desk = Desk(refund_cap(per="customer"), store=store, namespace="acme")
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(lambda: desk.refund(100, body=paid.wait, customer="paid"))
        await anyio.wait_all_tasks_blocked()
        store.gate, store.written = anyio.Event(), []
        for n in range(20):
            tasks.start_soon(lambda n=n: desk.refund(1, customer=n))
        await anyio.wait_all_tasks_blocked()
        refusal = await outcome_of(desk.refund(7, customer="late"))
        paid.set()
        await anyio.wait_all_tasks_blocked()
        store.gate.set()
    assert refusal.startswith("20 calls are already waiting for its store, Gated under 'namespace/")
    assert store.written[1].endswith("|paid")
    assert (len(desk.ran), await desk.spent("paid"), await desk.spent("late")) == (21, 100, 0)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_refusal_names_the_server_and_not_its_password(postgres, monkeypatch):
    monkeypatch.setattr(_queue, "MOST_WAITING", 0)
    desk = Desk(refund_cap(), store=postgres.new_store().replace("guardbus@", "guardbus:hunter2@"))
    refusal = await outcome_of(desk.refund(1))
    assert f"postgresql://127.0.0.1:{postgres.port}/postgres" in refusal
    assert ("hunter2" in refusal, desk.ran) == (False, [])


async def test_a_queue_that_outlasts_the_guards_time_limit_fails_no_call(monkeypatch):
    monkeypatch.setattr(_queue, "_KEYS_AT_ONCE", 1)
    desk = Desk(refund_cap(per="customer").using(timeout=0.2), store=Gated(0.01))
    assert await at_once(desk.refund(1, customer=n) for n in range(30)) == {"ran": 30}


@pytest.mark.parametrize("calls", [1, 2])
@pytest.mark.parametrize("landed", [False, True])
async def test_an_event_loop_that_stalls_is_not_taken_for_a_store_that_does(calls, landed):
    class Far(Flaky):
        async def update(self, key, change, *, ttl=None):
            if not landed:
                await wait()
            value = await super().update(key, change, ttl=ttl)
            if landed:
                await wait()
            return value

    async def wait():
        waiting.set()
        for _ in range(3):
            await anyio.sleep(0.005)

    async def stall():
        await waiting.wait()
        time.sleep(0.4)
        return "stalled"

    waiting, desk = anyio.Event(), Desk(refund_cap(calls).using(timeout=0.3), store=Far())
    outcomes = await at_once([stall(), *(desk.refund(1) for _ in range(calls))])
    assert (outcomes, await desk.spent()) == ({"ran": calls, "stalled": 1}, calls)


async def test_a_store_that_stops_answering_fails_the_whole_queue_after_one_wait(monkeypatch):
    class Silent(Flaky):
        async def update(self, key, change, *, ttl=None):
            tried.append(key)
            await anyio.sleep_forever()

    monkeypatch.setattr(_queue, "_KEYS_AT_ONCE", 2)
    tried, desk = [], Desk(refund_cap(per="customer").using(timeout=0.1), store=Silent())
    outcomes = await at_once(desk.refund(1, customer=n) for n in range(100))
    assert outcomes == {"its store is out of reach (TimeoutError), so the call was not made.": 100}
    assert (desk.ran, len(tried) < 20) == ([], True)


@pytest.mark.parametrize("fault", ["before", "after"])
async def test_a_shared_update_that_fails_runs_none_of_its_calls_and_leaves_no_hold(fault):
    desk = Desk(refund_cap(), store=Flaky(fault))
    outcomes = await at_once(desk.refund(1) for _ in range(30))
    assert outcomes["ran"] == len(desk.ran) == await desk.spent() < 29


@pytest.mark.parametrize("steps", range(12))
def test_a_hook_cancelled_anywhere_in_the_queue_strands_no_other(steps):
    async def main():
        desk = Desk(refund_cap(), store=Gated())
        async with desk.bus.run() as run:
            attempts = [Attempt(str(n), ToolCall("refund", {"amount": 1})) for n in range(4)]
            tasks = [asyncio.create_task(desk.cap.reserve(each, run)) for each in attempts]
            for _ in range(steps + 1):
                await asyncio.sleep(0)
            tasks[0].cancel()
            tasks[2].cancel()
            answers = await asyncio.wait_for(asyncio.gather(*tasks, return_exceptions=True), 30)
        granted = {str(n) for n, answer in enumerate(answers) if answer is None}
        assert {hold.id for hold in (await desk.account().balance()).holds} == granted
        assert (await desk.refund(1), _queue._queues.get()) == ("ran", {})

    asyncio.run(main())
