"""The dispatch: one event walks the chain.

- Guards run in list order, and each sees what those before it left.
- The first deny ends the pass. An ask waits for the end, so that a deny beats it.
- A guard that raises, answers nonsense or overruns its time stops the run, unless it is
  `fail_open`. A shadow guard is recorded, and never obeyed. Cancellation always propagates.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from inspect import isawaitable
from time import perf_counter_ns
from types import CoroutineType
from typing import TYPE_CHECKING, Any, TypeVar

from ._answers import Raised, interpret
from ._chain import Link
from ._deadline import Watch, uninterrupted
from ._errors import ConfigError, GuardFailed
from ._records import Hop
from ._verdicts import Ask, Deny, Rewrite

if TYPE_CHECKING:
    from ._flow import Flow

E = TypeVar("E")

_new = tuple.__new__  # a third of the cost of Hop(...)


@dataclass(slots=True)
class Remarks:
    """What a pass over a tool call leaves beside the call itself."""

    asks: list[tuple[Link, Ask]] = field(default_factory=list)
    rewriter: Link | None = None


async def dispatch(flow: Flow, hook: str, event: E, remarks: Remarks | None = None) -> E:
    """The event as the guards left it. Raises `Denied` or `GuardFailed`."""
    hops: list[Hop] = []
    observed, runs = flow.observers, flow.runs
    watch = None
    plain = True  # no guard has had anything to say
    started = perf_counter_ns()
    try:
        for link in flow.links[hook]:
            if link.tools is not None and not link.covers(event):
                continue
            try:
                answer = link.call(event, runs[link.slot])
                if answer is not None and (type(answer) is CoroutineType or isawaitable(answer)):
                    watch = watch or Watch()
                    answer = await watch.wait(answer, started + link.limit)
                    started += watch.excused
            except Exception as error:
                answer = Raised(error)
            ended = perf_counter_ns()
            elapsed, started = ended - started, ended

            if answer is None and elapsed <= link.limit:
                if observed:
                    hops.append(_new(Hop, (link.name, "allow", elapsed, None, None, link.shadow)))
                continue

            plain = False
            verdict = interpret(flow, link, hook, event, answer, elapsed, hops)
            if isinstance(verdict, Deny):
                raise flow.denied(verdict, link.name, hook)
            if isinstance(verdict, Rewrite):
                event = verdict.event  # type: ignore[assignment]
                if remarks:
                    remarks.rewriter = link
            elif isinstance(verdict, Ask) and remarks:
                remarks.asks.append((link, verdict))
    except Exception:  # a cancelled pass decided nothing, and leaves no record
        flow.record(hook, event, hops)
        raise
    finally:
        if watch:
            watch.close()
    if observed:
        flow.record(hook, event, hops, plain)
    return event


async def consult(flow: Flow, link: Link, *arguments: object) -> tuple[Any, int]:
    """One hook's raw answer and its nanoseconds, for the hooks that are not checks."""
    started = perf_counter_ns()
    try:
        answer = link.call(*arguments, flow.runs[link.slot])
        if isawaitable(answer):
            watch = Watch()
            try:
                answer = await watch.wait(answer, started + link.limit)
            finally:
                started += watch.excused
                watch.close()
    except Exception as error:
        answer = Raised(error)
    return answer, perf_counter_ns() - started


async def notify(flow: Flow, hook: str, deliveries: Sequence[tuple[Link, object]]) -> None:
    """Deliver `settle` or `on_end` to every guard, whatever fails or is cancelled on the way."""

    async def deliver() -> None:
        hops: list[Hop] = []
        failures: list[Exception] = []
        for link, subject in deliveries:
            try:
                interpret(flow, link, hook, subject, *await consult(flow, link, subject), hops)
            except (GuardFailed, ConfigError) as failure:
                failures.append(failure)
        flow.record(hook, deliveries[0][1], hops)
        if failures:
            raise failures[0]

    if deliveries:
        await uninterrupted(deliver, suspends=any(link.awaits for link, _ in deliveries))
