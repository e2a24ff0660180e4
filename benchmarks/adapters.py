"""Each installed framework's run with one tool call: alone, and behind four guards.

It uses the contract suite's drivers, so every framework has the same script and the same tool.
"""

import asyncio
import gc
import time
from importlib import import_module
from statistics import median

import psutil

from guardbus import Bus, ToolCall
from guardbus_guards import PII, Retry, SpendCap, Timeout, ToolAmount

from ._table import show


async def refund(amount: int) -> str:
    """Pay a refund."""
    return "The refund was paid."


def _model(request):
    return (
        "It is on its way." if request[-1].kind == "result" else ToolCall("refund", {"amount": 5})
    )


def _cpu() -> float:
    """With that of child processes, since one framework runs its loop in another program."""
    children = (sum(child.cpu_times()[:2]) for child in psutil.Process().children())
    return time.process_time() + sum(children)


async def _milliseconds(agent, runs: int) -> float:
    gc.collect()
    started = _cpu()
    for _ in range(runs):
        reply = await agent.run("Please refund my order.")
    spent = _cpu() - started
    assert reply.text == "It is on its way."
    agent.model.sent.clear()
    return spent / runs * 1000


async def _row(host: str, driver, rounds: int, runs: int) -> dict:
    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    buses = None, Bus([PII(), cap, Retry(), Timeout(60)])
    agents = [driver.agent(bus, _model, [refund]) for bus in buses]
    pairs = [[await _milliseconds(agent, runs) for agent in agents] for _ in range(rounds + 1)][1:]
    return {
        "framework": host,
        "alone_ms": round(median(alone for alone, _ in pairs), 2),
        "guarded_ms": round(median(guarded for _, guarded in pairs), 2),
        "ratio": round(median(guarded / alone for alone, guarded in pairs), 2),
    }


def measure(quick: bool) -> list[dict]:
    import_module("tests.conftest")  # it switches the frameworks' telemetry off
    hosts = import_module("tests.contract.hosts")
    rows = [
        asyncio.run(_row(host, drivers[0], *((1, 2) if quick else (9, 20))))
        for host, drivers in hosts.FOUND.items()
        if drivers[0].too_old  # the others need no framework
    ]
    return rows + [{"skipped": f"{name} is not installed"} for name in hosts.MISSING.values()]


if __name__ == "__main__":
    show(measure)
