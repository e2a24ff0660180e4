"""Lets turns and calls that overlapped when they were recorded overlap in the same way again.

Each is a task, and one task runs at a time: the one whose next recorded moment is the earliest.
So two refunds that raced for the last of a cap finish in the order in which they really did.
"""

from __future__ import annotations

import heapq
from collections.abc import Awaitable, Callable, Iterator, Sequence
from functools import partial
from itertools import count
from typing import TypeAlias

import anyio
from anyio.abc import TaskGroup

from ._format import Moment

Job: TypeAlias = tuple[Moment, Callable[[], Awaitable[None]]]

_PATIENCE = 0.02  # seconds


class Timeline:
    def __init__(self) -> None:
        #: The bus's clock, and real time, as they were.
        self.now = self.real_time = 0.0
        #: Whether the running task is in an around hook, which may wait for another call to end.
        self.may_be_blocked = False
        self._due: list[tuple[int, int, Moment, Callable[[], object]]] = []
        self._numbers = count()
        self._waiting: set[anyio.Event] = set()
        self._tasks_alive = 0
        self._closed = False

    async def run(self, jobs: Iterator[Job]) -> None:
        """Run `jobs`, which come in the order of their moments."""

        def admit_next(started: Callable[[], Awaitable[None]] | None = None) -> None:
            if job := next(jobs, None):
                self._schedule(job[0], partial(admit_next, job[1]))
            if started:
                self._spawn(started)

        async with anyio.create_task_group() as tasks:
            self._tasks: TaskGroup = tasks
            try:
                admit_next()
                while self._due or self._tasks_alive:
                    self._idle = anyio.Event()
                    if self._due:
                        *_, moment, go = heapq.heappop(self._due)
                        self._move_to(moment)
                        go()
                    await self._wait_for_task()
            finally:  # tasks wait behind a shield
                self._closed = True
                for event in self._waiting:
                    event.set()

    async def until(self, moment: Moment | None) -> None:
        """Return when everything that came before `moment` has happened."""
        if moment is None:
            return
        if self._due and self._due[0][0] < moment[0]:
            event = anyio.Event()
            self._schedule(moment, event.set)
            await self._suspend(event)
        else:
            self._move_to(moment)

    async def together(self, jobs: Sequence[Job]) -> None:
        """Run each of `jobs` from its own moment, and return when all have ended."""
        if len(jobs) == 1:
            await self.until(jobs[0][0])
            return await jobs[0][1]()
        event, left = anyio.Event(), len(jobs)

        async def one(work: Callable[[], Awaitable[None]]) -> None:
            nonlocal left
            await work()
            left -= 1
            if not left:
                self._schedule((0, self.now), event.set)

        for moment, work in jobs:
            self._schedule(moment, partial(self._spawn, partial(one, work)))
        if jobs:
            await self._suspend(event)

    async def _wait_for_task(self) -> None:
        while self._waiting:
            with anyio.move_on_after(_PATIENCE):
                return await self._idle.wait()
            if self.may_be_blocked:
                return
        await self._idle.wait()

    async def _suspend(self, event: anyio.Event) -> None:
        if self._closed:
            return
        self._waiting.add(event)
        self._idle.set()
        try:
            await event.wait()
        finally:
            self._waiting.discard(event)

    def _spawn(self, work: Callable[[], Awaitable[None]]) -> None:
        async def task() -> None:
            await work()
            self._tasks_alive -= 1
            self._idle.set()

        self._tasks_alive += 1
        self._tasks.start_soon(task)

    def _schedule(self, moment: Moment, go: Callable[[], object]) -> None:
        heapq.heappush(self._due, (moment[0], next(self._numbers), moment, go))

    def _move_to(self, moment: Moment) -> None:
        self.real_time, self.now = max(self.real_time, moment[0] / 1e6), moment[1]
