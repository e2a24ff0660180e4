"""What each built-in observer costs for one record of five hops."""

import os
import tempfile
from pathlib import Path

import anyio
import structlog

from guardbus import Bus, Observer, Record
from guardbus.observers import AuditFile, OpenTelemetry, Structlog

from ._idle import idle
from ._table import show, skipped
from ._timing import Side, cost, race
from .dispatch import CALL


def _structlog(sink, level: str) -> Structlog:
    logger = structlog.wrap_logger(
        structlog.WriteLogger(sink),
        processors=[structlog.processors.JSONRenderer()],
        wrapper_class=structlog.make_filtering_bound_logger(level),
    )
    return Structlog(logger.bind())


def _opentelemetry_with_sdk() -> OpenTelemetry:
    from opentelemetry.sdk.metrics import MeterProvider
    from opentelemetry.sdk.metrics.export import InMemoryMetricReader
    from opentelemetry.sdk.trace import TracerProvider

    meters = MeterProvider([InMemoryMetricReader()])
    return OpenTelemetry(tracer_provider=TracerProvider(), meter_provider=meters)


def _side(observer: Observer, record: Record) -> Side:
    async def side(times: int) -> None:
        for _ in range(times):
            observer(record)

    return side


async def _measure(rounds: int) -> list[dict]:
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


def measure(quick: bool) -> list[dict]:
    return anyio.run(_measure, 2 if quick else 30) + skipped("opentelemetry.sdk")


if __name__ == "__main__":
    show(measure)
