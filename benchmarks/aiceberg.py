"""The Aiceberg guard's CPU time for each check, and the wait for the first text of a stream.

For CPU time, a run is two checks, the input and the answer, and its cost includes the bus. It is
compared with a bare client that posts the same two bodies and reads the verdicts. The stand-in runs
in another process, and waits 20 ms before each reply.

For the first text, an Agent Framework agent streams a reply of 2,000 characters, at 100 tokens a
second, and the stand-in waits 50 ms. The wall times include the checks before the model call.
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
from functools import partial

import anyio
import httpx2
from agent_framework import Agent

from guardbus import Bus, Input, Output
from guardbus_guards import Aiceberg
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient

from ._idle import prose
from ._table import backends, show, skipped
from ._timing import figure

QUESTION = "What will the weather be in Zurich tomorrow, and should I pack an umbrella? " * 4
ANSWER = "Tomorrow will be cloudy with showers in the afternoon, so take the umbrella. " * 4
CONNECTIONS = 100  # as in the guard's own pool
OVERHEAD_TARGET = 1.3
GROWTH_TARGET = 1.5
FIRST_TEXT_TARGET = 0.2  # of the wait behind a guard that buffers the reply
TOKEN, TOKEN_SECONDS = 4, 0.01  # characters, and the model's time for them

Turn = Callable[[str], Awaitable[None]]
Loads = dict[int, tuple[int, int]]  # runs at once: the turns of each, and the samples in a round


@contextmanager
def standin(delay: float) -> Iterator[tuple[str, str]]:
    """The URL and key of a stand-in in another process, so that its CPU time is not counted."""
    command = [sys.executable, "-m", "guardbus", "aiceberg", "standin", "--delay", str(delay)]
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


def paced(reply: str, messages: object) -> list:
    """Each token is due at a fixed time, since a provider does not wait for a slow reader."""
    started, pieces = anyio.current_time(), []
    for number, at in enumerate(range(0, len(reply), TOKEN), 1):
        due = started + number * TOKEN_SECONDS
        pieces += [partial(anyio.sleep_until, due), reply[at : at + TOKEN]]
    return pieces


async def read_stream(agent: Agent, reply: str) -> tuple[float, float]:
    """The milliseconds until the first text, and until the last."""
    started, arrivals, shown = time.perf_counter(), [], ""
    async for update in agent.run(QUESTION, stream=True):
        if update.text:
            arrivals.append((time.perf_counter() - started) * 1000)
            shown += update.text
    assert shown == reply
    return arrivals[0], arrivals[-1]


async def first_text(url: str, key: str, rounds: int) -> list[dict]:
    reply, requests = prose(2000), []

    async def count(request: httpx2.Request) -> None:
        requests.append(request)

    buffered, segmented = "Aiceberg()", "Aiceberg(incremental=True)"
    async with httpx2.AsyncClient(trust_env=False, event_hooks={"request": [count]}) as client:
        guard = partial(Aiceberg, url=url, api_key=key, profile_id="p", client=client)
        chains = {"no guard": [], buffered: [guard()], segmented: [guard(incremental=True)]}
        samples: dict[str, list] = {name: [] for name in chains}
        for name, guards in [*chains.items()] * rounds:
            model = ScriptedClient(partial(paced, reply))
            agent = Agent(client=model, middleware=[middleware(Bus(guards))] if guards else [])
            requests.clear()
            samples[name].append((*await read_stream(agent, reply), len(requests)))
    medians = {n: [*map(statistics.median, zip(*each, strict=True))] for n, each in samples.items()}
    rows = []
    for name, (first, last, sent) in medians.items():
        ratio = first / medians[buffered][0]
        row = {
            "stream_behind": name,
            "first_text_ms": figure(first),
            "last_text_ms": figure(last),
            "requests": int(sent),
            "against": buffered,
            "ratio": figure(ratio),
        }
        if name == segmented:
            row |= {"target": FIRST_TEXT_TARGET, "met": ratio <= FIRST_TEXT_TARGET}
        rows.append(row)
    return rows


def measure(quick: bool) -> list[dict]:
    loads = {50: (1, 1), 200: (1, 1)} if quick else {1: (4, 7), 50: (3, 2), 1000: (1, 1)}
    rows: list[dict] = []
    for backend in ["asyncio"] if quick else backends():
        with standin(0.02) as (url, key):
            costs = anyio.run(compare, url, key, loads, 1 if quick else 3, backend=backend)
        rows += rows_of(backend, costs, loads)
    with standin(0.05) as (url, key):
        rows += anyio.run(first_text, url, key, 1 if quick else 3)
    return rows + skipped("trio")


if __name__ == "__main__":
    show(measure)
