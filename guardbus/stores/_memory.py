"""The store behind ":memory:"."""

import heapq
import math
import threading
import time
from collections.abc import Callable
from typing import Any

from . import _fork
from ._encoding import apply

_ABSENT = (None, -math.inf)
_WRITES_PER_SWEEP = 256  # or one for each key, if there are more


class MemoryStore:
    """Lives as long as the process. Values are kept as JSON text, as in the durable stores."""

    def __init__(self, clock: Callable[[], float] | None = None) -> None:
        self._clock = clock or (lambda: time.time())  # looked up each time, as tests replace it
        self._entries: dict[str, tuple[str, float]] = {}
        self._until_sweep = _WRITES_PER_SWEEP
        self._lock = threading.Lock()
        _fork.watch(self)

    def __repr__(self) -> str:
        return "MemoryStore()"

    async def update(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        return self.update_nowait(key, change, ttl=ttl)

    def update_nowait(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        with self._lock:
            now = self._clock()
            text, expires = self._entries.get(key, _ABSENT)
            if expires <= now:
                text, expires = None, math.inf
            value, text = apply(change, text)
            if text is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = text, expires if ttl is None else now + ttl
                self._until_sweep -= 1
                if not self._until_sweep:
                    self._sweep(now)
            return value

    async def keys(self, prefix: str) -> list[str]:
        return sorted(self._live(prefix))

    async def keys_after(self, prefix: str, after: str, limit: int) -> list[str]:
        return heapq.nsmallest(limit, (key for key in self._live(prefix) if key > after))

    def close(self) -> None:
        """There is nothing to release."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _live(self, prefix: str) -> list[str]:
        with self._lock:
            now = self._clock()
            return [
                k for k, (_, end) in self._entries.items() if end > now and k.startswith(prefix)
            ]

    def _sweep(self, now: float) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if entry[1] > now}
        self._until_sweep = max(_WRITES_PER_SWEEP, len(self._entries))
