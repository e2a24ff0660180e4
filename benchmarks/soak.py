"""Many runs, in waves, with faults and cancellations. Memory must stay flat, and nothing be left.

The chain is PII, Aiceberg, SpendCap on SQLite, Retry, Timeout and a guard that misbehaves on cue.
One run in 20 is on Agent Framework, half of them streamed, and one in 100 asks the Aiceberg
stand-in about a tool call, over a real socket. The others are hand-written loops.
"""

import asyncio
import gc
import logging
import random
import sys
import tempfile
from collections import Counter
from collections.abc import Awaitable, Callable
from contextlib import suppress
from contextvars import ContextVar
from pathlib import Path

import anyio
from agent_framework import tool

from guardbus import Bus, Denied, Deny, Guard, GuardFailed, ToolCall
from guardbus_guards import PII, Aiceberg, Retry, SpendCap, Timeout
from guardbus_maf import middleware

from ._refund import CUSTOMERS, Desk, InstantClient, refund_cap, refund_script
from ._table import show, skipped
from ._timing import figure
from .hops import standin
from .scaling import refund_without_framework

FAULTS = (
    *("model error", "model outage", "tool error", "tool hangs", "guard raises", "deny"),
    *("scope cancelled", "task cancelled", "reader leaves"),
)
FAULT_RATE = 0.4
TOOL_SECONDS = 0.5
#: One object kept by every run would be at least 1.
MOST_BLOCKS_PER_RUN = 0.2

_fault: ContextVar[str | None] = ContextVar("fault")


class Saboteur(Guard):
    """It also counts the runs that start and end."""

    def __init__(self) -> None:
        self.started = 0
        self.outcomes: Counter[str] = Counter()

    def on_start(self, run):
        self.started += 1

    async def before_tool(self, call, run):
        await asyncio.sleep(0)
        if _fault.get() == "guard raises":
            raise RuntimeError("injected")
        return Deny("injected", "Not today.") if _fault.get() == "deny" else None

    def on_end(self, outcome, run):
        self.outcomes[outcome] += 1


def _model_fault() -> None:
    fault = _fault.get()
    if fault == "model error":
        _fault.set(None)  # the retry succeeds
    if fault in ("model error", "model outage"):
        raise ConnectionError("injected")


async def _model() -> None:
    await asyncio.sleep(0)
    _model_fault()


async def _tool() -> None:
    await asyncio.sleep(3600 if _fault.get() == "tool hangs" else 0)
    if _fault.get() == "tool error":
        raise RuntimeError("injected")


def _script(messages):
    _model_fault()
    return refund_script(messages)


@tool
async def issue_refund(order: str, amount: float) -> str:
    """Refund an order."""
    await _tool()
    return f"Refunded {amount:.2f} for order {order}."


class Traffic:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        guarded = middleware(bus, other_tools=["check_fraud"])
        self._desk = Desk([guarded], client=InstantClient(_script), tools=[issue_refund])
        self._random = random.Random(0)

    async def wave(self, runs: int) -> None:
        async with asyncio.TaskGroup() as tasks:
            for number in range(runs):
                fault = self._random.choice(FAULTS) if self._random.random() < FAULT_RATE else None
                tasks.create_task(
                    self._visit(self._work(number), fault, self._random.randrange(16))
                )

    def _work(self, number: int) -> Callable[[], Awaitable[None]]:
        if number % 20 == 0:
            return self._streamed if number % 40 else self._unstreamed
        return self._remote if number % 100 == 1 else self._hand_written

    async def _visit(self, work: Callable[[], Awaitable[None]], fault: str | None, steps: int):
        """A cancellation comes after `steps` turns of the event loop."""
        _fault.set(fault)
        scope = anyio.CancelScope()

        async def run() -> None:
            with scope, suppress(Denied, GuardFailed, ConnectionError):
                await work()

        task = asyncio.create_task(run())
        if fault in ("scope cancelled", "task cancelled"):
            for _ in range(steps):
                await asyncio.sleep(0)
            (scope if fault == "scope cancelled" else task).cancel()
        await asyncio.wait([task])
        if not task.cancelled():
            task.result()

    async def _hand_written(self) -> None:
        await refund_without_framework(self._bus, _model, _tool)

    async def _remote(self) -> None:
        async with self._bus.run(tags={"customer": 0}) as run:
            await run.call(ToolCall("check_fraud", {"order": "A-7"}), lambda call: _tool())

    async def _unstreamed(self) -> None:
        await self._desk.agent.run("Refund my order.", session=self._desk.session())

    async def _streamed(self) -> None:
        session = self._desk.session()
        async for _ in self._desk.agent.run("Refund my order.", session=session, stream=True):
            if _fault.get() == "reader leaves":
                break


async def _come_to_rest() -> None:
    """A stream that its reader has dropped is closed by a task, once it is collected."""
    for _ in range(2):
        gc.collect()
        if others := asyncio.all_tasks() - {asyncio.current_task()}:
            await asyncio.wait(others, timeout=1)
        await asyncio.sleep(0.001)


def chain(aiceberg: Aiceberg, cap: SpendCap) -> list[Guard]:
    remote = aiceberg.using(tools=["check_fraud"])
    return [PII(), remote, cap, Retry(backoff=0), Timeout(tool=TOOL_SECONDS)]


async def _soak(aiceberg: Aiceberg, folder: str, waves: int, at_once: int) -> list[dict]:
    import psutil

    process, cap, saboteur = psutil.Process(), refund_cap(), Saboteur()
    blocks, resident = [], []
    guards = [*chain(aiceberg, cap), saboteur]
    async with Bus(guards, store=Path(folder, "guardbus.db")) as bus:
        traffic = Traffic(bus)
        for _ in range(waves):
            await traffic.wave(at_once)
            await _come_to_rest()
            blocks.append(sys.getallocatedblocks())
            resident.append(process.memory_info().rss / 2**20)
        balances = [await cap.account(bus, customer).balance() for customer in range(CUSTOMERS)]
    left = {
        "tasks": len(asyncio.all_tasks()) - 1,
        "holds": sum(len(balance.holds) for balance in balances),
        "connections": len(process.net_connections("tcp")),
        "open store files": sum(folder in file.path for file in process.open_files()),
        "runs with no on_end": saboteur.started - saboteur.outcomes.total(),
    }
    return [
        {"runs": waves * at_once, "at_once": at_once, **dict(sorted(saboteur.outcomes.items()))},
        memory(blocks, resident, at_once),
        *({"left": what, "count": n, "target": 0, "met": n == 0} for what, n in left.items()),
    ]


def memory(blocks: list[int], resident: list[float], at_once: int) -> dict:
    """Peaks are compared, since the memo of PII fills up and empties again."""
    half = len(blocks) // 2
    growth = (max(blocks[half:]) - max(blocks[:half])) / (half * at_once)
    row = {
        "peak_mb_first_half": figure(max(resident[:half])),
        "peak_mb_second_half": figure(max(resident[half:])),
        "heap_blocks_gained_per_run": round(growth, 3),
    }
    if half * at_once < 20_000:  # the memo is still filling
        return row
    return row | {"target": MOST_BLOCKS_PER_RUN, "met": growth <= MOST_BLOCKS_PER_RUN}


def soak(waves: int, at_once: int) -> list[dict]:
    logging.getLogger("agent_framework").setLevel(logging.CRITICAL)  # it logs each failed tool
    with standin() as aiceberg, tempfile.TemporaryDirectory() as folder:
        return asyncio.run(_soak(aiceberg(events=["agt_tool"]), folder, waves, at_once))


def measure(quick: bool) -> list[dict]:
    return skipped("psutil") or (soak(2, 200) if quick else soak(100, 1000))


if __name__ == "__main__":
    show(measure)
