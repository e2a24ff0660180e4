import asyncio
import decimal
import sqlite3
from contextlib import closing
from dataclasses import replace
from decimal import Decimal

import anyio
import pytest

from guardbus import (
    Attempt,
    Bus,
    ConfigError,
    Deny,
    Fail,
    GuardFailed,
    Rewrite,
    Settlement,
    ToolCall,
    ToolResult,
    guard,
)
from guardbus.stores import open_store
from guardbus_guards import SpendCap, ToolCalls

from .desk import Desk, Flaky, refund_cap

pytestmark = pytest.mark.anyio


async def test_a_split_refund_does_not_get_round_the_limit(store):
    desk = Desk(refund_cap(), store=store)
    assert await desk.refunds(840, 420, 420) == ["spend_cap", "ran", "spend_cap"]
    assert desk.denied.message == "This would exceed the limit of 500, of which 80 is left."
    assert await desk.refunds(80, "0.01") == ["ran", "spend_cap"]
    assert [call.args["amount"] for call in desk.ran] == [420, 80]
    assert await desk.spent() == 500


async def test_calls_in_flight_count_against_the_limit(store):
    desk = Desk(refund_cap(), store=store)

    async def slow_refund():
        await desk.refund(150, body=lambda: anyio.sleep(0.05))

    async with anyio.create_task_group() as tasks:
        for _ in range(20):
            tasks.start_soon(slow_refund)
    assert (len(desk.ran), await desk.spent()) == (3, 450)


async def test_spending_survives_a_restart_a_new_limit_and_a_new_place(durable):
    await Desk(refund_cap(window="1d"), store=durable).refund(420)
    cap = refund_cap(600, window="24h", ask_above=590).using(timeout=9)
    desk = Desk(SpendCap(9, ToolCalls()), cap, store=durable)
    assert await desk.refunds(181, 170) == ["spend_cap", "ran"]
    assert (await cap.account(desk.bus).balance()).remaining == 10


async def test_a_limit_of_zero_lets_nothing_be_spent():
    assert await Desk(refund_cap(0, ask_above=5)).refunds("0.01", 1e-300, 0) == [
        "spend_cap",
        "spend_cap",
        "ran",
    ]


async def test_sums_are_exact_whatever_the_decimal_context():
    desk = Desk(refund_cap("1000000.3"))
    with decimal.localcontext(prec=2, traps=[decimal.Inexact, decimal.Rounded]):
        assert await desk.refunds(10**6, 0.1, 0.1, 0.1, 1e-18) == ["ran"] * 4 + ["spend_cap"]
        assert await desk.spent() == Decimal("1000000.3")


async def test_each_customer_and_each_session_has_an_account_of_its_own(store):
    desk = Desk(refund_cap(per="customer"), refund_cap(600, per="session"), store=store)
    assert await desk.refunds(400, 400, customer="a|b", session="1") == ["ran", "spend_cap"]
    assert await desk.refund(400, customer="a", session="1") == "spend_cap"
    assert await desk.refund(400, customer="a", session="2") == "ran"
    assert [await desk.spent(customer) for customer in ("a|b", "a", "b")] == [400, 400, 0]


@pytest.mark.parametrize("tags", [{}, {"customer": ""}, {"costumer": "c"}])
async def test_a_run_without_its_tag_stops_even_under_fail_open(tags):
    desk = Desk(refund_cap(per="customer").using(fail_open=True))
    with pytest.raises(ConfigError, match="customer"):
        await desk.refund(1, **tags)
    assert desk.ran == []


async def test_a_cap_per_session_needs_a_session():
    with pytest.raises(ConfigError, match="needs a session"):
        await Desk(refund_cap(per="session")).refund(1)


async def test_a_run_shares_its_budget_with_sub_agents_on_any_bus_and_with_no_other_run():
    cap = refund_cap(per="run")
    inner = Desk(SpendCap(99, ToolCalls(), per="run"), refund_cap(per="run"), store=None)
    bus = Bus([cap])

    async def delegate(call):
        return await inner.refunds(200, 200)

    for _ in range(2):
        async with bus.run() as run:
            result = await run.call(ToolCall("refund", {"amount": 200}), delegate)
            assert result.value == ["ran", "spend_cap"]
            assert (await cap.account(bus, run.id).balance()).used == 400


async def test_a_cap_that_refuses_releases_the_holds_of_the_others(store):
    desk = Desk(refund_cap(), SpendCap(1, ToolCalls()), store=store)
    assert await desk.refunds(100, 100) == ["ran", "spend_cap"]
    assert await desk.spent() == 100


async def test_other_tools_and_model_calls_are_not_counted():
    desk = Desk(refund_cap(0), SpendCap(0, ToolCalls()).using(tools=["wire"]))
    assert await desk.call(ToolCall("look_up", {"amount": 5})) == "ran"
    assert await desk.ask() == "ran"
    assert await desk.call(ToolCall("wire")) == "spend_cap"


async def test_the_amount_that_counts_is_the_one_that_a_later_guard_left():
    @guard
    def double(call: ToolCall, run):
        return Rewrite(replace(call, args={"amount": 2 * call.args["amount"]}))

    assert await Desk(refund_cap(), double).refunds(251, 250) == ["spend_cap", "ran"]


async def test_a_shadow_cap_refuses_nothing_and_keeps_a_ledger_of_its_own():
    records = []
    desk = Desk(refund_cap(100).using(shadow=True), refund_cap(), observers=[records.append])
    assert await desk.refunds(80, 80) == ["ran", "ran"]
    assert await desk.spent() == 80
    assert (await desk.bus.guards[1].account(desk.bus).balance()).used == 160
    assert [hop.code for record in records for hop in record.hops if hop.code] == ["spend_cap"]


async def test_the_record_of_a_refusal_holds_no_amount():
    records = []
    await Desk(refund_cap(), observers=[records.append]).refund("840.17")
    assert "spend_cap" in repr([record.hops for record in records])
    assert "840.17" not in repr([(record, record.hops) for record in records])


@pytest.mark.parametrize("repeated", [False, True])
async def test_records_say_what_was_held_and_charged_and_flag_nothing(repeated):
    async def decline():
        return Fail("The card has expired.")

    records = []
    store = Flaky(None, "after") if repeated else ":memory:"
    desk = Desk(refund_cap(), store=store, observers=[records.append])
    await desk.refund("420.50")
    await desk.refund(30, body=decline)
    ledger = {"ledger": "refund.amount"}
    assert [(r.hook, r.verdict, dict(hop.details)) for r in records for hop in r.hops] == [
        ("reserve", "allow", {**ledger, "held": "420.5"}),
        ("settle", "allow", {**ledger, "charged": "420.5"}),
        ("reserve", "allow", {**ledger, "held": "30"}),
        ("settle", "allow", {**ledger, "charged": "0"}),
    ]


async def test_a_tool_that_raised_is_charged_and_one_that_returned_fail_is_not():
    async def crash():
        raise TimeoutError

    async def decline():
        return Fail("The card has expired.")

    calls = SpendCap(9, ToolCalls())
    desk = Desk(refund_cap(), calls)
    await desk.refund(100, body=crash)
    await desk.refund(30, body=decline)
    assert await desk.spent() == 100
    assert (await calls.account(desk.bus).balance()).used == 2


async def test_a_result_that_a_guard_then_blocks_is_charged():
    @guard
    def block(result: ToolResult, run):
        return Deny("blocked")

    desk = Desk(refund_cap(), block)
    assert await desk.refund(100) == "blocked"
    assert await desk.spent() == 100


async def test_a_cancelled_call_is_charged(store):
    async def hang():
        scope.cancel()
        await anyio.sleep_forever()

    desk = Desk(refund_cap(), store=store)
    with anyio.CancelScope() as scope:
        await desk.refund(100, body=hang)
    assert await desk.spent() == 100


def test_a_task_cancelled_at_any_moment_is_charged_exactly_if_it_started(durable):
    desk = Desk(refund_cap(), store=durable)

    async def main():
        for steps in range(30):
            task = asyncio.create_task(desk.refund(1, body=anyio.sleep_forever))
            for _ in range(steps):
                await asyncio.sleep(0 if steps < 25 else 0.003)
            task.cancel()
            await asyncio.wait([task])
        return await desk.spent()

    assert 0 < asyncio.run(main()) == len(desk.ran) < 30


@pytest.mark.parametrize("fault", ["before", "after", "hang"])
async def test_a_reservation_that_fails_runs_nothing_and_leaves_no_hold(fault):
    # A time-out that is noticed late is put down to the event loop, and tried once more.
    store = Flaky(*[fault] * (2 if fault == "hang" else 1))
    desk = Desk(refund_cap().using(timeout=0.3), store=store)
    with pytest.raises(GuardFailed) as caught:
        await desk.refund(100)
    assert "hunter2" not in str(caught.value)
    assert (desk.ran, await desk.spent()) == ([], 0)
    assert await desk.refund(100) == "ran"


@pytest.mark.parametrize("fault", ["before", "after"])
async def test_a_settlement_that_fails_is_repeated_and_charged_once(fault):
    desk = Desk(refund_cap(), store=Flaky(None, fault))
    assert await desk.refund(100) == "ran"
    assert await desk.spent() == 100


async def test_a_settlement_that_gets_no_answer_is_repeated():
    desk = Desk(refund_cap().using(timeout=0.2), store=Flaky(None, "stall"))
    assert await desk.refund(100) == "ran"
    assert await desk.spent() == 100


async def test_a_call_waits_for_a_locked_file_both_before_and_after_it(tmp_path):
    async def lock_for_a_moment():
        other.execute("BEGIN IMMEDIATE")
        tasks.start_soon(unlock)

    async def unlock():
        await anyio.sleep(0.02)
        other.execute("COMMIT")

    desk = Desk(refund_cap(), store=tmp_path / "guardbus.db")
    with closing(sqlite3.connect(tmp_path / "guardbus.db", isolation_level=None)) as other:
        async with anyio.create_task_group() as tasks:
            await lock_for_a_moment()
            assert await desk.refund(420, body=lock_for_a_moment) == "ran"
    assert await desk.spent() == 420


async def test_a_wrapper_round_a_store_sees_every_update():
    class Counting:
        inner, updates = open_store(":memory:"), 0

        def __getattr__(self, name):
            return getattr(self.inner, name)

        async def keys(self, prefix):
            return await self.inner.keys(prefix)

        async def update(self, key, change, *, ttl=None):
            self.updates += 1
            return await self.inner.update(key, change, ttl=ttl)

    desk = Desk(refund_cap(), store=Counting())
    assert (await desk.refund(1), desk.bus.store.updates) == ("ran", 2)


async def test_a_hold_that_cannot_be_settled_stays_charged():
    store = Flaky(None, *["before"] * 99)
    desk = Desk(refund_cap().using(timeout=0.5), store=store)
    with pytest.raises(GuardFailed, match="hold stays charged"):
        await desk.refund(420)
    store.faults.clear()
    assert await desk.refund(420) == "spend_cap"


@pytest.mark.parametrize(
    "stored", ["2|500|0||", {"version": 2}, "1|500|NaN||", "1|500|-9||", "1|5|x||", "1|5|0|"]
)
async def test_a_newer_or_damaged_ledger_stops_the_run_and_is_left_as_it_is(stored):
    desk = Desk(refund_cap())
    await desk.bus.store.update("spend/refund.amount|", lambda _: stored)
    with pytest.raises(ConfigError, match="damaged or was written by a newer"):
        await desk.refund(1)
    assert desk.ran == []
    assert await desk.bus.store.update("spend/refund.amount|", lambda same: same) == stored


async def test_a_ledger_written_by_the_first_release_is_still_read(clock):
    desk = Desk(refund_cap(per="customer", window="30d").using(name="eu,1|x"))
    await desk.bus.store.update(
        "spend/refund.amount,per=customer,window=30d,name=eu%2C1%7Cx|c-17",
        lambda _: "1|9|421|1700000000000:1 1900000000000:420|5f:30:1799999999000:1900000000000",
    )
    balance = await desk.account("c-17").balance()
    assert (balance.used, balance.held, balance.remaining) == (420, 30, 50)


async def test_a_store_that_need_not_wait_is_never_awaited():
    class Immediate(Flaky):
        def update_nowait(self, key, change, *, ttl=None):
            return self.inner.update_nowait(key, change, ttl=ttl)

    desk = Desk(refund_cap(), store=Immediate("before"))
    assert await desk.refunds(420, 420) == ["ran", "spend_cap"]
    assert desk.bus.store.faults == ["before"]


async def test_a_runs_account_is_found_on_a_bus_that_has_a_store_too():
    async def pay(call):
        return "Paid."

    desk = Desk(refund_cap(per="run"))
    async with desk.bus.run() as run:
        await run.call(ToolCall("refund", {"amount": 200}), pay)
        assert (await desk.spent(run.id), await desk.bus.store.keys("")) == (200, [])


@pytest.mark.parametrize("per", ["customer", "session"])
async def test_a_run_with_no_account_stops_before_its_first_call_of_any_tool(per):
    desk = Desk(refund_cap(per=per))
    with pytest.raises(ConfigError, match=per):
        await desk.call(ToolCall("look_up"))
    assert desk.ran == []


async def test_a_call_that_is_not_counted_does_not_need_the_store():
    desk = Desk(refund_cap(), store=Flaky("before"))
    assert await desk.ask() == await desk.call(ToolCall("look_up")) == "ran"
    assert desk.bus.store.faults == ["before"]


async def test_only_an_outage_is_called_one_even_if_the_clean_up_fails_too():
    class Broken(Flaky):
        async def update(self, key, change, *, ttl=None):
            raise ConfigError("Grant its role more.")

    with pytest.raises(GuardFailed, match=r"reach \(ConnectionError\), so the call was not made"):
        await Desk(refund_cap(), store=Flaky("before", "before")).refund(100)
    desk = Desk(refund_cap(), store=Broken())
    with pytest.raises(ConfigError, match="Grant its role"):
        await desk.refund(100)
    assert desk.ran == []


async def test_a_settlement_that_the_store_can_make_at_once_leaves_nothing_to_await():
    desk, attempt = Desk(refund_cap()), Attempt("a", ToolCall("refund", {"amount": 420}))
    await desk.refund(0)  # The first call also looks whether its ledger is new.
    async with desk.bus.run() as run:
        assert desk.cap.reserve(attempt, run) is None
        assert desk.cap.settle(Settlement(attempt, "not_started", None), run) is None
    assert await desk.spent() == 0


@pytest.mark.parametrize(("faults", "spent"), [(["hang"], 0), ([None, "stall"], 420)])
async def test_a_cancel_scope_waits_for_the_clean_up_and_is_not_swallowed(faults, spent):
    desk = Desk(refund_cap(), store=Flaky(*faults))
    attempt = Attempt("a", ToolCall("refund", {"amount": 420}))
    async with desk.bus.run() as run, anyio.create_task_group() as tasks:

        async def hooks():
            await desk.cap.reserve(attempt, run)
            await desk.cap.settle(Settlement(attempt, "done", ToolResult(attempt.call)), run)
            pytest.fail("The cancellation was swallowed.")

        tasks.start_soon(hooks)
        await anyio.wait_all_tasks_blocked()
        tasks.cancel_scope.cancel()
    assert await desk.spent() == spent


def test_a_task_that_is_cancelled_while_it_settles_ends_as_cancelled():
    desk = Desk(refund_cap(), store=Flaky("stall"))
    settlement = Settlement(Attempt("a", ToolCall("refund", {"amount": 1})), "not_started", None)

    async def main():
        async with desk.bus.run() as run:
            task = asyncio.create_task(desk.cap.settle(settlement, run))
            await anyio.wait_all_tasks_blocked()
            task.cancel()
            await asyncio.wait([task])
        return task.cancelled()

    assert asyncio.run(main())
