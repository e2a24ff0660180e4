"""The Aiceberg guard's CPU per check, against a bare POST with the same client.

A run is two checks, the input and the answer, and its cost includes the bus. The bare side posts
the same two bodies and reads the verdicts. The stand-in runs in another process, and waits 20 ms.
"""

from __future__ import annotations

import gc
import statistics
import subprocess
import sys
import time
from collections import deque
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec

import anyio
import httpx2

from guardbus import Bus, Input, Output
from guardbus_guards import Aiceberg

QUESTION = "What will the weather be in Zurich tomorrow, and should I pack an umbrella? " * 4
ANSWER = "Tomorrow will be cloudy with showers in the afternoon, so take the umbrella. " * 4
CONNECTIONS = 100  # as in the guard's own pool
OVERHEAD_TARGET = 1.3
GROWTH_TARGET = 1.5

Turn = Callable[[str], Awaitable[None]]
Loads = dict[int, tuple[int, int]]  # runs at once: the turns of each, and the samples in a round


@contextmanager
def standin() -> Iterator[tuple[str, str]]:
    """The URL and key of a stand-in whose CPU is not ours."""
    command = [sys.executable, "-m", "guardbus", "aiceberg", "standin", "--delay", "0.02"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, url, key = (process.stdout.readline().strip().partition("=")[2] for _ in range(3))
            yield url, key
        finally:
            process.terminate()


def bare_turn(client: httpx2.AsyncClient, url: str, key: str) -> Turn:
    # Without the semaphore, the client's own queue would make this side look worse than it is.
    slots = anyio.Semaphore(CONNECTIONS, fast_acquire=True)
    fixed = {"profile_id": "p", "event_type": "user_agt", "forward_to_llm": False}

    async def post(**fields: str) -> str:
        async with slots:
            response = await client.post(
                f"{url}/eap/v1/event", json=fixed | fields, headers={"Authorization": key}
            )
        reply = response.json()
        assert reply["event_result"] == "passed"
        return reply["event_id"]

    async def turn(session: str) -> None:
        event_id = await post(session_id=session, input=QUESTION)
        await post(session_id=session, event_id=event_id, output=ANSWER)

    return turn


def guarded_turn(client: httpx2.AsyncClient | None, url: str, key: str) -> Turn:
    bus = Bus([Aiceberg(url=url, api_key=key, profile_id="p", client=client).using(timeout=60)])

    async def turn(session: str) -> None:
        async with bus.run(session=session) as run:
            await run.check(Input(QUESTION))
            await run.check(Output(ANSWER))

    return turn


async def cpu_ms_per_check(turn: Turn, concurrency: int, turns_each: int) -> float:
    async def conversation(session: str) -> None:
        for _ in range(turns_each):
            await turn(session)

    gc.collect()
    started = time.process_time()
    async with anyio.create_task_group() as tasks:
        for number in range(concurrency):
            tasks.start_soon(conversation, f"s-{number}")
    return (time.process_time() - started) * 1000 / (2 * concurrency * turns_each)


async def compare(url: str, key: str, loads: Loads, rounds: int) -> dict:
    """The median of interleaved rounds, by concurrency and variant. Each goes first in turn."""
    limits = httpx2.Limits(
        max_connections=CONNECTIONS, max_keepalive_connections=CONNECTIONS, keepalive_expiry=30
    )
    samples: dict[tuple[int, str], list[float]] = {}
    async with httpx2.AsyncClient(limits=limits, timeout=None, trust_env=False) as client:
        turns = {
            "bare": bare_turn(client, url, key),
            "client=": guarded_turn(client, url, key),
            "own pool": guarded_turn(None, url, key),
        }
        for turn in turns.values():
            await cpu_ms_per_check(turn, CONNECTIONS, 1)  # opens the connections
        order = deque(turns)
        schedule = [(runs, each) for runs, (each, times) in loads.items() for _ in range(times)]
        for concurrency, turns_each in schedule * rounds:
            order.rotate()
            for name in order:
                cost = await cpu_ms_per_check(turns[name], concurrency, turns_each)
                samples.setdefault((concurrency, name), []).append(cost)
    return {case: statistics.median(costs) for case, costs in samples.items()}


def rows_of(backend: str, costs: dict, loads: Loads) -> Iterator[dict]:
    def row(variant: str, runs: int, against: str, baseline: float, target: float) -> dict:
        ratio = costs[runs, variant] / baseline
        return {
            "backend": backend,
            "guard_with": variant,
            "concurrent_runs": runs,
            "cpu_ms_per_check": round(costs[runs, variant], 3),
            "against": against,
            "its_cpu_ms": round(baseline, 3),
            "ratio": round(ratio, 2),
            "target": target,
            "met": ratio <= target,
        }

    for variant in ("own pool", "client="):
        for runs in loads:
            yield row(variant, runs, "a bare POST", costs[runs, "bare"], OVERHEAD_TARGET)
        yield row(variant, max(loads), "itself at 50 runs", costs[50, variant], GROWTH_TARGET)


def measure(quick: bool) -> list[dict]:
    loads = {50: (1, 1), 200: (1, 1)} if quick else {1: (4, 7), 50: (3, 2), 1000: (1, 1)}
    rows: list[dict] = []
    for backend in ("asyncio",) if quick else ("asyncio", "trio"):
        if find_spec(backend) is None:
            print(f"Skipped {backend}, which is not installed.", file=sys.stderr)
            continue
        with standin() as (url, key):
            costs = anyio.run(compare, url, key, loads, 1 if quick else 3, backend=backend)
        rows += rows_of(backend, costs, loads)
    return rows


if __name__ == "__main__":
    measured = measure(quick="--quick" in sys.argv)
    table = [list(measured[0]), *([str(value) for value in row.values()] for row in measured)]
    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    for line in table:
        print("  ".join(cell.ljust(width) for cell, width in zip(line, widths, strict=True)))
