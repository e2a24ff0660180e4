"""Lets `invoke` and `stream` use the async bus.

Guards run on one background event loop, so that their connections outlive a call. The model and
the tools run in worker threads, where a time limit can give up on them.
"""

from __future__ import annotations

import asyncio
import os
import sys
import threading
from collections.abc import Awaitable, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from contextvars import copy_context
from typing import Any, TypeVar

from guardbus import ConfigError

A = TypeVar("A")
T = TypeVar("T")


class _Background:
    def __init__(self) -> None:
        self.loop = asyncio.new_event_loop()
        # Each worker serves a caller that already waits; a limit would deadlock nested agents.
        self.workers = ThreadPoolExecutor(sys.maxsize, "guardbus-call")
        self.thread = threading.Thread(target=self._serve, name="guardbus-guards", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while True:
            with suppress(SystemExit, KeyboardInterrupt):  # a tool's: its caller gets it
                self.loop.run_forever()


_by_process: dict[int, _Background] = {}  # a forked child has none of its parent's threads
_starting = threading.Lock()


def _background() -> _Background:
    process = os.getpid()
    if process not in _by_process:
        with _starting:
            if process not in _by_process:
                _by_process[process] = _Background()
    return _by_process[process]


def on_background_thread() -> bool:
    return threading.current_thread() is _background().thread


def wait(work: Coroutine[Any, Any, T]) -> T:
    """Do `work` on the background loop, with this thread's context variables."""
    if on_background_thread():
        work.close()
        raise ConfigError("A guard called invoke() on a guarded agent. Use `await ainvoke()`.")
    future = asyncio.run_coroutine_threadsafe(work, _background().loop)
    try:
        return future.result()
    finally:
        future.cancel()  # after Ctrl-C


def threaded(function: Callable[[A], T]) -> Callable[[A], Awaitable[T]]:
    """`function` for the background loop, which it must not block."""

    async def call(argument: A) -> T:
        running = _background().workers.submit(copy_context().run, function, argument)
        return await asyncio.wrap_future(running)

    return call
