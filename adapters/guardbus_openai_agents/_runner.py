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
    """Runs agents as the SDK's `Runner` does, with every step checked by a bus.

    Build one runner, and share it between runs and agents. It runs guarded copies of your agents,
    and leaves the originals unchanged. A run's session is the `session_id` of its `Session`.

    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the agent's reply.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the run's
        `context`.
    :param other_tools: Names of tools that a guard mentions and that this agent does not have.
    :param hosted_tools: Allow tools whose calls no guard can stop, such as a provider's own.
    :param service_history: Allow the provider to store the conversation.
    :param unchecked: Has no effect, because this adapter runs every hook.
    :raises ConfigError: If an option is invalid.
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
        """Run an agent to its end, as `Runner.run` does.

        :param starting_agent: The agent that gets the input.
        :param input: Text, a list of input items, or the state of a paused run.
        :param tags: Tags for this run, in addition to the runner's.
        :param options: Any other argument of the SDK's method, such as `session` or `context`.
        :return: The SDK's result. After a denial, its `final_output` is the denial's message.
        :raises Denied: If a denial ends the run and `on_deny` is "raise".
        :raises GuardFailed: If a guard fails.
        :raises ConfigError: If the set-up would let some step bypass the guards.
        """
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
        """Run an agent from blocking code, as `Runner.run_sync` does.

        The run uses the thread's own event loop, which stays open for later calls.

        :param starting_agent: The agent that gets the input.
        :param input: Text, a list of input items, or the state of a paused run.
        :param tags: Tags for this run, in addition to the runner's.
        :param options: Any other argument of the SDK's method, such as `session` or `context`.
        :return: The SDK's result. After a denial, its `final_output` is the denial's message.
        :raises Denied: If a denial ends the run and `on_deny` is "raise".
        :raises GuardFailed: If a guard fails.
        :raises ConfigError: If the set-up would let some step bypass the guards, or if an event
            loop is running in this thread.
        """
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
        """Run an agent as a stream, as `Runner.run_streamed` does.

        Unlike the SDK's run, this one starts only when `stream_events()` is first read.

        :param starting_agent: The agent that gets the input.
        :param input: Text, a list of input items, or the state of a paused run.
        :param tags: Tags for this run, in addition to the runner's.
        :param options: Any other argument of the SDK's method, such as `session` or `context`.
        :return: The stream.
        :raises ConfigError: If the agent, session, tags or state are invalid.
        """
        return GuardedStream(GuardedRun(self._options, starting_agent, input, tags, options), input)

    def as_tool(
        self, agent: Agent[Any], tool_name: str | None, tool_description: str | None, **options: Any
    ) -> FunctionTool:
        """Make a guarded agent into a tool, in place of `agent.as_tool`.

        Each call of the tool is a child run, which shares its parent's session, tags and budgets.

        :param agent: The agent.
        :param tool_name: The tool's name, or None to derive it from the agent's name.
        :param tool_description: What the model is told about the tool.
        :param options: Any other argument of `Agent.as_tool`.
        :return: The tool.
        :raises ConfigError: If `agent` is not an `Agent`.
        """
        arguments = {"tool_name": tool_name, "tool_description": tool_description, **options}
        return SubAgent(self._options, agent, arguments).tool

    async def load_state(
        self, agent: Agent[Any], saved: str | Mapping[str, Any], **options: Any
    ) -> RunState[Any]:
        """Load the saved state of a guarded run, in place of `RunState.from_string`.

        :param agent: The agent that the run started with.
        :param saved: What the state's `to_string()` or `to_json()` returned.
        :param options: Any other argument of `RunState.from_json`.
        :return: The state, to answer and then pass to `run`.
        :raises ConfigError: If `saved` is not the state of a guarded run, or if the agent that
            paused cannot be found from `agent`.
        """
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
