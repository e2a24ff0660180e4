from datetime import UTC, datetime

import pytest

from guardbus import ConfigError
from guardbus_guards import SpendCap, ToolCalls
from guardbus_guards.spend import accounts

from .desk import Desk, refund_cap

pytestmark = pytest.mark.anyio


async def test_a_balance_shows_what_is_used_held_and_remaining(clock):
    async def look():
        seen.append(await desk.account(17).balance())

    seen, desk = [], Desk(refund_cap(per="customer"))
    await desk.refund(100, customer=17)
    await desk.refund(30, customer="17", body=look)
    [balance] = seen
    assert (balance.limit, balance.used, balance.held, balance.remaining) == (500, 100, 30, 370)
    [hold] = balance.holds
    assert (hold.amount, hold.made) == (30, datetime.fromtimestamp(clock.now, UTC))


async def test_adjusting_and_resetting_change_what_may_be_spent(store):
    desk = Desk(refund_cap(window="30d"), store=store)
    await desk.account().adjust("600")
    assert await desk.refund(1) == "spend_cap"
    await desk.account().adjust(-150)
    assert await desk.refunds(51, 50) == ["spend_cap", "ran"]
    await desk.account().reset()
    assert await desk.refunds(500, 1) == ["ran", "spend_cap"]


async def test_money_given_back_comes_off_the_oldest_charges(clock):
    desk = Desk(refund_cap(window="30d"))
    for _ in range(3):
        await desk.refund(100)
        clock.now += 5 * 86400
    await desk.account().adjust(-130)
    spent = []
    for days in (16, 5, 5):
        clock.now += days * 86400
        spent.append(await desk.spent())
    assert spent == [170, 100, 0]


async def test_a_bad_correction_is_refused_and_changes_nothing():
    desk = Desk(refund_cap())
    await desk.refund(100)
    with pytest.raises(ConfigError, match=r"give back 100\.01, since only 100 is used"):
        await desk.account().adjust("-100.01")
    with pytest.raises(ConfigError, match="must be a number"):
        await desk.account().adjust("NaN")
    with pytest.raises(ConfigError, match="no hold"):
        await desk.account().release("")
    assert await desk.spent() == 100


def test_asking_for_an_account_that_cannot_exist_is_an_error_and_not_a_zero():
    unnamed = refund_cap(per="customer")
    desk = Desk(unnamed.using(name="eu"), refund_cap())
    with pytest.raises(ConfigError, match="not on that bus"):
        unnamed.account(desk.bus, "c-17")
    with pytest.raises(ConfigError, match="Say which customer"):
        desk.account()
    with pytest.raises(ConfigError, match="Name no subject"):
        desk.bus.guards[1].account(desk.bus, "c-17")


async def test_every_account_can_be_found_from_the_store_alone(store):
    odd = refund_cap(per="customer", window="day Etc/GMT+5").using(name="a,window=1s|é")
    desk = Desk(odd, SpendCap(9, ToolCalls()), store=store)
    await desk.refund(100, customer="x|y,z")
    found = await accounts(store)
    assert [(account.subject, (await account.balance()).remaining) for account in found] == [
        ("x|y,z", 400),
        ("", 8),
    ]
    [new] = await accounts(store, subject="new")
    await new.adjust(450)
    assert await desk.refunds(51, 50, customer="new") == ["spend_cap", "ran"]


async def test_accounts_takes_a_store_and_a_subject_as_a_tag_would_give_it():
    desk = Desk(refund_cap(per="customer"))
    await desk.refund(100, customer=17)
    [account] = await accounts(desk.bus.store, subject=17)
    assert (account.subject, (await account.balance()).used) == ("17", 100)
    for wrong in ("guardbus.db", desk.bus):
        with pytest.raises(ConfigError, match="takes a store"):
            await accounts(wrong)


async def test_a_balance_has_no_trailing_zeros_and_a_released_hold_is_never_charged():
    async def look():
        balance = await desk.account().balance()
        [hold] = balance.holds
        seen.extend(map(str, (balance.held, balance.remaining, hold.amount)))
        await desk.account().release(hold.id)

    seen, desk = [], Desk(refund_cap())
    await desk.refund("30.500", body=look)
    assert (seen, await desk.spent()) == (["30.5", "469.5", "30.5"], 0)


async def test_an_adjustment_under_one_goes_the_way_of_its_sign(clock):
    desk = Desk(refund_cap(window="1m"))
    await desk.account().adjust("0.75")
    clock.now += 30
    await desk.account().adjust("0.5")
    await desk.account().adjust("-0.75")
    clock.now += 40
    assert await desk.spent() == 0.5


async def test_an_account_that_no_cap_has_written_to_has_no_known_limit():
    desk = Desk(refund_cap())
    await desk.account().adjust(5)
    [account] = await accounts(desk.bus.store)
    balance = await account.balance()
    assert (balance.limit, balance.used, balance.remaining) == (None, 5, None)
    assert repr(account) == "<Account in refund.amount>"
