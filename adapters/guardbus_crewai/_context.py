"""What the threads of one kickoff share, and how they reach the guards' event loop."""

from __future__ import annotations

import asyncio
import threading
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, TypeVar

import anyio
from crewai import Task
from crewai.hooks.dispatch import HookAborted

from guardbus import ConfigError, GuardFailed, ToolCall
from guardbus.adapter import Host, Options, Turn

from ._codec import MESSAGES, Item

T = TypeVar("T")

HOST = Host("guardbus_crewai", can_pause=False)


class Aborted(HookAborted):
    """Carries `error` out of CrewAI, which runs the task again after any other exception.

    Its text is fixed, since CrewAI also retries by what an exception says.
    """

    def __init__(self, error: BaseException | None = None) -> None:
        super().__init__("The run was stopped.", "guardbus")
        self.error = error


class RunContext:
    """One kickoff. Make it on the event loop on which the guards are to run."""

    def __init__(self, options: Options, turn: Turn) -> None:
        self.options = options
        self.turn = turn
        #: Gives this run's copy of an agent.
        self.copy_of: Callable[[Any], Any] = lambda agent: agent
        #: The task that a stop cut short, with its messages.
        self.interrupted: tuple[Task, list[Item]] | None = None
        self._stopped_child: Turn | None = None
        self._children: list[Turn] = []
        self._loop = asyncio.get_running_loop()
        self._lock = threading.Lock()
        self._over = False
        self._waiting: set[Future[Any]] = set()
        self._working: set[asyncio.Task[None]] = set()

    @property
    def stopped(self) -> Turn | None:
        """The turn whose stop ends the whole crew."""
        return self.turn if self.turn.stop else self._stopped_child

    def wait(self, work: Callable[..., Coroutine[Any, Any, T]], *arguments: Any) -> T:
        """Do `work` on the loop, from one of CrewAI's threads. Any error becomes `Aborted`."""
        outcome: Future[T] = Future()

        async def do() -> None:
            try:
                outcome.set_result(await work(*arguments))
            except BaseException as error:
                outcome.set_exception(Aborted(error))

        def begin() -> None:
            if not self._over:
                self._working.add(task := self._loop.create_task(do()))
                task.add_done_callback(self._working.discard)

        with self._lock:
            if self._over or self._stopped_child:
                raise Aborted
            self._waiting.add(outcome)
            self._loop.call_soon_threadsafe(begin)
        try:
            return outcome.result()
        finally:
            with self._lock:
                self._waiting.discard(outcome)

    def child(self, parent: Turn) -> Turn:
        """A run of its own, for work that goes on beside or inside `parent`."""
        return Turn(self.options, parent=parent)

    async def start_child(self, child: Turn, given: list[Item]) -> list[Item]:
        """Start `child`, and give its checked input."""
        self._children.append(child)
        await child.start()
        child.require_tools(None)  # the root has checked the whole crew's
        return await child.check_input(given, MESSAGES)

    async def end_child(
        self, child: Turn, error: BaseException | None, caller: Turn | None
    ) -> None:
        """End `child`. A denial becomes the answer to `caller`. Without one, it ends the crew."""
        failure = child.stop
        try:
            await child.end(None if child.stop else error)
        except (GuardFailed, ConfigError) as late:
            failure = late
        self._children.remove(child)
        if isinstance(failure, GuardFailed | ConfigError):
            (caller or self.turn).fail(failure)
        if failure and not caller:
            self._stopped_child = self._stopped_child or child

    async def close(self) -> None:
        """Settle the calls in progress and refuse later calls, since threads cannot be stopped."""
        with self._lock:
            self._over = True
            waiting = list(self._waiting)
        try:
            with anyio.CancelScope(shield=True):
                for task in self._working:
                    task.cancel()
                if self._working:
                    await asyncio.wait(self._working)
                for child in self._children[::-1]:
                    await child.end(asyncio.CancelledError())
        finally:
            for outcome in waiting:
                if not outcome.done():
                    outcome.set_exception(Aborted())


@dataclass(eq=False, repr=False)
class TaskContext:
    """One agent's work on one task."""

    run: RunContext
    turn: Turn
    #: The last reply's calls that have not run yet. CrewAI does not tell a tool its call's id.
    open_calls: list[ToolCall] = field(default_factory=list)
    #: Whether a tool has been started.
    acted: bool = False


#: The task whose tool is running.
calling: ContextVar[TaskContext | None] = ContextVar("calling", default=None)
