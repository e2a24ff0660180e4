"""Listing pending approvals and forgetting a customer, in a large store against a small one.

One real conversation, with session state, a vault and a pending request, is copied in bulk: each
copy has a session, a customer and a request id of its own. Times are medians of wall time, with
the two stores taking turns.
"""

import itertools
import statistics
import tempfile
from collections.abc import Callable
from contextlib import closing, suppress
from dataclasses import dataclass
from pathlib import Path
from time import perf_counter

import anyio

from guardbus import ApprovalQueue, Ask, Bus, Input, Run, ToolCall, guard
from guardbus.adapter import Paused, Turn
from guardbus_guards import PII

from ._postgres import Postgres, why_unavailable
from ._sql_ledger import connect
from ._table import show
from ._timing import figure

FEW = 1000
TARGET = 10
WHO = "whoever"


@dataclass(frozen=True)
class Turns:
    count: int = 0


@guard
async def count_turns(event: Input, run: Run) -> None:
    await run.session.update(Turns, lambda turns: Turns(turns.count + 1))


@guard
def always_ask(call: ToolCall, run: Run) -> Ask:
    return Ask("sure")


async def _filled(where: str, size: int) -> Bus:
    guards = [count_turns, always_ask, PII(action="pseudonymize")]
    bus = Bus(guards, store=where, approver=ApprovalQueue())
    tags = {"tenant": "acme", "customer": WHO}
    async with Turn(bus, session=WHO, tags=tags, can_pause=True) as turn:
        await turn.check(Input("I am ana@example.org"))
        with suppress(Paused):
            await turn.tool(ToolCall("refund", {"amount": 420}), anyio.sleep)
    [request] = await bus.approvals.pending()
    table = "guardbus_entries" if "://" in where else "entries"
    # The numbers have one length, so that the ids sort as they were made.
    copy = f"replace(replace({{}}, '{WHO}', 'n' || n), '{request.id[:7]}', '' || (1000000 + n))"
    with closing(connect(where)) as sql:
        sql.execute(f"""
            WITH RECURSIVE copies (n) AS
                (SELECT 1 UNION ALL SELECT n + 1 FROM copies WHERE n + 1 < {size})
            INSERT INTO {table}
            SELECT {copy.format("key")}, {copy.format("value")}, expires FROM copies, {table}
            WHERE key LIKE '%{WHO}%' OR key LIKE '%{request.id}%' ORDER BY 1
        """)
    assert len(await bus.store.keys("approvals/pending/all/")) == size
    return bus


async def _list_a_page(bus: Bus, turn: int) -> None:
    assert len(await bus.approvals.pending()) == 100


async def _forget_a_customer(bus: Bus, turn: int) -> None:
    gone = await bus.forget(tags={"tenant": "acme", "customer": f"n{500 + turn}"})
    assert (len(gone.sessions), gone.vaults, gone.states, gone.requests) == (1, 1, 1, 1)


async def _measure_store(store: str, new_store: Callable[[], str], quick: bool) -> list[dict]:
    cases = {"list the first page": _list_a_page, "forget one customer": _forget_a_customer}
    many, rows = 2000 if quick else 100_000, []
    async with await _filled(new_store(), FEW) as small, await _filled(new_store(), many) as large:
        for case, work in cases.items():
            times: dict[Bus, list[float]] = {large: [], small: []}
            for turn, bus in itertools.product(range(3 if quick else 25), times):
                started = perf_counter()
                await work(bus, turn)
                times[bus].append((perf_counter() - started) * 1000)
            ours, theirs = map(statistics.median, times.values())
            row = {"store": store, "case": case, "among": many, "wall_ms": figure(ours)}
            row |= {"among_1000_ms": figure(theirs), "ratio": figure(ours / theirs)}
            rows.append(row | {"target": TARGET, "met": ours <= TARGET * theirs})
    return rows


def measure(quick: bool) -> list[dict]:
    with tempfile.TemporaryDirectory() as folder:
        paths = (str(Path(folder, f"{n}.db")) for n in itertools.count())
        rows = anyio.run(_measure_store, "SQLite", paths.__next__, quick)
    if reason := why_unavailable():
        return [*rows, {"store": "PostgreSQL", "skipped": reason}]
    with Postgres(fsync=False) as server:  # Waiting for the disk would hide the difference.
        return rows + anyio.run(_measure_store, "PostgreSQL", server.new_store, quick)


if __name__ == "__main__":
    show(measure)
