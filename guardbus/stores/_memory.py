"""The store behind ":memory:"."""

import math
import threading
import time
from collections.abc import Callable
from typing import Any

from . import _fork
from ._encoding import apply

_ABSENT = (None, -math.inf)
_MIN_SWEEP_SIZE = 256


class MemoryStore:
    """Lives as long as the process. Values are kept as JSON text, as in the durable stores."""

    def __init__(self) -> None:
        self._entries: dict[str, tuple[str, float]] = {}
        self._sweep_at_size = _MIN_SWEEP_SIZE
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
            now = time.time()
            text, expires = self._entries.get(key, _ABSENT)
            if expires <= now:
                text, expires = None, math.inf
            value, text = apply(change, text)
            if text is None:
                self._entries.pop(key, None)
            else:
                self._entries[key] = text, expires if ttl is None else now + ttl
                if len(self._entries) >= self._sweep_at_size:
                    self._sweep(now)
            return value

    async def keys(self, prefix: str) -> list[str]:
        with self._lock:
            now = time.time()
            entries = self._entries.items()
            return sorted(k for k, (_, end) in entries if end > now and k.startswith(prefix))

    def close(self) -> None:
        """There is nothing to release."""

    def before_fork(self) -> None:
        self._lock.acquire()

    def after_fork(self, in_child: bool) -> None:
        self._lock.release()

    def _sweep(self, now: float) -> None:
        self._entries = {key: entry for key, entry in self._entries.items() if entry[1] > now}
        self._sweep_at_size = max(_MIN_SWEEP_SIZE, 2 * len(self._entries))
