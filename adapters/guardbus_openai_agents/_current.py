"""Tells a guarded model, tool or handoff which run it serves, so that it holds no run data."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TYPE_CHECKING
from weakref import ref

from agents import AgentsException

from guardbus import ConfigError

if TYPE_CHECKING:
    from ._run import GuardedRun

# Weak, since a finished stream keeps the SDK's task, and with it a copy of this context.
_run: ContextVar[ref[GuardedRun] | None] = ContextVar("guarded_run", default=None)


class Stopped(AgentsException):
    """Leaves the SDK's loop when the guards end a run. The SDK attaches what it has so far."""


def current_run() -> GuardedRun:
    held = _run.get()
    if (run := held() if held else None) is None:
        raise ConfigError(
            "This agent or state comes from a guarded run, but the SDK's own Runner is running "
            "it. Pass it to GuardedRunner instead."
        )
    return run


@contextmanager
def serving(run: GuardedRun | None) -> Iterator[None]:
    token = _run.set(ref(run) if run else None)
    try:
        yield
    finally:
        _run.reset(token)
