"""Accounts for combinations of tags, and limits that change without a deploy."""

from itertools import product

import anyio
import pytest

from guardbus import Bus, ConfigError, ToolCall
from guardbus_guards import SpendCap, ToolCalls
from guardbus_guards.spend import accounts

from .desk import Desk, Flaky, refund_cap

pytestmark = pytest.mark.anyio

DAY = 86400
PAIR = ("tenant", "customer")


@pytest.fixture(params=["built in", "two methods"])
def any_store(request):
    return ":memory:" if request.param == "built in" else Flaky()


async def test_no_two_combinations_share_an_account(any_store):
    values = ["a", "/", "a/", "/a", "%2F", "%", "%25", "|", "a|a", ",", "+", "\0", "\ud800", "é"]
    pairs = list(product(values, repeat=2))
    desk = Desk(refund_cap(per=PAIR), store=any_store)
    for n, (tenant, customer) in enumerate(pairs):
        assert await desk.refund(300 + n, tenant=tenant, customer=customer) == "ran"
    assert [await desk.spent(pair) for pair in pairs] == [300 + n for n in range(len(pairs))]


async def test_a_combination_is_found_from_the_store_alone(store):
    desk = Desk(refund_cap(per=("tenant", "session")), SpendCap(9, ToolCalls()), store=store)
    await desk.refunds(420, 420, tenant="a/é", session="s\0")
    for subject in [("a/é", "s\0"), "a%2Fé/s\0"]:
        [account] = await accounts(store, subject=subject)
        assert (account.ledger, account.subject) == (
            "refund.amount,per=tenant+session",
            "a%2Fé/s\0",
        )
        assert (await account.balance()).used == 420


def test_the_names_of_tags_cannot_pass_for_each_other():
    caps = [refund_cap(per=per) for per in [("a", "b"), "a+b", ("a+", "b"), ("a", "+b")]]
    assert len(Bus(caps, store=":memory:").guards) == 4
    with pytest.raises(ConfigError, match="share the ledger"):
        Bus([refund_cap(per="a"), refund_cap(per=("a",))], store=":memory:")


@pytest.mark.parametrize("subject", [None, "acme", "acme/c-17", ("acme",), ("acme", ""), (1, 2, 3)])
def test_an_account_needs_a_value_for_each_tag(subject):
    with pytest.raises(ConfigError, match="Say which tenant and customer, as a tuple"):
        Desk(refund_cap(per=PAIR)).account(subject)


@pytest.mark.parametrize("per", [(), ("a", ""), ("a", 1), ("a", "a"), ("a", "run"), {"a", "b"}])
def test_a_combination_that_means_nothing_is_refused(per):
    with pytest.raises(ConfigError, match="per="):
        refund_cap(per=per)


@pytest.mark.parametrize("needs_tags", [None, ["tenant"]])
async def test_a_run_needs_every_tag_from_its_start(needs_tags):
    desk = Desk(refund_cap(per=PAIR).using(needs_tags=needs_tags))
    with pytest.raises(ConfigError, match="needs the tag 'customer'"):
        await desk.call(ToolCall("look_up"), tenant="acme")
    assert desk.ran == []


def test_a_cap_declares_its_tags_and_its_policy():
    cap = refund_cap("500.00", per=(*PAIR, "session"), window="720h", ask_above=90)
    calls = SpendCap(5, ToolCalls(), per="run").using(tools=["wire", "refund"])
    assert (cap.guard_options.needs_tags, calls.guard_options.needs_tags) == (PAIR, ())
    lines = Bus([cap, calls], store=":memory:").explain().splitlines()
    assert [line.partition(": ")[2] for line in lines if line.startswith("settings")] == [
        "limit=500, meter=refund.amount, per=[tenant, customer, session], window=30d, "
        "tools=[refund], ask_above=90",
        "limit=5, meter=tool_calls, per=run, tools=[refund, wire]",
    ]


@pytest.mark.parametrize("window", [None, "30d"])
async def test_a_set_limit_binds_one_account_in_every_process(durable, window):
    operator, desk = (Desk(refund_cap(per="customer", window=window), store=durable) for _ in "ab")
    assert await desk.refunds(420, 420, customer="c-17") == ["ran", "spend_cap"]
    await operator.account("c-17").set_limit("900")
    assert await desk.refunds(420, 61, customer="c-17") == ["ran", "spend_cap"]
    assert desk.denied.message == "This would exceed the limit of 900, of which 60 is left."
    assert await desk.refund(501, customer="c-18") == "spend_cap"
    await operator.account("c-17").set_limit(None)
    balance = await desk.account("c-17").balance()
    assert (balance.limit, balance.used, balance.remaining) == (500, 840, 0)
    assert await desk.refund(1, customer="c-17") == "spend_cap"


async def test_a_set_limit_outlives_the_window_a_reset_and_a_deploy(clock, any_store):
    desk = Desk(refund_cap(window="1d"), store=any_store)
    await desk.account().set_limit(10)
    for step in (lambda: desk.refund(10), lambda: desk.account().adjust(1), desk.account().reset):
        await step()
        clock.now += 400 * DAY
    desk = Desk(refund_cap(9000, window="1d"), store=desk.bus.store)
    assert await desk.refunds(11, 10) == ["spend_cap", "ran"]
    await desk.account().set_limit(None)
    clock.now += 2 * DAY
    assert await desk.bus.store.keys("") == []


async def test_a_limit_of_zero_stops_an_account_but_not_its_running_call():
    desk = Desk(refund_cap())
    await desk.refund(100, body=lambda: desk.account().set_limit(0))
    assert (await desk.refund(1), await desk.spent()) == ("spend_cap", 100)
    [account] = await accounts(desk.bus.store)
    assert (await account.balance()).limit == 0


@pytest.mark.parametrize("bad", [-1, "", "NaN", True, "9,000", 1e30])
async def test_a_limit_that_is_no_amount_changes_nothing(bad):
    desk = Desk(refund_cap())
    await desk.account().set_limit(900)
    with pytest.raises(ConfigError, match="limit must be a number"):
        await desk.account().set_limit(bad)
    assert (await desk.account().balance()).limit == 900


@pytest.mark.parametrize("name", ["limit", "meter", "per", "window", "ask_above"])
def test_assigning_to_a_setting_raises_instead_of_being_ignored(name):
    cap = refund_cap()
    with pytest.raises(ConfigError, match="set_limit"):
        setattr(cap, name, 900)
    assert cap.limit == 500


async def test_namespaces_share_no_account_and_no_limit(any_store):
    store = Desk(refund_cap(), store=any_store).bus.store
    acme, bolt = (Desk(refund_cap(), store=store, namespace=name) for name in ("acme", "bolt"))
    await acme.account().set_limit(900)
    assert (await acme.refund(840), await bolt.refunds(840, 500)) == ("ran", ["spend_cap", "ran"])


async def test_windows_and_holds_go_by_the_clock_of_the_bus(any_store):
    async def never_settled():
        [hold] = (await desk.account().balance()).holds
        seen.append(hold.made.timestamp())
        for seconds in (3599, 1):
            now[0] += seconds
            seen.append(await desk.refund(100))

    now, seen = [1_000_000_000.0], []
    desk = Desk(refund_cap(window="1m"), store=any_store, clock=lambda: now[0])
    assert await desk.refunds(500, 1) == ["ran", "spend_cap"]
    [account] = await accounts(desk.bus.store, clock=desk.bus.now)
    assert (await account.balance()).used == 500
    now[0] += 62
    await desk.refund(500, body=never_settled)
    assert seen == [1_000_000_062, "spend_cap", "ran"]


async def test_a_limit_that_is_set_under_load_is_neither_lost_nor_passed():
    desk = Desk(refund_cap(10, window="30d"), store=Flaky())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(desk.account().set_limit, 70)
        for _ in range(100):
            tasks.start_soon(desk.refund, 1)
    await desk.refunds(*[1] * 70)
    assert len(desk.ran) == await desk.spent() == 70
