"""Runs a guarded call in its own task, for a framework that streams or calls back later.

Around hooks open cancel scopes, and a cancel scope cannot stay open across a `yield` or between two
callbacks. A task group has the same limit, so the adapter's `spawn` starts the task.
"""

from __future__ import annotations

from collections import deque
from collections.abc import AsyncGenerator, Awaitable, Callable
from typing import Generic, TypeVar

import anyio

from guardbus._types.errors import ConfigError
from guardbus.adapter._host import Host

T = TypeVar("T")


class Background(Generic[T]):
    """Runs `work` in a new task, and calls `on_done` however the work ends."""

    _value: T

    def __init__(
        self, host: Host | None, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]
    ) -> None:
        if host is None or host.spawn is None:
            raise ConfigError(
                "Turn.stream() and Turn.begin_tool() need to start a task. Declare "
                "Host(..., spawn=asyncio.create_task)."
            )
        self._scope = anyio.CancelScope()
        self._ended = anyio.Event()
        self._started = False
        self._error: BaseException | None = None
        self.done = False
        self._task = host.spawn(self._run(work, on_done))  # asyncio holds tasks only weakly

    async def _run(self, work: Callable[[], Awaitable[T]], on_done: Callable[[], None]) -> None:
        self._started = True
        with self._scope:
            try:
                if self._scope.cancel_called:
                    raise ConfigError("This call was cancelled before it began.")
                self._value = await work()
            except BaseException as error:  # `result` raises it to the waiting task
                self._error = error
            finally:
                self.done = True
                self._ended.set()
                on_done()

    def result(self) -> T:
        """Return the work's value, or raise its error. Call this only when `done` is true."""
        if self._error is not None:
            raise self._error
        return self._value

    async def wait(self) -> T:
        """Wait for the work, and return its result. Cancelling the wait cancels the work."""
        try:
            if not self.done:
                await self._ended.wait()
        finally:
            await self.cancel()
        return self.result()

    async def cancel(self) -> None:
        """Cancel the work if it is still running, and wait while it settles its reservations."""
        if not self.done:
            self._scope.cancel()
            if self._started:
                with anyio.CancelScope(shield=True):
                    await self._ended.wait()


async def relayed(
    host: Host | None,
    produce: Callable[[Callable[[T], None]], Awaitable[object]],
    join: Callable[[T, T], bool] | None = None,
) -> AsyncGenerator[T]:
    """Yield each item that `produce` sends, then raise its error, if any. See `Turn.stream`."""
    items: deque[T] = deque()  # unbounded, so that a slow reader does not use up a time limit
    arrival: anyio.Event | None = None

    def wake() -> None:
        if arrival is not None:
            arrival.set()

    def send(item: T) -> None:
        if not items:
            items.append(item)
            wake()
        elif not (join and join(items[-1], item)):
            items.append(item)

    producer = Background(host, lambda: produce(send), wake)
    new_event = type(anyio.Event())  # finding the event loop again for each chunk is slow
    try:
        while items or not producer.done:
            if items:
                yield items.popleft()
            else:
                arrival = new_event()
                await arrival.wait()
    finally:
        await producer.cancel()
    producer.result()
