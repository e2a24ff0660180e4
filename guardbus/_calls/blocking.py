"""Lets blocking code use the async bus.

Guards run on one background event loop, so that their connections stay usable between calls.
Blocking work runs in other threads, so that a time limit can end the wait for that work.
"""

from __future__ import annotations

import math
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextvars import ContextVar, copy_context
from functools import partial
from typing import TYPE_CHECKING, Any, ParamSpec, TypeVar

import anyio

from guardbus._types.errors import ConfigError

if TYPE_CHECKING:
    from concurrent.futures import Future
    from queue import SimpleQueue

    from anyio.from_thread import BlockingPortal

P = ParamSpec("P")
T = TypeVar("T")

#: Work for the thread that waits in `run_blocking`. None ends its wait.
_errands: ContextVar[SimpleQueue[Callable[[], None] | None]] = ContextVar("errands")
_loops: dict[int, _Loop] = {}  # by process, since a forked child has none of its parent's threads
_starting = threading.Lock()


class _Loop:
    def __init__(self) -> None:
        from concurrent.futures import Future

        opened: Future[BlockingPortal] = Future()
        # Not anyio's `start_blocking_portal`, which prints a traceback if it is open at exit.
        self.thread = threading.Thread(
            target=anyio.run, args=(self._serve, opened), name="guardbus-guards", daemon=True
        )
        self.thread.start()
        self.portal = opened.result()

    async def _serve(self, opened: Future[BlockingPortal]) -> None:
        from anyio.from_thread import BlockingPortal

        async with BlockingPortal() as portal:
            opened.set_result(portal)
            await portal.sleep_until_stopped()


def run_blocking(work: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine from blocking code, and wait for its result.

    The coroutine runs on a background event loop that the whole process shares, so a guard's
    connections stay usable between calls. It sees the context variables of the calling thread. If
    the coroutine raises, this function raises the same error.

    :param work: The coroutine.
    :return: The coroutine's result.
    :raises ConfigError: If this is called on the background event loop, which would deadlock.
    """
    from concurrent.futures import Future
    from queue import SimpleQueue

    with _starting:
        loop = _loops.get(os.getpid())
        if loop is None or not loop.thread.is_alive():
            loop = _loops[os.getpid()] = _Loop()
    if threading.current_thread() is loop.thread:
        work.close()
        raise ConfigError(
            "A guard made a blocking call to a guarded agent or tool. Await its async form, such "
            "as ainvoke()."
        )
    outcome: Future[T] = Future()
    errands: SimpleQueue[Callable[[], None] | None] = SimpleQueue()

    async def task() -> None:
        _errands.set(errands)
        try:
            outcome.set_result(await work)
        except BaseException as error:  # a tool's SystemExit must end the caller, not the loop
            outcome.set_exception(error)
        errands.put(None)

    running = loop.portal.start_task_soon(task)
    try:
        while errand := errands.get():
            errand()
    except BaseException:  # Ctrl-C
        running.cancel()
        raise
    return outcome.result()


def in_thread(function: Callable[P, T]) -> Callable[P, Awaitable[T]]:
    """Wrap a blocking function as an async function that runs it in a worker thread.

    Cancelling a call ends the wait, but the function keeps running in its thread.

    :param function: The blocking function.
    :return: An async function with the same parameters and result.
    """

    async def call(*positional: P.args, **named: P.kwargs) -> T:
        # Each worker serves a caller that already waits, so a limit would deadlock nested agents.
        return await anyio.to_thread.run_sync(
            partial(function, *positional, **named),
            abandon_on_cancel=True,
            limiter=anyio.CapacityLimiter(math.inf),
        )

    return call


async def in_calling_thread(function: Callable[[], T]) -> T:
    """Run `function` in the thread that called `run_blocking`, which may own its connections."""
    from concurrent.futures import Future

    outcome: Future[T] = Future()
    context = copy_context()

    def errand() -> None:
        try:
            outcome.set_result(context.run(function))
        except BaseException as error:
            outcome.set_exception(error)

    _errands.get().put(errand)
    return await in_thread(outcome.result)()
