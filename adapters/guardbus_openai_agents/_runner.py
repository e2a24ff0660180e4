"""The entry point."""

from __future__ import annotations

import asyncio
import warnings
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from typing import Any, Literal, TypeAlias, TypeVar, Unpack

from agents import Agent, FunctionTool, Runner, RunResult, RunState, TResponseInputItem
from agents.run import RunOptions

from guardbus import Bus, ConfigError
from guardbus.adapter import Options, Tags, Turn

from ._context import HOST, serving
from ._ending import GuardedResult
from ._pause import load_state
from ._run import GuardedRun, guarded_copies
from ._stream import GuardedStream
from ._subagent import SubAgent

Context = TypeVar("Context")
RunInput: TypeAlias = str | list[TResponseInputItem] | RunState[Any]


class GuardedRunner:
    """The SDK's `Runner` behind a bus. Build it once, and share it between runs and agents.

    A deny that ends a run becomes its final output, or with `on_deny="raise"` raises `Denied`.
    `tags` is a mapping, or a function of the run's `context`. `other_tools` are tools that guards
    name but the starting agent does not show. `hosted_tools` accepts tools that guards cannot
    check, and `service_history` a conversation that the provider keeps. `unchecked` is the option
    that every adapter has for hooks that it cannot enforce; this one enforces them all.

    Raises `ConfigError` for a wrong option.
    """

    def __init__(
        self,
        bus: Bus,
        *,
        on_deny: Literal["reply", "raise"] = "reply",
        tags: Tags | Callable[[Any], Tags] | None = None,
        other_tools: Iterable[str] = (),
        hosted_tools: bool = False,
        service_history: bool = False,
        unchecked: Iterable[str] = (),
    ) -> None:
        given = on_deny, tags, other_tools, hosted_tools, service_history
        self._options = Options(bus, *given, unchecked=unchecked, host=HOST)

    async def run(
        self,
        starting_agent: Agent[Context],
        input: RunInput,
        *,
        tags: Tags | None = None,
        **options: Unpack[RunOptions[Context]],
    ) -> RunResult:
        """As `Runner.run`. `tags` adds to the runner's, for this run."""
        async with GuardedRun(self._options, starting_agent, input, tags, options) as run:
            result: Any
            try:
                checked = await run.begin(input)
                with serving(run.context):
                    result = await Runner.run(run.agents.root, checked, **run.sdk_options)
            except Exception as error:
                if run.turn.stop is None:
                    raise
                result = getattr(error, "run_data", None)
            if run.turn.stop is not None:
                result = await run.conclude(result)
            run.paused = bool(result.interruptions)
            notes = run.notes(result)
            return GuardedResult.of(result, notes, run.agents, run.turn.run.denial)

    def run_sync(
        self,
        starting_agent: Agent[Context],
        input: RunInput,
        *,
        tags: Tags | None = None,
        **options: Unpack[RunOptions[Context]],
    ) -> RunResult:
        """As `Runner.run_sync`: on the thread's own event loop, which stays open."""
        loop = _idle_loop()
        task = loop.create_task(self.run(starting_agent, input, tags=tags, **options))
        try:
            return loop.run_until_complete(task)
        finally:
            if task.cancel():  # after a KeyboardInterrupt, so that `on_end` runs
                with suppress(asyncio.CancelledError):
                    loop.run_until_complete(task)

    def run_streamed(
        self,
        starting_agent: Agent[Context],
        input: RunInput,
        *,
        tags: Tags | None = None,
        **options: Unpack[RunOptions[Context]],
    ) -> GuardedStream:
        """As `Runner.run_streamed`, but the run starts when its events are first read."""
        return GuardedStream(GuardedRun(self._options, starting_agent, input, tags, options), input)

    def as_tool(
        self, agent: Agent[Any], tool_name: str | None, tool_description: str | None, **options: Any
    ) -> FunctionTool:
        """As `agent.as_tool`, but each call is a guarded run, the child of the one that calls."""
        arguments = {"tool_name": tool_name, "tool_description": tool_description, **options}
        return SubAgent(self._options, agent, arguments).tool

    async def load_state(
        self, agent: Agent[Any], saved: str | Mapping[str, Any], **options: Any
    ) -> RunState[Any]:
        """As `RunState.from_string` or `from_json`, for the state of a guarded run."""
        pauses = Turn(self._options, can_pause=True).pauses
        return await load_state(guarded_copies(agent, pauses=pauses), saved, **options)


def _idle_loop() -> asyncio.AbstractEventLoop:
    """Clients and sessions bind to a loop, so every call in a thread must get the same one."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)
        try:
            loop: asyncio.AbstractEventLoop | None = asyncio.get_event_loop()
        except RuntimeError:
            loop = None
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
    if loop.is_running():
        raise ConfigError("run_sync cannot be called in a running event loop. Await run instead.")
    return loop
