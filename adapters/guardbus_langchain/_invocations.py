"""Finds the graph invocation that a middleware hook is in, and ends runs with that invocation.

Middleware has no hook around a whole invocation: `after_agent` is skipped after an error, a
cancellation or an interrupt. Callbacks do see those, so one handler is registered for the process.
The handler only tracks which chains are running.
"""

from __future__ import annotations

import asyncio
import weakref
from collections.abc import Callable, Iterator
from contextlib import AsyncExitStack
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID

from langchain_core.tracers.context import register_configure_hook

from guardbus import ConfigError
from guardbus.adapter import run_blocking

from ._callbacks import ProcessWideHandler, node_config
from ._context import RunContext


@dataclass(slots=True)
class Invocation:
    """A chain or a tool that is running, with what it was given."""

    key: str
    inputs: Any
    parent: Invocation | None
    shares_id: bool = False
    runs: dict[object, RunContext] = field(default_factory=dict)  # by middleware
    finalizer: object = None  # removes this entry when the run id is garbage-collected

    def lineage(self) -> Iterator[Invocation]:
        yield self
        if self.parent:
            yield from self.parent.lineage()


_running: dict[str, Invocation] = {}
_awaited: set[str] = set()  # invocations whose runs must end on the caller's event loop


def current_invocation() -> Invocation:
    """The invocation of the graph whose node is executing."""
    node = _running.get(str(getattr(node_config().get("callbacks"), "parent_run_id", None)))
    if node is None or node.parent is None:
        raise ConfigError(
            "guardbus cannot see this run's start and end. Call the middleware from a compiled "
            "graph, and import guardbus_langchain before the graph starts."
        )
    if node.parent.shares_id:
        raise ConfigError("Two running invocations have the same run_id. Give each its own run_id.")
    return node.parent


def attach(invocation: Invocation, owner: object, run: RunContext) -> None:
    """End `run` when `invocation` ends."""
    invocation.runs[owner] = run
    run.loop = asyncio.get_running_loop()
    if not run.sync:
        _awaited.add(invocation.key)


def _started(
    serialized: Any, inputs: Any, /, *, run_id: UUID, parent_run_id: UUID | None = None, **_: Any
) -> None:
    key = str(run_id)
    invocation = Invocation(key, inputs, _running.get(str(parent_run_id)))
    if (first := _running.setdefault(key, invocation)) is not invocation:
        first.shares_id = True
    elif isinstance(run_id, UUID):  # a chain that is cancelled as it starts reports no end
        invocation.finalizer = weakref.ref(run_id, lambda _: _finished(key))


def _finished(run_id: UUID | str) -> list[RunContext]:
    key = str(run_id)
    _awaited.discard(key)
    if (invocation := _running.pop(key, None)) is None:
        return []
    invocation.finalizer = None
    return list(invocation.runs.values())


async def _end(runs: list[RunContext], outcome: object) -> None:
    async with AsyncExitStack() as ending:
        for run in runs:
            error = outcome if isinstance(outcome, BaseException) else None
            ending.push_async_callback(run.end, error)


def _ended(outcome: object, /, *, run_id: UUID | str, **_: Any) -> None:
    if not (runs := _finished(run_id)):
        return
    if runs[0].sync and _running_loop() is not runs[0].loop:
        run_blocking(_end(runs, outcome))
    else:  # the garbage collector is closing a dropped stream, and cannot wait
        runs[0].soon(_end(runs, outcome))


async def _aended(outcome: object, /, *, run_id: UUID, **_: Any) -> None:
    if str(run_id) in _awaited:
        await _end(_finished(run_id), outcome)
    else:
        _ended(outcome, run_id=run_id)


def _ending(_: object) -> Callable[..., Any]:
    """Pick the async callback only on an event loop, or LangChain would start a loop for it."""
    return _aended if _awaited and _running_loop() else _ended


def _running_loop() -> asyncio.AbstractEventLoop | None:
    try:
        return asyncio.get_running_loop()
    except RuntimeError:
        return None


class _InvocationTracker(ProcessWideHandler):
    run_inline = True
    raise_error = True  # a failure of on_end must reach the caller
    ignore_llm = ignore_chat_model = ignore_retriever = ignore_custom_event = True

    on_chain_start: Any = staticmethod(_started)
    on_chain_end: Any = property(_ending)
    on_chain_error: Any = property(_ending)
    on_tool_start: Any = staticmethod(_started)
    on_tool_end: Any = staticmethod(_ended)
    on_tool_error: Any = staticmethod(_ended)


_tracker: ContextVar[Any] = ContextVar("guardbus_invocations", default=_InvocationTracker())  # noqa: B039
register_configure_hook(_tracker, inheritable=True)
