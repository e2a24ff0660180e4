"""The ledger under real races, kills and restarts, judged by what the workers really paid."""

import anyio

from guardbus.stores import open_store

from .workers import Crowd, desk_at


def balance_of(store, limit):
    return anyio.run(desk_at(store, limit).account().balance)


def test_eight_racing_processes_spend_the_limit_exactly_and_lose_no_charge(durable, tmp_path):
    with Crowd(durable, 300, tmp_path) as crowd:
        crowd.start(8)
        crowd.finish()
    balance = balance_of(durable, 300)
    assert (crowd.notes()["p"], crowd.notes()["f"]) == (300, 0)
    assert (balance.used, balance.held) == (300, 0)


def test_a_hundred_kills_leave_every_payment_used_or_held(durable, tmp_path):
    with Crowd(durable, 10**9, tmp_path) as crowd:
        crowd.start(1)
        for started in range(2, 102):
            crowd.start(1)
            crowd.wait_for("r", started)
            crowd.wait_for("p", crowd.notes()["p"] + 1)
            crowd.kill_oldest()
    notes, balance = crowd.notes(), balance_of(durable, 10**9)
    assert notes["s"] <= balance.used <= notes["p"] <= balance.used + balance.held
    assert 0 < balance.held == len(balance.holds) <= 2 * 101
    assert notes["f"] == 0

    async def recover(desk):
        assert await desk.refund(1) == "spend_cap"
        await desk.account().release(balance.holds[0].id)
        assert await desk.refunds(1, 1) == ["ran", "spend_cap"]

    anyio.run(recover, desk_at(durable, balance.used + balance.held))


def test_bursts_in_four_processes_spend_the_limit_exactly_and_leave_no_page(durable, tmp_path):
    with Crowd(durable, 3000, tmp_path, callers=150) as crowd:
        crowd.start(4)
        crowd.finish()
    balance = balance_of(durable, 3000)
    assert (crowd.notes()["p"], crowd.notes()["f"]) == (3000, 0)
    assert (balance.used, balance.held) == (3000, 0)
    assert anyio.run(open_store(durable).keys, "spend-holds/") == []


def test_kills_in_a_burst_leave_every_payment_used_or_held_by_its_own_id(durable, tmp_path):
    with Crowd(durable, 10**9, tmp_path, callers=100) as crowd:
        crowd.start(1)
        for started in range(2, 10):
            crowd.start(1)
            crowd.wait_for("r", started)
            crowd.wait_for("p", crowd.notes()["p"] + 150)
            crowd.kill_oldest()
    notes, balance = crowd.notes(), balance_of(durable, 10**9)
    assert notes["s"] <= balance.used <= notes["p"] <= balance.used + balance.held
    assert 64 < balance.held == len({hold.id for hold in balance.holds}) <= 9 * 100
    assert notes["f"] == 0


def test_a_server_crash_under_load_loses_nothing_and_the_workers_carry_on(postgres, tmp_path):
    store = postgres.new_store()
    with Crowd(store, 400, tmp_path) as crowd:
        crowd.start(4)
        crowd.wait_for("s", 40)
        postgres.crash()
        paid_before = crowd.notes()["p"]
        postgres.start()
        crowd.finish()
    notes, balance = crowd.notes(), balance_of(store, 400)
    assert paid_before < notes["p"] == notes["s"] == balance.used
    assert balance.used + balance.held == 400
    assert balance.held <= 8  # Only a hold made as the server died can be left over.
