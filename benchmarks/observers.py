"""What each built-in observer costs: for one record of five hops, and in a whole run.

The cost in a run is that run's CPU time less the time of the same run with no observer. It
includes the making of the records, which a bus without observers skips.
"""

import os
import tempfile
from collections.abc import Callable
from contextlib import AsyncExitStack
from functools import partial
from operator import sub
from pathlib import Path

import anyio
import structlog

from guardbus import Bus, Guard, Observer, Record
from guardbus.observers import AuditFile, OpenTelemetry, Structlog

from ._idle import idle
from ._refund import Desk, built_in_guards, tagging
from ._table import show, skipped
from ._timing import Side, compare, cost, race, repeated
from .agent import BUILT_IN, EMPTY, IDLE, empty_middlewares
from .dispatch import CALL

AUDIT = "AuditFile"
TRACED = "OpenTelemetry()"
SAMPLED = "OpenTelemetry(sample_allows=0.1)"
COUNTED = "OpenTelemetry(sample_allows=0)"

# What an observer adds, against what, and the most that the ratio may be.
COMPARISONS = [
    ("an empty function", EMPTY, None),
    (AUDIT, EMPTY, 0.55),
    (TRACED, EMPTY, None),
    (SAMPLED, TRACED, None),
    (COUNTED, TRACED, 0.4),
]


def _structlog(sink, level: str) -> Structlog:
    logger = structlog.wrap_logger(
        structlog.WriteLogger(sink),
        processors=[structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    return Structlog(logger.bind())


def _opentelemetry_with_sdk(**options) -> OpenTelemetry:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    meters = MeterProvider([InMemoryMetricReader()])
    return OpenTelemetry(tracer_provider=TracerProvider(), meter_provider=meters, **options)


def _side(observer: Observer, record: Record) -> Side:
    async def side(times: int) -> None:
        for _ in range(times):
            observer(record)

    return side


async def _each_record(rounds: int) -> list[dict]:
    records: list[Record] = []
    async with Bus(idle(5), observers=[records.append]).run(session="s-1") as run:
        await run.check(CALL)
    with tempfile.TemporaryDirectory() as folder, Path(os.devnull).open("w") as sink:
        observers = {
            "Structlog, as JSON": _structlog(sink, "debug"),
            "Structlog, filtered out by level": _structlog(sink, "info"),
            "AuditFile": AuditFile(Path(folder, "audit.jsonl")),
        }
        if not skipped("opentelemetry.sdk"):
            observers["OpenTelemetry, no SDK set up"] = OpenTelemetry()
            observers["OpenTelemetry, SDK with no exporter"] = _opentelemetry_with_sdk()
        sides = {name: _side(observer, records[0]) for name, observer in observers.items()}
        costs = await race(sides, rounds)
    return [{"observer": name} | cost(samples) for name, samples in costs.items()]


async def _each_run(chain: str, guards: Callable[[], list[Guard]], rounds: int) -> list[dict]:
    async with AsyncExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        observers = {
            "none": [],
            "an empty function": [lambda record: None],
            AUDIT: [AuditFile(Path(folder, "audit.jsonl"))],
        }
        if not skipped("opentelemetry.sdk"):
            for name, share in ((TRACED, 1), (SAMPLED, 0.1), (COUNTED, 0)):
                observers[name] = [_opentelemetry_with_sdk(sample_allows=share)]
        sides = {EMPTY: repeated(Desk(empty_middlewares(), stored=False).run)}
        for number, (name, attached) in enumerate(observers.items()):
            bus = Bus(guards(), store=Path(folder, f"{number}.db"), observers=attached)
            await stack.enter_async_context(bus)
            sides[name] = repeated(Desk(tagging(bus), stored=False).run)
        costs = await race(sides, rounds)
    added = {name: list(map(sub, costs[name], costs["none"])) for name in observers}
    added[EMPTY] = costs[EMPTY]
    return [
        {"added_by": name, "chain": chain} | compare(added[name], other, added[other], target)
        for name, other, target in COMPARISONS
        if name in added
    ]


def measure(quick: bool) -> list[dict]:
    rounds = 3 if quick else 150
    return [
        *anyio.run(_each_record, 2 if quick else 30),
        *anyio.run(_each_run, BUILT_IN, built_in_guards, rounds),
        *anyio.run(_each_run, IDLE, partial(idle, 5), rounds),
        *skipped("opentelemetry.sdk"),
    ]


if __name__ == "__main__":
    show(measure)
