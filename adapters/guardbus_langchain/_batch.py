"""Holds an interrupt back until the other calls of its reply are through.

Each call is a task of its own, and an interrupt cannot be taken back. A sibling may yet stop the
run, and a deny beats an ask.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

# A call may never get here: other middleware can answer it, and `max_concurrency` can queue it.
_ARRIVAL_SECONDS = 0.25


class BatchProgress:
    """The tool calls of one run, by id."""

    def __init__(self) -> None:
        self._arrived: set[str | None] = set()
        self._running = 0
        self._changed = asyncio.Event()

    def next_reply(self) -> None:
        self._arrived.clear()

    @contextmanager
    def running(self, call_id: str | None) -> Iterator[None]:
        self._arrived.add(call_id)
        self._running += 1
        try:
            yield
        finally:
            self._running -= 1
            self._changed.set()

    async def wait_for(self, call_ids: Iterable[str | None]) -> None:
        """Return when each of these calls has ended or asks too, or has failed to arrive."""
        expected = {*call_ids}
        with suppress(TimeoutError):
            async with asyncio.timeout(_ARRIVAL_SECONDS):
                while not expected <= self._arrived:
                    await self._change()
        while self._running:
            await self._change()

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()
