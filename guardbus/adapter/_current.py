"""Finds the run that a framework's callback belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Generic, TypeVar

from guardbus._engine.context import calling

T = TypeVar("T")


class Current(Generic[T]):
    """Holds an adapter's object for the run in progress. Make one for each adapter.

    It follows tasks and threads as a context variable does. It does not follow into a guarded
    tool, so an agent that a tool starts is never taken for its parent.
    """

    def __init__(self) -> None:
        self._entry: ContextVar[tuple[T, object] | None] = ContextVar("current", default=None)

    def get(self) -> T | None:
        """The object of the run that this code belongs to, or None."""
        entry = self._entry.get()
        return entry[0] if entry and entry[1] is calling.get() else None

    @contextmanager
    def use(self, value: T) -> Iterator[T]:
        """Make `value` the current one inside the block."""
        token = self._entry.set((value, calling.get()))
        try:
            yield value
        finally:
            self._entry.reset(token)

    def context(self, value: T) -> Context:
        """A copy of the context variables in which `value` is current, for a stream's steps."""
        variables = copy_context()
        variables.run(self._entry.set, (value, calling.get()))
        return variables
