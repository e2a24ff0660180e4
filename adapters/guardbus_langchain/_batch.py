"""Delays an interrupt until the other tool calls of the same reply have ended.

Each call is a task of its own, and an interrupt cannot be withdrawn. Another call may still stop
the run, and nobody should then be asked for approval.
"""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress

# A call may never get here: other middleware can answer it, and `max_concurrency` can queue it.
_ARRIVAL_SECONDS = 0.25


class BatchProgress:
    """Tracks which tool calls of the last reply have started, and how many are running."""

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
        """Wait until each call has ended, is waiting for approval too, or has failed to start."""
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
