"""Time limits for async hooks, at almost no cost to a hook that never suspends.

A cancel scope must be open before a hook takes its first step, or the hook's own scopes would nest
wrongly. Setting a deadline is slow, so all the hooks of one dispatch share a scope, which gets a
deadline only when a hook suspends.
"""

from __future__ import annotations

import math
import types
from collections.abc import Awaitable, Generator, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from contextvars import ContextVar
from time import perf_counter_ns
from typing import Any

import anyio

from guardbus._types.errors import Overrun

_current: ContextVar[Watch | None] = ContextVar("watch", default=None)


class Watch:
    """Limits the time of async hooks that run one after another. Call `close()` after the last."""

    __slots__ = ("_due", "_new_scope", "_questions", "_scope", "_token", "excused")

    def __init__(self, new_scope: type[anyio.CancelScope] = anyio.CancelScope) -> None:
        self._new_scope = new_scope
        self._scope: anyio.CancelScope | None = None
        self._token = _current.set(self)
        self._questions = 0
        self.excused = 0  # nanoseconds that the last hook waited for the answer to a `Question`

    @types.coroutine
    def wait(self, answer: Awaitable[Any], due: float) -> Generator[Any, Any, Any]:
        """Await `answer`, but raise `Overrun` when `perf_counter_ns()` reaches `due`."""
        if self._scope is None:
            self._scope = self._new_scope().__enter__()
        self._due, self.excused = due, 0
        steps = answer.__await__()
        try:
            waiting_for = steps.send(None)
        except StopIteration as finished:
            return finished.value
        self._arm()
        try:
            with ExitStack() as stack:
                stack.push(self._scope)  # a scope with a deadline serves one hook only
                return (yield from _resume(steps, waiting_for))
            raise Overrun
        finally:
            self._scope = None

    def close(self) -> None:
        _current.reset(self._token)
        if self._scope is not None:
            self._scope.__exit__(None, None, None)

    @contextmanager
    def stopped(self) -> Iterator[None]:
        started = perf_counter_ns()
        self._questions += 1
        self._arm()
        try:
            yield
        finally:
            self._questions -= 1
            self.excused += perf_counter_ns() - started
            self._arm()

    def _arm(self) -> None:
        if self._scope is not None:
            left = (self._due + self.excused - perf_counter_ns()) / 1e9
            self._scope.deadline = math.inf if self._questions else anyio.current_time() + left


def _resume(steps: Generator[Any, Any, Any], waiting_for: Any) -> Generator[Any, Any, Any]:
    """Do what `yield from steps` does, for a generator that has already taken its first step."""
    while True:
        try:
            try:
                sent = yield waiting_for
            except BaseException as error:
                waiting_for = steps.throw(error)
            else:
                waiting_for = steps.send(sent)
        except StopIteration as finished:
            return finished.value


def clock_stopped() -> AbstractContextManager[None]:
    """Exclude the time in a `with` block from the time limit of the running hook."""
    watch = _current.get()
    return watch.stopped() if watch else nullcontext()
