from datetime import datetime, timedelta

import anyio
import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from .desk import Desk, refund_cap

pytestmark = pytest.mark.anyio

DAY = 86400


@pytest.mark.parametrize("window", ["30d", "720h", 30 * DAY, timedelta(days=30)])
async def test_a_charge_counts_for_the_whole_window_and_at_most_a_thirtieth_more(clock, window):
    desk = Desk(refund_cap(window=window))
    await desk.refund(420)
    clock.now += 30 * DAY
    assert await desk.refunds(420, 80) == ["spend_cap", "ran"]
    clock.now += DAY
    assert await desk.refunds(421, 420) == ["spend_cap", "ran"]
    assert desk.account().ledger == "refund.amount,window=30d"


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(st.lists(st.tuples(st.integers(0, 40), st.integers(1, 300)), min_size=10, max_size=40))
def test_no_minute_ever_exceeds_the_limit_and_no_refusal_is_needless(clock, steps):
    async def main():
        desk, paid = Desk(refund_cap(window="1m")), []
        for pause, amount in steps:
            clock.now += pause
            if await desk.refund(amount) == "ran":
                paid.append((clock.now, amount))
                assert sum(cost for at, cost in paid if at >= clock.now - 60) <= 500
            else:
                assert amount + sum(cost for at, cost in paid if at > clock.now - 62) > 500

    anyio.run(main)


@pytest.mark.parametrize(
    ("window", "charged", "renewed"),
    [
        ("day", "2027-03-01T00:00:00Z", "2027-03-02T00:00:00Z"),
        ("day", "2027-03-01T23:59:59Z", "2027-03-02T00:00:00Z"),
        ("month", "2028-02-01T00:00:00Z", "2028-03-01T00:00:00Z"),
        ("month", "2027-12-31T23:59:59Z", "2028-01-01T00:00:00Z"),
        ("month", "2027-01-31T12:00:00Z", "2027-02-01T00:00:00Z"),
        ("day Europe/Paris", "2027-10-31T00:30:00+02:00", "2027-11-01T00:00:00+01:00"),
        ("month America/New_York", "2027-03-01T00:00:00-05:00", "2027-04-01T00:00:00-04:00"),
    ],
)
async def test_a_calendar_window_starts_again_at_midnight(clock, window, charged, renewed):
    desk = Desk(refund_cap(window=window))
    clock.now = datetime.fromisoformat(charged).timestamp()
    await desk.refund(500)
    clock.now = datetime.fromisoformat(renewed).timestamp() - 0.5
    assert await desk.refund(1) == "spend_cap"
    clock.now += 0.5
    assert await desk.refund(500) == "ran"


async def test_with_no_window_a_charge_counts_for_ever(clock):
    desk = Desk(refund_cap())
    await desk.refund(500)
    clock.now += 50 * 365 * DAY
    assert await desk.refund(1) == "spend_cap"


async def test_a_call_that_outlasts_its_window_is_still_held_and_then_charged(clock):
    async def slow():
        clock.now += 3599
        meanwhile.append(await desk.refund(420))

    meanwhile, desk = [], Desk(refund_cap(window="1m"))
    await desk.refund(420, body=slow)
    clock.now += 60
    assert (meanwhile, await desk.spent()) == (["spend_cap"], 420)


async def test_a_hold_that_is_never_settled_leaves_the_window_as_a_charge_would(clock):
    async def never_settled():
        clock.now += 30 * DAY
        seen.append(await desk.refunds(420, 80))
        clock.now += DAY
        seen.append(await desk.refunds(420))

    seen, desk = [], Desk(refund_cap(window="30d"))
    await desk.refund(420, body=never_settled)
    assert seen == [["spend_cap", "ran"], ["ran"]]


async def test_a_clock_that_is_behind_neither_frees_nor_shortens_a_charge(clock):
    desk = Desk(refund_cap(window="1h"))
    await desk.refund(400)
    clock.now -= 1800
    assert await desk.refunds(101, 100) == ["spend_cap", "ran"]
    clock.now += 1800 + 3600
    assert await desk.spent() == 500


async def test_a_hot_key_stays_small_and_expires_once_it_is_idle(clock):
    desk = Desk(refund_cap(10**6, window="1h"))
    for _ in range(500):
        clock.now += 20
        await desk.refund("1.25")
    [key] = await desk.bus.store.keys("")
    assert len(await desk.bus.store.update(key, lambda same: same)) < 700
    clock.now += 3 * 3600
    assert await desk.bus.store.keys("") == []
