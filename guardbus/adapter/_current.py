"""Finds the run that a framework's callback belongs to."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import Context, ContextVar, copy_context
from typing import Generic, TypeVar

from guardbus._engine.context import calling

T = TypeVar("T")


class Current(Generic[T]):
    """Holds an adapter's own object for the run in progress.

    Create one `Current` for the adapter. Like a context variable, its value is inherited by new
    tasks and worker threads. The value is hidden inside a guarded tool, so an agent that the tool
    starts is never mistaken for the outer agent.
    """

    def __init__(self) -> None:
        self._entry: ContextVar[tuple[T, object] | None] = ContextVar("current", default=None)

    def get(self) -> T | None:
        """Get the object of the run that the calling code belongs to.

        :return: The object, or `None` outside a run and inside a guarded tool.
        """
        entry = self._entry.get()
        return entry[0] if entry and entry[1] is calling.get() else None

    @contextmanager
    def use(self, value: T) -> Iterator[T]:
        """Make an object the current one for the length of a `with` block.

        :param value: The adapter's object for the run.
        :return: A context manager that yields `value`.
        """
        token = self._entry.set((value, calling.get()))
        try:
            yield value
        finally:
            self._entry.reset(token)

    def context(self, value: T) -> Context:
        """Copy the context variables, and make an object the current one in the copy.

        Use this for a stream, whose steps cannot share one `with` block.

        :param value: The adapter's object for the run.
        :return: The `contextvars.Context` in which to run each step.
        """
        variables = copy_context()
        variables.run(self._entry.set, (value, calling.get()))
        return variables
