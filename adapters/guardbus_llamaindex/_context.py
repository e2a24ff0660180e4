"""What the steps of one run share, and the `Context` that the framework's own steps are given."""

from __future__ import annotations

import asyncio
import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, BaseWorkflowAgent
from workflows import Context
from workflows.events import Event
from workflows.runtime.types.results import WaitingForEvent

from guardbus import ToolCall
from guardbus.adapter import Current, Host, Options, Turn, with_fields

from ._memory import RunMemory

T = TypeVar("T")

HOST = Host("guardbus_llamaindex", signals=(WaitingForEvent,), spawn=asyncio.create_task)
#: The key of our data in the context's store, and in an event.
KEY = "guardbus"


class Stopped(BaseException):
    """Exits a step of a stopped run. The framework turns some `Exception`s into warnings."""


@dataclass(eq=False, repr=False)
class RunContext:
    """`plain` is the agent or workflow without guards, and `keywords` are those given to `run`."""

    options: Options
    plain: Any
    keywords: Mapping[str, Any]
    #: Whether the caller gave a `Context`, and whether that one was saved in the middle of a run.
    has_context: bool
    continues: bool
    turn: Turn = field(init=False)
    memory: RunMemory = field(init=False)
    #: Whether there is a turn, and whether the steps after the first may run.
    started: bool = False
    underway: bool = False
    starting: asyncio.Lock = field(default_factory=asyncio.Lock)
    #: The calls of the last reply.
    calls: list[ToolCall] = field(default_factory=list)
    #: By id, the requests that the run resumes, each with its `answer` if it has one.
    requests: dict[str, dict[str, Any]] = field(default_factory=dict)
    _steps: set[asyncio.Task[Any]] = field(default_factory=set)
    _over: bool = False

    @property
    def agents(self) -> list[BaseWorkflowAgent]:
        return members(self.plain)

    async def agent(self, ctx: Context) -> BaseWorkflowAgent:
        """The agent whose turn it is."""
        if not isinstance(self.plain, AgentWorkflow):
            return self.agents[0]
        name = await ctx.store.get("current_agent_name", default=self.plain.root_agent)
        return self.plain.agents[name]

    def stand_in(self, agent: BaseWorkflowAgent, **fields: object) -> Any:
        """A copy of `plain` to run one step, in which `agent` has other `fields`."""
        changed = with_fields(agent, **fields)
        if agent is self.plain:
            return changed
        return with_fields(self.plain, agents={**self.plain.agents, agent.name: changed})

    @contextmanager
    def working(self) -> Iterator[None]:
        """Track a step's task, because the framework may lose it when the run is cancelled."""
        if self._over:
            raise asyncio.CancelledError
        task = asyncio.current_task()
        assert task is not None
        self._steps.add(task)
        try:
            yield
        finally:
            self._steps.remove(task)

    async def end(self, error: BaseException | None) -> None:
        """Stop the steps that are left, let them settle their reservations, and run `on_end`."""
        self._over = True
        for task in self._steps:
            if not task.cancelling():
                task.cancel()
        if self._steps:
            await asyncio.wait(self._steps)
        if self.started:
            await self.turn.end(error, paused=bool(self.requests) and error is None)


CURRENT: Current[RunContext] = Current()


class StepContext(Context[Any]):
    """Gives a step the run's memory, and keeps from the stream the events that it `hides`."""

    is_running = True
    memory: RunMemory | None = None
    collected: list[Any] | None = None
    hides: Callable[[object], bool] | None = None

    @classmethod
    def of(cls, ctx: Context, **fields: object) -> StepContext:
        changed = as_class(ctx, cls)
        vars(changed).update(fields)
        return changed

    @property
    def store(self) -> Any:
        return _Store(super().store, self.memory) if self.memory else super().store

    def collect_events(self, *given: Any, **named: Any) -> list[Event] | None:
        return self.collected or super().collect_events(*given, **named)

    def write_event_to_stream(self, ev: Event | None) -> None:
        if not (self.hides and self.hides(ev)):
            super().write_event_to_stream(ev)


class _Store:
    def __init__(self, store: Any, memory: RunMemory) -> None:
        self._store, self._memory = store, memory

    async def get(self, path: str, *given: Any, **named: Any) -> Any:
        return self._memory if path == "memory" else await self._store.get(path, *given, **named)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._store, name)


def members(agent: Any) -> list[BaseWorkflowAgent]:
    return list(agent.agents.values()) if isinstance(agent, AgentWorkflow) else [agent]


def as_class(item: object, kind: type[T]) -> T:
    """A shallow copy of `item`, as an instance of a subclass or a superclass."""
    changed: Any = copy.copy(item)
    object.__setattr__(changed, "__class__", kind)
    assert isinstance(changed, kind)
    return changed


async def note(run: RunContext, ctx: Context, **entries: object) -> None:
    """Keep what a later run on this context needs: see `_pause`."""
    kept = await ctx.store.get(KEY, default={})
    entries["snapshot"] = run.turn.snapshot()
    if any(kept.get(name) != value for name, value in entries.items()):
        await ctx.store.set(KEY, {**kept, "version": 1, **entries})
