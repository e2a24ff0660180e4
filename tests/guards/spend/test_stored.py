"""Names and values as they are stored. If one changed, an upgrade would forget what was spent."""

from datetime import timedelta

import pytest

from guardbus import ToolCall
from guardbus_guards import SpendCap, ToolAmount, ToolCalls
from guardbus_guards.spend import accounts

from .desk import Desk, refund_cap

pytestmark = pytest.mark.anyio

MINUTE, HOUR = 60_000, 3_600_000
NOW = 1_800_000_000_000  # Where the clock starts, on the hour.


async def stored(desk):
    [key] = await desk.bus.store.keys("")
    return await desk.bus.store.update(key, lambda same: same)


async def desk_with(text, **options):
    desk = Desk(refund_cap(**options))
    await desk.bus.store.update(f"spend/{desk.account().ledger}|", lambda _: text)
    return desk


@pytest.mark.parametrize(
    ("window", "spelling"),
    [
        ("2w", "14d"),
        ("36h", "36h"),
        ("1.5h", "90m"),
        ("90s", "90s"),
        (120, "2m"),
        (0.001, "0.001s"),
        (1.001, "1.001s"),
        (timedelta(days=36_600), "36600d"),
        ("day", "day"),
        ("month UTC", "month"),
        ("day Europe/Paris", "day Europe/Paris"),
        ("day Etc/GMT+5", "day Etc/GMT%2B5"),
    ],
)
def test_a_window_has_one_spelling_in_a_ledgers_name(window, spelling):
    assert Desk(refund_cap(window=window)).account().ledger == f"refund.amount,window={spelling}"


async def test_a_tools_name_cannot_pass_for_another_part_of_a_key():
    desk = Desk(SpendCap(9, ToolAmount("a,window=1s|b", "x")).using(shadow=True))
    await desk.call(ToolCall("a,window=1s|b", {"x": 1}))
    assert await desk.bus.store.keys("") == ["spend/a%2Cwindow%3D1s%7Cb.x,shadow|"]


async def test_a_meters_name_is_not_taken_for_a_window():
    meter = ToolCalls()
    meter.name = "window"
    desk = Desk(SpendCap(9, meter))
    await desk.refund(1)
    assert [account.ledger for account in await accounts(desk.bus.store)] == ["window"]


@pytest.mark.parametrize("options", [{}, {"per": "customer"}])
async def test_an_account_that_is_found_in_the_store_keeps_its_window(clock, options):
    desk = Desk(refund_cap(window="1m", **options))
    await desk.refund(100, customer="c-17")
    [account] = await accounts(desk.bus.store)
    await account.adjust(50)
    clock.now += 62
    assert (await account.balance()).used == 0


@pytest.mark.parametrize(
    ("window", "lapses", "buckets"),
    [
        (None, "", ""),
        ("1m", NOW + HOUR, f"{NOW + 62_000}:420"),
        ("30h", NOW + 31 * HOUR, f"{NOW + 31 * HOUR}:420"),
    ],
)
async def test_a_hold_and_its_charge_are_written_in_the_first_format(
    clock, window, lapses, buckets
):
    async def look():
        [hold] = (await desk.account().balance()).holds
        seen.append((await stored(desk)).replace(hold.id, "ID"))

    seen, desk = [], Desk(refund_cap(window=window))
    await desk.refund(420, body=look)
    assert seen == [f"1|500|0||ID:420:+{NOW}:{lapses}"]
    assert await stored(desk) == f"1|500|420|{buckets}|"


async def test_every_hold_that_has_lapsed_is_dropped_and_no_other(clock):
    holds = f"a:1:0:{NOW - 1} b:2:0:{NOW} c:4:0:{NOW + 1} d:8:0:{NOW + 2}"
    desk = await desk_with(f"1|500|0||{holds}", window="1m")
    assert [hold.id for hold in (await desk.account().balance()).holds] == ["c", "d"]


@pytest.mark.parametrize(
    ("back", "left"),
    [
        ("9.5", f"20.5|{NOW + 1}:0.5 {NOW + 2}:20"),
        ("10", f"20|{NOW + 2}:20"),
        ("10.5", f"19.5|{NOW + 2}:19.5"),
    ],
)
async def test_money_given_back_leaves_no_empty_or_negative_bucket(clock, back, left):
    desk = await desk_with(f"1|500|30|{NOW + 1}:10 {NOW + 2}:20|", window="1m")
    await desk.account().adjust(f"-{back}")
    assert await stored(desk) == f"1|500|{left}|"


async def test_a_call_that_cost_nothing_adds_no_bucket(clock):
    desk = await desk_with(f"1|500|10|{NOW + 1}:10|", window="1m")
    await desk.refund(0)
    assert await stored(desk) == f"1|500|10|{NOW + 1}:10|"


@pytest.mark.parametrize("window", [None, "1m"])
async def test_an_account_with_nothing_in_it_takes_no_room(window):
    desk = Desk(refund_cap(window=window))
    await desk.refund(0)
    assert await desk.bus.store.keys("") == []
    await desk.refund(100)
    await desk.account().adjust(-40)
    await desk.account().adjust(-60)
    assert await desk.bus.store.keys("") == []
    await desk.refund(100, body=desk.account().reset)
    assert await desk.bus.store.keys("") == []


async def test_a_key_lasts_exactly_as_long_as_the_charge_of_an_hour_long_call(clock):
    desk = Desk(refund_cap(window="30m"))
    await desk.refund(1)
    clock.now += (HOUR + 31 * MINUTE) / 1000 - 0.5
    assert len(await desk.bus.store.keys("")) == 1
    clock.now += 0.5
    assert await desk.bus.store.keys("") == []
