"""What a spend cap costs on each durable store: beside bare SQL, and as its ledger grows.

The large ledger is filled in bulk: a real account of ten charges is copied to every customer, and
every row is rewritten once per charge. Times are medians of wall time, with the sides interleaved,
since most of PostgreSQL's time is spent outside this process.
"""

import itertools
import random
import statistics
import sys
import tempfile
from collections.abc import Awaitable, Callable
from contextlib import closing
from pathlib import Path
from time import perf_counter_ns

import anyio

from guardbus import Attempt, Bus, Settlement, ToolCall, ToolResult
from guardbus_guards import SpendCap, ToolAmount

from ._postgres import Postgres, why_unavailable
from ._sql_ledger import SqlLedger, connect

CHARGES_EACH = 10
FEW_CUSTOMERS = 100
REFUND = ToolCall("refund", {"amount": 19.99})
NOISE = 0.1

#: Times one charge to the given customer, in nanoseconds.
Timer = Callable[[int], Awaitable[int]]

_hold_ids = (f"{n:024x}" for n in itertools.count())


class Capped:
    def __init__(self, where: str) -> None:
        self._where = where
        self._cap = SpendCap(10**9, ToolAmount("refund", "amount"), per="customer", window="30d")
        self.bus = Bus([self._cap], store=where)

    async def fill(self, customers: int) -> None:
        for _ in range(CHARGES_EACH):
            await self.time_hooks(0)
        table = "guardbus_entries" if "://" in self._where else "entries"
        with closing(connect(self._where)) as sql:
            [(key,)] = sql.execute(f"SELECT key FROM {table}").fetchall()
            sql.execute(f"""
                WITH RECURSIVE customers (n) AS
                    (SELECT 1 UNION ALL SELECT n + 1 FROM customers WHERE n + 1 < {customers})
                INSERT INTO {table}
                SELECT '{key.removesuffix("0")}' || n, value, expires FROM customers, {table}
            """)
            for _ in range(CHARGES_EACH - 1):
                sql.execute(f"UPDATE {table} SET value = value")
        # A process that had made those charges itself would have their pages cached.
        assert len(await self.bus.store.keys("")) == customers
        last = await self._cap.account(self.bus, customers - 1).balance()
        assert str(last.used) == "199.9"

    async def time_hooks(self, customer: int) -> int:
        attempt = Attempt(next(_hold_ids), REFUND)
        settlement = Settlement(attempt, "done", ToolResult(REFUND))
        async with self.bus.run(tags={"customer": customer}) as run:
            started = perf_counter_ns()
            if verdict := self._cap.reserve(attempt, run):  # Awaitable, if the store must wait.
                verdict = await verdict
            if settling := self._cap.settle(settlement, run):
                await settling
            elapsed = perf_counter_ns() - started
        assert verdict is None
        return elapsed

    async def time_whole_call(self, customer: int) -> int:
        async def do_nothing(call: ToolCall) -> None:
            return None

        async with self.bus.run(tags={"customer": customer}) as run:
            started = perf_counter_ns()
            await run.call(REFUND, do_nothing)
            return perf_counter_ns() - started


def _bare_timer(ledger: SqlLedger, bus: Bus) -> Timer:
    async def time_bare(customer: int) -> int:
        who, hold = str(customer), next(_hold_ids)
        async with bus.run(tags={"customer": customer}):  # The same work between samples.
            started = perf_counter_ns()
            granted = ledger.reserve(who, hold, 1999, limit=10**11)
            ledger.settle(who, hold, 1999)
            elapsed = perf_counter_ns() - started
        assert granted
        return elapsed

    return time_bare


async def _medians(sides: list[tuple[Timer, int]], rounds: int) -> list[float]:
    """Microseconds for each side, which is a timer and its number of customers."""
    choose = random.Random(0).randrange
    samples: list[list[int]] = [[] for _ in sides]
    for _ in range(rounds):
        for (timer, customers), times in zip(sides, samples, strict=True):
            times += [await timer(choose(customers)) for _ in range(25)]
    return [statistics.median(times) / 1000 for times in samples]


async def _measure_store(name: str, new_store: Callable[[], str], quick: bool) -> list[dict]:
    many = 2_000 if quick else 100_000
    small, large = Capped(new_store()), Capped(new_store())
    async with small.bus, large.bus:
        await small.fill(FEW_CUSTOMERS)
        await large.fill(many)
        with closing(SqlLedger(new_store())) as bare:
            sides = [
                (_bare_timer(bare, small.bus), FEW_CUSTOMERS),
                (small.time_hooks, FEW_CUSTOMERS),
                (large.time_hooks, many),
                (small.time_whole_call, FEW_CUSTOMERS),
            ]
            sql, hooks, grown, whole = await _medians(sides, rounds=4 if quick else 80)
    grown_case = f"the same after {many * CHARGES_EACH:,} charges over {many:,} customers"
    return [
        _row(name, "reserve + settle", hooks, "bare SQL", sql, target=2),
        _row(name, grown_case, grown, "after 1,000 charges", hooks, target=1 + NOISE),
        _row(name, "a whole tool call through the bus", whole, "bare SQL", sql),
    ]


def _row(
    store: str, case: str, us: float, baseline: str, baseline_us: float, target: float | None = None
) -> dict:
    ratio = us / baseline_us
    row = {"store": store, "case": case, "wall_us": round(us, 1), "baseline": baseline}
    row |= {"baseline_wall_us": round(baseline_us, 1), "ratio": round(ratio, 2)}
    return row if target is None else row | {"target": f"ratio <= {target}", "met": ratio <= target}


def measure(quick: bool) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        paths = (str(Path(folder, f"{n}.db")) for n in itertools.count())
        rows = anyio.run(_measure_store, "SQLite", paths.__next__, quick)
    if reason := why_unavailable():
        return [*rows, {"store": "PostgreSQL", "skipped": reason}]
    with Postgres() as server:
        return rows + anyio.run(_measure_store, "PostgreSQL", server.new_store, quick)


if __name__ == "__main__":
    for row in measure(quick="--quick" in sys.argv):
        if "skipped" in row:
            print(f"{row['store']:<11} skipped: {row['skipped']}")
            continue
        verdict = {True: "met", False: "MISSED", None: ""}[row.get("met")]
        print(
            f"{row['store']:<11} {row['case']:<58} {row['wall_us']:>8} µs  {row['ratio']:.2f}x "
            f"{row['baseline']} ({row['baseline_wall_us']} µs)  {row.get('target', '')} {verdict}"
        )
