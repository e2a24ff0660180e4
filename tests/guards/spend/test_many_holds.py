"""Accounts with so many open holds that most are kept in pages."""

import random
from decimal import Decimal

import anyio
import pytest

from guardbus import Attempt, ConfigError, Settlement, ToolCall
from guardbus_guards.spend import _books, _holds, _pages

from .desk import Desk, Flaky, refund_cap
from .first_release import OldProcess

pytestmark = pytest.mark.anyio

DAY = 86400


class Caller(Desk):
    """Opens and settles holds one by one."""

    async def reserve(self, hold_id, amount=1):
        attempt = Attempt(str(hold_id), ToolCall("refund", {"amount": amount}))
        return await self._hook(self.cap.reserve, attempt) is None

    async def settle(self, hold_id, status="unknown"):
        attempt = Attempt(str(hold_id), ToolCall("refund", {"amount": 0}))
        await self._hook(self.cap.settle, Settlement(attempt, status))

    async def open(self, count, start=0):
        assert all([await self.reserve(n) for n in range(start, start + count)])

    async def figures(self):
        balance = await self.account().balance()
        return balance.used, balance.held, len(balance.holds)

    async def stored(self):
        key = f"spend/{self.account().ledger}|"
        return await self.bus.store.update(key, lambda same: same)

    async def _hook(self, hook, event):
        async with self.bus.run() as run:
            answer = hook(event, run)
            return await answer if hasattr(answer, "__await__") else answer


@pytest.fixture
def small_pages(monkeypatch):
    monkeypatch.setattr(_books, "_CROWD", 4)
    monkeypatch.setattr(_books, "_CROWD_AT_ONCE", 4)
    monkeypatch.setattr(_holds, "_MANY_PAGES", 3)
    monkeypatch.setattr(_holds, "_HOLDS_PER_PAGE", 16)


def as_another_process():
    _pages._cache.clear()


async def test_three_thousand_holds_all_count_and_leave_the_account_small():
    desk = Caller(refund_cap(3000))
    await desk.open(3000)
    assert not await desk.reserve("one more")
    assert len(await desk.stored()) < 1500
    as_another_process()
    holds = (await desk.account().balance()).holds
    assert sorted(int(hold.id) for hold in holds) == list(range(3000))
    as_another_process()
    for n in random.Random(0).sample(range(3000), 3000):
        await desk.settle(n)
    assert await desk.figures() == (3000, 0, 0)
    assert await desk.bus.store.keys("") == ["spend/refund.amount|"]


async def test_calls_that_end_in_any_order_leave_few_pages():
    desk, pick, open_ids = Caller(refund_cap(10**6)), random.Random(0).randrange, [*range(1000)]
    await desk.open(1000)
    for n in range(1000, 5000):
        await desk.reserve(n)
        open_ids.append(n)
        await desk.settle(open_ids.pop(pick(1000)))
    assert await desk.figures() == (4000, 1000, 1000)
    assert len(await desk.bus.store.keys("spend-holds/")) <= 12


async def test_a_hold_in_a_page_is_charged_once_and_can_be_released(store, small_pages):
    desk = Caller(refund_cap(window="30d"), store=store)
    await desk.open(20)
    assert await store.keys("spend-holds/")
    for _ in range(2):
        as_another_process()
        await desk.settle(0)
    as_another_process()
    await desk.account().release("1")
    with pytest.raises(ConfigError, match="no hold"):
        await desk.account().release("1")
    assert await desk.figures() == (1, 18, 18)
    await desk.account().reset()
    assert await store.keys("") == []


async def test_holds_in_pages_lapse_on_their_own_day_and_their_pages_expire(clock, small_pages):
    desk = Caller(refund_cap(window="30d"))
    for day in range(4):
        await desk.open(7, start=7 * day)
        clock.now += DAY
    clock.now += 26 * DAY
    held = []
    for _ in range(5):
        held.append((await desk.figures())[1])
        clock.now += DAY
    assert (held, await desk.bus.store.keys("")) == ([28, 21, 14, 7, 0], [])


async def test_a_page_that_was_lost_still_counts_until_it_is_released(small_pages):
    desk = Caller(refund_cap())
    await desk.open(6)
    [key] = await desk.bus.store.keys("spend-holds/")
    await desk.bus.store.update(key, lambda _: None)
    as_another_process()
    await desk.settle(0)
    holds = {hold.amount: hold.id for hold in (await desk.account().balance()).holds}
    await desk.account().release(holds[5])
    assert await desk.figures() == (0, 1, 1)


async def test_a_page_from_a_newer_guardbus_is_refused(small_pages):
    desk = Caller(refund_cap())
    await desk.open(6)
    [key] = await desk.bus.store.keys("spend-holds/")
    await desk.bus.store.update(key, lambda _: "2|")
    as_another_process()
    with pytest.raises(ConfigError, match="newer guardbus"):
        await desk.settle(0)


@pytest.mark.parametrize("fault", ["before", "after"])
@pytest.mark.parametrize("step", [1, 2], ids=["the page", "the account"])
async def test_a_move_that_fails_halfway_fails_no_call_and_loses_no_hold(small_pages, step, fault):
    desk = Caller(refund_cap(), store=Flaky())
    await desk.open(4)
    desk.bus.store.faults = [*[None] * step, fault]
    await desk.open(4, start=4)
    assert (desk.bus.store.faults, await desk.figures()) == ([], (0, 8, 8))
    for n in range(8):
        await desk.settle(n)
    assert await desk.figures() == (8, 0, 0)


async def test_a_store_that_is_often_busy_is_left_with_no_stray_page(small_pages):
    class Busy(Flaky):
        def update_nowait(self, key, change, *, ttl=None):
            if chance.random() < 0.4:
                raise anyio.WouldBlock
            return self.inner.update_nowait(key, change, ttl=ttl)

    chance, desk = random.Random(0), Caller(refund_cap(), store=Busy())
    await desk.open(300)
    assert await desk.figures() == (0, 300, 300)
    for n in range(300):
        await desk.settle(n)
    assert await desk.figures() == (300, 0, 0)
    assert await desk.bus.store.keys("") == ["spend/refund.amount|"]


@pytest.mark.parametrize("window", [None, 30 * DAY])
async def test_old_and_new_processes_share_an_account_exactly(clock, small_pages, window):
    """Each new process has its own view of the store, so their moves race with each other."""

    class View(Flaky):
        async def update(self, key, change, *, ttl=None):
            for _ in range(chance.randrange(4)):
                await anyio.lowlevel.checkpoint()
            if chance.random() < 0.1:
                as_another_process()
            return await shared.update(key, change, ttl=ttl)

    async def pay(process, name):
        own = []
        for n in range(120):
            amount = Decimal(chance.randrange(1, 400)) / 100
            if await process.reserve(f"{name}{n}", amount):
                own.append(f"{name}{n}")
                granted.append(amount)
            if own and chance.random() < 0.6:
                await process.settle(own.pop(chance.randrange(len(own))))
            clock.now += 1
            pages.update(await shared.keys("spend-holds/"))
        for hold_id in own:
            await process.settle(hold_id)

    chance, granted, pages, shared = random.Random(1), [], set(), Flaky().inner
    new = [Caller(refund_cap(1000, window=window), store=View()) for _ in range(3)]
    key = f"spend/{new[0].account().ledger}|"
    old = [OldProcess(View(), key, 1000, clock.time, window and window * 1000) for _ in range(2)]
    await new[0].account().set_limit(1000)
    async with anyio.create_task_group() as tasks:
        for name, process in zip("abcde", [*new, *old], strict=True):
            tasks.start_soon(pay, process, name)
    assert len(pages) > 10
    assert 996 < sum(granted) <= 1000
    assert await new[0].figures() == (sum(granted), 0, 0)
    assert await old[0].balance() == (sum(granted), 0)
    assert await shared.keys("") == [key]


async def test_an_old_process_counts_the_holds_in_pages_and_keeps_a_set_limit(clock):
    desk = Caller(refund_cap(100))
    old = OldProcess(desk.bus.store, "spend/refund.amount|", 500, clock.time)
    await desk.account().set_limit(499)
    await desk.open(499)
    assert await old.balance() == (0, 499)
    assert [await old.reserve("a", 2), await old.reserve("b", 1)] == [False, True]
    await old.settle("b")
    assert (await desk.account().balance()).limit == 499


async def test_the_holds_of_the_first_release_move_once_their_calls_are_over(clock):
    desk = Caller(refund_cap(10**6))
    old = OldProcess(desk.bus.store, "spend/refund.amount|", 10**6, clock.time)
    for n in range(200):
        await old.reserve(f"old{n}", 1)
    clock.now += 3599
    await desk.refund(1)
    await old.settle("old0")
    assert await desk.figures() == (2, 199, 199)
    clock.now += 1
    await desk.refund(1)
    assert len(await desk.stored()) < 200
    await desk.account().release("old7")
    assert await desk.figures() == (3, 198, 198)
