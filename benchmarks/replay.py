"""What recording adds to a run, and how the time and the memory of a replay grow."""

import json
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from time import process_time

import anyio

from guardbus import Bus, Input, Memory, ModelCall, ModelResult, ToolCall, Usage
from guardbus.replay import replay
from guardbus_guards import PII, Recorder, Retry, SpendCap, Timeout, ToolAmount

from ._table import show
from ._timing import compare, figure, race, repeated

MOST_OVERHEAD = 1.2
MOST_GROWTH = 12
MOST_MEGABYTES = 300
TURNS_PER_SESSION = 4
OPEN_SESSIONS = 500
CUSTOMERS = 1000


async def _overhead(folder: Path, history: int, stream: bool, rounds: int) -> dict:
    from guardbus_maf import middleware

    from ._refund import Desk, built_in_guards

    pii, *others = built_in_guards()
    chains = {
        "plain": built_in_guards(),
        "recorded": [pii, Recorder(folder / "run.jsonl"), *others],
    }
    buses = {name: Bus(guards, store=folder / f"{name}.db") for name, guards in chains.items()}
    sides = {
        name: repeated(partial(Desk([middleware(bus)], history).run, stream=stream))
        for name, bus in buses.items()
    }
    async with buses["plain"], buses["recorded"]:
        costs = await race(sides, rounds)
    row = {"messages": history, "streamed": stream, "chain": "with a Recorder"}
    return row | compare(
        costs["recorded"], "the four built-in guards", costs["plain"], MOST_OVERHEAD
    )


async def record(path: Path, turns: int) -> None:
    """Refund turns of many interleaved conversations, ten seconds apart."""
    now = 1_800_000_000
    bus = Bus([Recorder(path)], clock=lambda: now)
    for number in range(turns):
        now += 10
        wave, place = divmod(number, OPEN_SESSIONS * TURNS_PER_SESSION)
        session = wave * OPEN_SESSIONS + place % OPEN_SESSIONS
        async with bus.run(session=f"s-{session}", tags={"customer": session % CUSTOMERS}) as run:
            await _refund(run, f"A-{number}")


async def _refund(run, order: str) -> None:
    call = ToolCall("issue_refund", {"order": order, "amount": 199.99}, f"call-{order}")

    async def model(request: ModelCall, text: str = "", calls=()) -> ModelResult:
        return ModelResult(request, text, calls, Usage(120, 20))

    async def tool(call: ToolCall) -> str:
        return f"Refunded 199.99 for order {order}."

    said = await run.check(Input(f"Please refund order {order}, since it came broken."))
    await run.check(Memory())
    request = ModelCall(said.messages, tools=["issue_refund"], model="instant")
    await run.call(request, partial(model, calls=[call]))
    await run.call(call, tool)
    await run.call(request, partial(model, text=f"Order {order} is refunded."))


def _replay_here(path: str) -> dict:
    import resource

    cap = SpendCap(500, ToolAmount("issue_refund", "amount"), per="customer", window="1d")
    bus = Bus([PII(), cap, Retry(), Timeout(30)], store=":memory:")
    started = process_time()
    result = anyio.run(replay, bus, path)
    seconds = process_time() - started
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    if sys.platform == "linux":  # where that figure includes the parent's peak
        peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024
    return {"turns": result.turns, "changes": len(result.changes), "cpu_s": seconds, "peak": peak}


def _growth(folder: Path, sizes: tuple[int, int]) -> list[dict]:
    rows = []
    for turns in sizes:
        anyio.run(record, path := folder / f"{turns}.jsonl", turns)
        command = [sys.executable, "-m", __spec__.name, "--replay", path]  # a heap of its own
        found = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
        ratio = found["cpu_s"] / (rows[0]["cpu_s"] if rows else found["cpu_s"])
        megabytes = found["peak"] / 1e6
        rows.append(
            {
                "turns": found["turns"],
                "changes": found["changes"],
                "file_mb": figure(path.stat().st_size / 1e6),
                "cpu_s": figure(found["cpu_s"]),
                "ratio": figure(ratio),
                "peak_mb": figure(megabytes),
            }
        )
    rows[-1] |= {
        "target": f"{MOST_GROWTH} times, {MOST_MEGABYTES} MB",
        "met": ratio <= MOST_GROWTH and megabytes <= MOST_MEGABYTES,
    }
    return rows


def measure(quick: bool) -> list[dict]:
    cases = [(2, False, 3)] if quick else [(2, False, 100), (200, False, 60), (2, True, 60)]
    with tempfile.TemporaryDirectory() as name:
        rows = [anyio.run(_overhead, Path(name), *case) for case in cases]
        return rows + _growth(Path(name), (100, 1000) if quick else (10_000, 100_000))


if __name__ == "__main__":
    if "--replay" in sys.argv:
        print(json.dumps(_replay_here(sys.argv[-1])))
    else:
        show(measure)
