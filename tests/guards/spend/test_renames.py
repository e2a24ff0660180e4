"""A cap whose ledger gets a new name."""

import anyio
import pytest

from guardbus import ConfigError
from guardbus_guards import SpendCap, ToolCalls
from guardbus_guards.spend import carry_over

from .desk import Desk, Flaky, refund_cap

pytestmark = pytest.mark.anyio

DAY = 86400
OLD = "refund.amount,per=customer,window=30d"
NEW = f"{OLD},name=refunds"


def desks(store):
    cap = refund_cap(per="customer", window="30d")
    return Desk(cap, store=store), Desk(cap.using(name="refunds"), store=store)


async def test_a_new_ledger_beside_a_live_one_is_announced_once_even_in_a_burst(store, caplog):
    old, new = desks(store)
    await old.refund(420, customer="c-17")
    assert caplog.messages == []
    async with anyio.create_task_group() as tasks:
        for n in range(30):
            tasks.start_soon(lambda n=n: new.refund(1, customer=n))
    await desks(store)[1].refund(1, customer="after a restart")
    [warning] = caplog.records
    assert warning.levelname == "WARNING"
    assert warning.getMessage().endswith(f"guardbus spend STORE carry '{OLD}' '{NEW}'")
    assert "c-17" not in warning.getMessage()


async def test_each_live_ledger_of_the_meter_is_named_and_no_other(caplog):
    store = Flaky()
    alike = ToolCalls()
    alike.name = "refund.amounts"
    caps = [refund_cap(), refund_cap(per="customer"), SpendCap(9, alike), SpendCap(9, ToolCalls())]
    for customer in "ab~":
        await Desk(*caps, store=store).refund(1, customer=customer)
    await Desk(refund_cap(window="1d"), store=store).refund(1)
    [warning] = caplog.messages
    assert "spending in 'refund.amount,per=customer' and 'refund.amount'. " in warning


async def test_a_second_cap_a_shadow_a_lapsed_ledger_or_a_namespace_is_no_cause(clock, caplog):
    store, daily = Flaky(), refund_cap(window="1d")
    await Desk(daily, store=store).refund(1)
    await Desk(daily, refund_cap(window="1h"), store=store).refund(1)
    await Desk(refund_cap(window="2h").using(shadow=True), store=store).refund(1)
    await Desk(refund_cap(), store=store, namespace="acme").refund(1)
    clock.now += 2 * DAY
    await Desk(refund_cap(), store=store).refund(1)
    assert caplog.messages == []


async def test_a_store_that_cannot_list_its_keys_fails_no_call():
    async def refuse(prefix):
        raise NotImplementedError

    store = Flaky()
    store.keys = refuse
    assert await Desk(refund_cap(), store=store).refund(1) == "ran"


async def test_a_renamed_cap_can_keep_its_ledger_beside_processes_that_have_the_old_name(caplog):
    old, _ = desks(Flaky())
    kept = refund_cap(per="customer", window="30d", ledger=OLD).using(name="refunds")
    new = Desk(kept, kept.using(shadow=True), store=old.bus.store)
    outcomes = [await desk.refund(200, customer="c-17") for desk in (old, new, old, new)]
    assert (outcomes, caplog.messages) == (["ran", "ran", "spend_cap", "spend_cap"], [])
    assert await new.spent("c-17") == 400


@pytest.mark.parametrize(
    ("ledger", "message"),
    [
        ("refund.amount,per=customer", "another per= or window="),
        ("refund.amount,window=30d", "another per= or window="),
        ("refund.amount,window=30d,per=customer", "not a ledger's name"),
        (f"{OLD}|c-17", "not a window"),
        ("", "not a ledger's name"),
        (5, "not a ledger's name"),
    ],
)
def test_a_ledger_that_does_not_fit_the_cap_is_refused(ledger, message):
    with pytest.raises(ConfigError, match=message):
        refund_cap(per="customer", window="30d", ledger=ledger)


async def test_spending_and_limits_are_carried_over_and_added_once(store):
    old, new = desks(store)
    await old.refund(420, customer="c-17")
    await old.account("c-18").set_limit(5)
    await new.refund(30, customer="c-17")
    for _ in range(2):
        assert [each.subject for each in await carry_over(store, OLD, NEW)] == ["c-17", "c-18"]
    assert await new.refunds(51, 50, customer="c-17") == ["spend_cap", "ran"]
    assert await new.refunds(6, 5, customer="c-18") == ["spend_cap", "ran"]
    assert await store.keys(f"spend/{OLD}|") == []


@pytest.mark.parametrize(
    ("before", "after", "spent"),
    [
        ("30d", "30d", [110, 110, 10, 0]),
        ("30d", "7d", [110, 0, 0, 0]),
        ("30d", None, [110, 110, 110, 110]),
        (None, "30d", [110, 110, 110, 0]),
    ],
)
async def test_a_carried_charge_keeps_its_day_within_the_new_window(clock, before, after, spent):
    old = Desk(refund_cap(window=before), store=Flaky())
    new = Desk(refund_cap(window=after).using(name="new"), store=old.bus.store)
    await old.refund(100)
    clock.now += 10 * DAY
    await old.refund(10)
    await carry_over(old.bus.store, old.account().ledger, new.account().ledger)
    seen = []
    for days in (0, 19, 3, 10):
        clock.now += days * DAY
        seen.append(await new.spent())
    assert seen == spent


@pytest.mark.parametrize("released", [False, True])
async def test_a_running_call_counts_at_once_and_is_carried_when_it_has_ended(released):
    async def carry_meanwhile():
        await carry_over(store, OLD, NEW)
        seen.append(await new.refund(81, customer="c-17"))
        if released:
            await old.account("c-17").reset()

    store, seen = Flaky(), []
    old, new = desks(store)
    await old.refund(420, customer="c-17", body=carry_meanwhile)
    await carry_over(store, OLD, NEW)
    assert (seen, await new.spent("c-17")) == (["spend_cap"], 0 if released else 420)


@pytest.mark.parametrize("writes", [1, 2, 3])
async def test_a_carry_that_was_cut_short_is_finished_by_the_next(writes):
    class Crashing(Flaky):
        left = -1

        async def update(self, key, change, *, ttl=None):
            value = await super().update(key, change, ttl=ttl)
            self.left -= 1
            if not self.left:
                raise ConnectionError
            return value

    store = Crashing()
    old, new = desks(store)
    await old.refund(400, customer="c-17")
    store.left = writes
    with pytest.raises(ConnectionError):
        await carry_over(store, OLD, NEW)
    await old.refund(20, customer="c-17")
    await carry_over(store, OLD, NEW)
    assert (await old.spent("c-17"), await new.spent("c-17")) == (0, 420)


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        (OLD, OLD, "are the same"),
        (OLD, "refund.amount", "per= differs"),
        (OLD, f"{OLD},nmae=x", "not a ledger's name"),
        (NEW, OLD, "has no accounts"),
    ],
)
async def test_a_carry_that_makes_no_sense_changes_nothing(old, new, message):
    desk, _ = desks(Flaky())
    await desk.refund(420, customer="c-17")
    with pytest.raises(ConfigError, match=message):
        await carry_over(desk.bus.store, old, new)
    assert await desk.bus.store.keys("") == [f"spend/{OLD}|c-17"]
    assert await desk.spent("c-17") == 420


async def test_a_carry_to_the_same_tags_in_another_order_is_refused():
    tags = {"tenant": "acme", "customer": "c-17"}
    old, new = (refund_cap(500, per=per) for per in (tuple(tags), tuple(tags)[::-1]))
    desk, other = Desk(old), Desk(new)
    await desk.refund(420, **tags)
    names = old.account(desk.bus, ("a", "b")).ledger, new.account(other.bus, ("a", "b")).ledger
    with pytest.raises(ConfigError, match="per= differs"):
        await carry_over(desk.bus.store, *names)
