"""Where the wall time of the refund run goes, hop by hop, and that the hops add up to the whole.

The whole is timed on a second agent, which has no probes. The two take turns, so the difference
between the sum of the hops and the whole is the cost of the probes, plus noise. The remote guard
talks to the Aiceberg stand-in, which runs in another process and answers at once.
"""

import asyncio
import statistics
import subprocess
import sys
import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack, closing, contextmanager
from functools import partial
from pathlib import Path
from time import perf_counter_ns

from guardbus import Bus, Guard
from guardbus.observers import AuditFile
from guardbus.stores import open_store
from guardbus_guards import Aiceberg
from guardbus_maf import middleware

from . import _probes
from ._probes import ProbedStore, Stopwatch, probe_guard, probed_adapter, probed_loop
from ._refund import Desk, built_in_guards
from ._table import show
from ._timing import figure, percentiles

LOCAL = "local"
REMOTE = "with Aiceberg"
SUM = "sum of the hops"
WHOLE = "whole run, without probes"

NOTE = "Write to ada@example.com when it is done."  # so that there is a rewrite to apply
RUNS_PER_TURN = 5
TOLERANCE = 0.15

_BEFORE_GUARDS = (_probes.FRAMEWORK, _probes.TO_EVENT, _probes.DISPATCH)
_AFTER_GUARDS = (_probes.STORE, _probes.NETWORK, _probes.OBSERVERS, _probes.TO_CONTEXT)


@contextmanager
def standin() -> Iterator[Callable[..., Aiceberg]]:
    """Gives guards for a stand-in whose CPU and memory are not ours."""
    command = [sys.executable, "-m", "guardbus", "aiceberg", "standin", "--delay", "0"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            _, url, key = (process.stdout.readline().strip().partition("=")[2] for _ in range(3))
            yield partial(Aiceberg, url=url, api_key=key, profile_id="p")
        finally:
            process.terminate()


async def _sample(
    watch: Stopwatch, guards: Callable[[], list[Guard]], turns: int
) -> tuple[list[Counter], list[int]]:
    """The hops of each probed run, and the time of each plain run, in nanoseconds."""
    laps, wholes = [], []
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        store = stack.enter_context(closing(open_store(Path(folder, "guardbus.db"))))
        audit = AuditFile(Path(folder, "audit.jsonl"))
        plain_bus = Bus(guards(), store=store, observers=[audit])
        probed_bus = Bus(
            [probe_guard(watch, type(guard).__name__, guard) for guard in guards()],
            store=ProbedStore(watch, store),
            observers=[watch.timed(_probes.OBSERVERS, audit)],
        )
        plain = Desk([middleware(await stack.enter_async_context(plain_bus))])
        probed = Desk([middleware(await stack.enter_async_context(probed_bus))])
        for _ in range(turns + 1):
            for _ in range(RUNS_PER_TURN):
                started = perf_counter_ns()
                await plain.run(note=NOTE)
                wholes.append(perf_counter_ns() - started)
            with probed_adapter(watch):
                for _ in range(RUNS_PER_TURN):
                    watch.lap()
                    await probed.run(note=NOTE)
                    laps.append(watch.lap())
    return laps[RUNS_PER_TURN:], wholes[RUNS_PER_TURN:]  # the first turn warms up


def _in_order(laps: list[Counter]) -> list[str]:
    seen = dict.fromkeys(hop for lap in laps for hop in lap)
    hooks = [hop for hop in seen if hop not in (*_BEFORE_GUARDS, *_AFTER_GUARDS)]
    hooks.sort(key=lambda hook: hook.partition(".")[0])
    return [hop for hop in (*_BEFORE_GUARDS, *hooks, *_AFTER_GUARDS) if hop in seen]


def _row(chain: str, hop: str, nanoseconds: list[int]) -> dict:
    times = [each / 1000 for each in nanoseconds]
    return {
        "chain": chain,
        "hop": hop,
        **percentiles(times),
        "mean_us": figure(statistics.mean(times)),
    }


def _measure_chain(chain: str, guards: Callable[[], list[Guard]], turns: int) -> list[dict]:
    watch = Stopwatch()
    with asyncio.Runner(loop_factory=lambda: probed_loop(watch)) as runner:
        laps, wholes = runner.run(_sample(watch, guards, turns))
    sums = [lap.total() for lap in laps]
    ratio = statistics.median(sums) / statistics.median(wholes)
    return [
        *(_row(chain, hop, [lap[hop] for lap in laps]) for hop in _in_order(laps)),
        _row(chain, SUM, sums),
        _row(chain, WHOLE, wholes),
        {
            "chain": chain,
            "runs": len(laps),
            "sum_over_whole": figure(ratio),
            "target": f"1 ± {TOLERANCE}",
            "met": abs(ratio - 1) <= TOLERANCE,
        },
    ]


def measure(quick: bool) -> list[dict]:
    rows = _measure_chain(LOCAL, built_in_guards, 4 if quick else 400)
    with standin() as aiceberg:

        def guards() -> list[Guard]:
            pii, *others = built_in_guards()
            return [pii, aiceberg(), *others]

        return rows + _measure_chain(REMOTE, guards, 1 if quick else 100)


if __name__ == "__main__":
    show(measure)
