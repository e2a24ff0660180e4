"""Times several sides of one comparison in turns, so that a busy machine slows them all alike."""

import gc
import random
import statistics
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from time import process_time
from typing import TypeVar

Name = TypeVar("Name", bound=Hashable)

#: Does the work that is being timed, the given number of times.
Side = Callable[[int], Awaitable[None]]

TURN_SECONDS = 0.01


def repeated(work: Callable[[], Awaitable[object]]) -> Side:
    async def side(times: int) -> None:
        for _ in range(times):
            await work()

    return side


async def race(sides: Mapping[Name, Side], rounds: int) -> dict[Name, list[float]]:
    """Each side's CPU microseconds per repeat, once for every round. The order is shuffled."""
    repeats = {name: await _repeats_per_turn(side) for name, side in sides.items()}
    samples: dict[Name, list[float]] = {name: [] for name in sides}
    order, shuffle = list(sides), random.Random(0).shuffle
    gc.collect()
    for _ in range(rounds):
        shuffle(order)
        for name in order:
            seconds = await _cpu_seconds(sides[name], repeats[name])
            samples[name].append(seconds * 1e6 / repeats[name])
    return samples


async def _repeats_per_turn(side: Side) -> int:
    await side(1)  # imports and caches
    times = 1
    while (seconds := await _cpu_seconds(side, times)) < TURN_SECONDS / 2:
        times *= 4
    return max(1, round(times * TURN_SECONDS / seconds))


async def _cpu_seconds(side: Side, times: int) -> float:
    started = process_time()
    await side(times)
    return process_time() - started


def percentile(samples: Sequence[float], percent: float) -> float:
    ordered = sorted(samples)
    return ordered[min(len(ordered) - 1, int(len(ordered) * percent / 100))]


def figure(value: float) -> float:
    """Three significant digits are as many as these clocks can support."""
    rounded = float(f"{value:.3g}")
    return int(rounded) if abs(rounded) >= 100 else rounded


def quartiles(samples: Sequence[float]) -> list[float]:
    return [figure(percentile(samples, 25)), figure(percentile(samples, 75))]


def cost(samples: Sequence[float]) -> dict:
    return {"cpu_us": figure(statistics.median(samples)), "cpu_us_quartiles": quartiles(samples)}


def percentiles(microseconds: Sequence[float]) -> dict:
    return {f"p{percent}_us": figure(percentile(microseconds, percent)) for percent in (50, 95, 99)}


def compare(
    ours: Sequence[float], against: str, theirs: Sequence[float], target: float | None = None
) -> dict:
    """The ratio is the median of each round's own ratio. `target` is the most that it may be."""
    ratios = [mine / other for mine, other in zip(ours, theirs, strict=True)]
    ratio = statistics.median(ratios)
    row = {
        "cpu_us": figure(statistics.median(ours)),
        "against": against,
        "its_cpu_us": figure(statistics.median(theirs)),
        "ratio": figure(ratio),
        "ratio_quartiles": quartiles(ratios),
    }
    return row if target is None else row | {"target": figure(target), "met": ratio <= target}
