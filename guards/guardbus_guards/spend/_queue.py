"""The queue in which one event loop's calls wait for a store that cannot answer immediately.

- All calls that wait for the same key are written in one update, settlements first.
- A few keys are updated at a time. Keys with a waiting settlement go first.
- There is no background task. The first call in line makes the update for the others.
- Only an update has a time limit. A waiting call fails only if the store has stopped answering.
"""

from __future__ import annotations

from collections import OrderedDict
from collections.abc import Callable, Coroutine, Sequence
from dataclasses import dataclass, field
from itertools import chain, islice
from time import monotonic
from types import TracebackType
from typing import Any, Protocol, TypeAlias

import anyio
from anyio.lowlevel import RunVar

from guardbus import Store
from guardbus.stores import describe_store

MOST_WAITING = 10_000
_KEYS_AT_ONCE = 16
_PER_UPDATE = 1000  # of each kind
_TICKS = 10
_NO_ANSWER = "the store gave no answer in time"

_queues: RunVar[dict[int, _Queue]] = RunVar("spend queues")


Work: TypeAlias = Callable[[], Coroutine[Any, Any, None]]


class Writer(Protocol):
    """Updates one key for a batch of entries."""

    async def prepare(self, entries: Sequence[Any], /) -> None:
        """Do any work that must precede the update. It limits its own time and never fails."""

    async def commit(self, entries: Sequence[Any], /, *, again: bool) -> Work | None:
        """Write the entries. `again` means that an earlier try may have been written.

        May return follow-up work, which the other calls do not wait for and which may fail.
        """


class QueueFull(Exception):
    """Too many calls are waiting. Nothing was written."""


async def take_turn(
    store: Store, key: str, entry: object, writer: Writer, *, settles: bool, patience: float
) -> None:
    """Return once `entry` is committed, by `writer` or by another call's writer.

    An update may take `patience` seconds. Raises what the update raised, or `QueueFull`.
    """
    if (queues := _queues.get(None)) is None:
        _queues.set(queues := {})
    if (queue := queues.get(id(store))) is None:  # A store need not be hashable.
        queue = queues[id(store)] = _Queue()
    if not settles and queue.length >= MOST_WAITING:
        raise QueueFull(
            f"{MOST_WAITING:,} calls are already waiting for its store, {describe_store(store)}, "
            "so this call was not made. Run fewer calls at once, or add processes."
        )
    try:
        await queue.serve(key, _Ticket(entry, settles, patience), writer)
    finally:
        if not queue.length:
            del queues[id(store)]


@dataclass(eq=False, slots=True)
class _Ticket:
    entry: object
    settles: bool
    patience: float
    called: anyio.Event = field(default_factory=anyio.Event)
    leads: bool = False
    error: tuple[Exception, TracebackType | None] | None = None


class _Queue:
    def __init__(self) -> None:
        self.length = 0
        # By key and in order of arrival, with the tickets of each key as an ordered set.
        self._settling: OrderedDict[str, dict[_Ticket, None]] = OrderedDict()
        self._reserving: OrderedDict[str, dict[_Ticket, None]] = OrderedDict()
        self._updating: set[str] = set()
        self._last_answer = monotonic()

    async def serve(self, key: str, ticket: _Ticket, writer: Writer) -> None:
        lines = self._settling if ticket.settles else self._reserving
        lines.setdefault(key, {})[ticket] = None
        self.length += 1
        try:
            self._call_next()
            await ticket.called.wait()  # It always yields, so calls that come together share.
            if ticket.leads:
                await self._update(key, writer)
        finally:
            self.length -= 1
            if ticket in lines.get(key, ()):  # cancelled
                del lines[key][ticket]
                if not lines[key]:
                    del lines[key]
            if ticket.leads:
                self._updating.remove(key)
                self._call_next()
        if ticket.error is not None:
            raise ticket.error[0].with_traceback(ticket.error[1])

    def _call_next(self) -> None:
        for key, line in chain(self._settling.items(), self._reserving.items()):
            if len(self._updating) == _KEYS_AT_ONCE:
                return
            if key not in self._updating:
                self._updating.add(key)
                leader = next(iter(line))
                leader.leads = True
                leader.called.set()

    async def _update(self, key: str, writer: Writer) -> None:
        follow_up: Work | None = None

        async def commit(again: bool = False) -> None:
            nonlocal follow_up
            follow_up = await writer.commit(entries, again=again)

        batch = self._take(key, _PER_UPDATE)
        entries, patience = [t.entry for t in batch], max(t.patience for t in batch)
        error: Exception | None = ConnectionAbortedError("the update was cancelled")
        try:
            await writer.prepare(entries)
            error = await (self._alone if self.length == 1 else run_limited)(commit, patience)
            if error is None:
                self._last_answer = monotonic()
            elif monotonic() - self._last_answer >= patience and isinstance(error, OSError):
                # The store is down, so fail all waiting calls instead of timing each one out.
                for other in {*self._settling, *self._reserving} - self._updating | {key}:
                    batch += self._take(other, None)
        finally:
            outcome = None if error is None else (error, error.__traceback__)
            for ticket in batch:
                ticket.error = outcome
                ticket.called.set()
        if follow_up is not None:
            await run_limited(follow_up, patience)

    async def _alone(
        self, commit: Callable[..., Coroutine[Any, Any, None]], seconds: float
    ) -> Exception | None:
        """Like `run_limited`, but without starting a task unless the event loop is busy."""
        with anyio.move_on_after(seconds) as scope:
            try:
                await commit()
                return None
            except Exception as error:
                return error
        if self.length == 1 and anyio.current_time() < scope.deadline + seconds / _TICKS:
            return TimeoutError(_NO_ANSWER)
        return await run_limited(lambda: commit(again=True), seconds)

    def _take(self, key: str, most: int | None) -> list[_Ticket]:
        taken: list[_Ticket] = []
        for lines in (self._settling, self._reserving):
            tickets = iter(lines.pop(key, ()))
            taken += islice(tickets, most)
            if rest := dict.fromkeys(tickets):
                lines[key] = rest
        return taken


async def run_limited(work: Work, seconds: float) -> Exception | None:
    """Run `work`. Return the exception that it raised, a `TimeoutError`, or None on success.

    Time is counted in ticks. A stall of the event loop, as when a thousand tools start at once,
    counts as one tick however long it lasts, so the store is not blamed for it.
    """

    async def expire() -> None:
        for _ in range(_TICKS):
            await anyio.sleep(seconds / _TICKS)
        tasks.cancel_scope.cancel()

    error: Exception | None = TimeoutError(_NO_ANSWER)
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(expire)
        try:
            await work()
            error = None
        except Exception as raised:
            error = raised
        tasks.cancel_scope.cancel()
    return error
