"""One account under load: a burst, its ceiling in calls a second, and a charge among open holds.

Times are wall time. PostgreSQL is 1 ms away for the burst and the ceiling. For the holds it is on
loopback and does not wait for its disk, which would hide the difference. Each sample is the mean of
100 charges, so that the occasional move of holds to a page counts.
"""

import itertools
import random
import statistics
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from pathlib import Path
from time import perf_counter, process_time

import anyio

from guardbus import Attempt, Bus, GuardFailed, Run, Settlement, ToolCall, ToolResult
from guardbus_guards import SpendCap, ToolAmount

from ._distance import further_away
from ._postgres import Postgres, why_unavailable
from ._table import show
from ._timing import figure

BURST = 1500
OPEN_HOLDS = 3000
CHARGES_PER_ROUND = 100
REFUND = ToolCall("refund", {"amount": 1})

_ids = (f"{n:024x}" for n in itertools.count())


class Desk:
    def __init__(self, where: str) -> None:
        self.cap = SpendCap(10**9, ToolAmount("refund", "amount"), window="30d")
        self.bus = Bus([self.cap], store=where)
        self.outcomes: Counter[str] = Counter()
        self.open: list[Attempt] = []

    async def call(self, tool: Callable[[], Awaitable[object]]) -> None:
        try:
            async with self.bus.run() as run:
                await run.call(REFUND, lambda call: tool())
            self.outcomes["went through"] += 1
        except GuardFailed:
            self.outcomes["failed"] += 1

    async def reserve(self, run: Run) -> None:
        self.open.append(Attempt(next(_ids), REFUND))
        if pending := self.cap.reserve(self.open[-1], run):  # Awaitable, if the store must wait.
            assert await pending is None

    async def settle(self, run: Run, which: int) -> None:
        settlement = Settlement(self.open.pop(which), "done", ToolResult(REFUND))
        if pending := self.cap.settle(settlement, run):
            await pending


async def _burst(store: str, where: str) -> dict:
    desk = Desk(where)
    async with desk.bus:
        started = perf_counter()
        async with anyio.create_task_group() as tasks:
            for _ in range(BURST):
                tasks.start_soon(desk.call, lambda: anyio.sleep(0.05))
        seconds = perf_counter() - started
        balance = await desk.cap.account(desk.bus).balance()
    figures = desk.outcomes["went through"], int(balance.used), len(balance.holds)
    row = {"store": store, "calls_at_once": BURST, "wall_s": figure(seconds)}
    row |= dict(zip(("went_through", "charged", "holds_left"), figures, strict=True))
    return row | {"target": "all", "met": figures == (BURST, BURST, 0)}


async def _ceiling(store: str, where: str, callers: int, seconds: float) -> dict:
    async def keep_calling() -> None:
        while perf_counter() < started + seconds:
            await desk.call(anyio.lowlevel.checkpoint)

    desk = Desk(where)
    async with desk.bus:
        await desk.call(anyio.lowlevel.checkpoint)
        desk.outcomes.clear()
        started, cpu = perf_counter(), process_time()
        async with anyio.create_task_group() as tasks:
            for _ in range(callers):
                tasks.start_soon(keep_calling)
        wall, cpu = perf_counter() - started, process_time() - cpu
    calls = desk.outcomes["went through"]
    row = {"store": store, "callers": callers, "calls_per_s": figure(calls / wall)}
    row |= {"calls_per_cpu_s": figure(calls / cpu)}
    return row | {"failed": desk.outcomes["failed"]}


async def _open_holds(store: str, new_store: Callable[[], str], rounds: int) -> list[dict]:
    async def lap(desk: Desk, which: Callable[[], int]) -> float:
        async with desk.bus.run() as run:
            started = perf_counter()
            for _ in range(CHARGES_PER_ROUND):
                await desk.reserve(run)
                await desk.settle(run, which())
            return (perf_counter() - started) * 1e6 / CHARGES_PER_ROUND

    choose = random.Random(0).randrange
    orders = {"the newest": lambda: -1, "the oldest": lambda: 0, "any": lambda: choose(OPEN_HOLDS)}
    idle, busy, rows = Desk(new_store()), Desk(new_store()), []
    async with idle.bus, busy.bus:
        async with busy.bus.run() as run:
            for _ in range(OPEN_HOLDS):
                await busy.reserve(run)
        await lap(idle, lambda: -1)
        for order, which in orders.items():
            laps = [(await lap(busy, which), await lap(idle, lambda: -1)) for _ in range(rounds)]
            ratio = statistics.median(ours / theirs for ours, theirs in laps)
            ours, theirs = (figure(statistics.median(side)) for side in zip(*laps, strict=True))
            row = {"store": store, "open_holds": OPEN_HOLDS, "settles": order, "wall_us": ours}
            row |= {"with_none_us": theirs, "ratio": figure(ratio)}
            rows.append(row | {"target": 3, "met": ratio <= 3})
        assert len((await busy.cap.account(busy.bus).balance()).holds) == OPEN_HOLDS
    return rows


async def _under_load(store: str, new_store: Callable[[], str], quick: bool) -> list[dict]:
    rows = [await _burst(store, new_store())]
    for callers in (1, 50, 1000):
        rows.append(await _ceiling(store, new_store(), callers, seconds=0.2 if quick else 4))
    return rows


def measure(quick: bool) -> list[dict]:
    rounds = 1 if quick else 20
    with tempfile.TemporaryDirectory() as folder:
        new_file = (str(Path(folder, f"{n}.db")) for n in itertools.count()).__next__
        rows = anyio.run(_under_load, "SQLite", new_file, quick)
        rows += anyio.run(_open_holds, "SQLite", new_file, rounds)
    if reason := why_unavailable():
        return [*rows, {"store": "PostgreSQL", "skipped": reason}]
    with Postgres() as server, further_away(server.port, 0.001) as port:

        def far_store() -> str:
            return server.new_store().replace(f":{server.port}/", f":{port}/")

        rows += anyio.run(_under_load, "PostgreSQL, 1 ms away", far_store, quick)
    with Postgres(fsync=False) as server:
        return rows + anyio.run(_open_holds, "PostgreSQL", server.new_store, rounds)


if __name__ == "__main__":
    show(measure)
