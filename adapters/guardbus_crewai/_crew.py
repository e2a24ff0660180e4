"""The guarded crew. Each kickoff runs a copy of it in a thread, and the guards on a loop."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, NoReturn, cast

from crewai import Agent, Crew, CrewOutput
from pydantic import PrivateAttr

from guardbus import Bus, ConfigError, Denied
from guardbus.adapter import Options, Tags, Turn, in_thread, run_blocking

from ._codec import Item
from ._context import HOST, Aborted, RunContext
from ._history import DeniedOutput, close_task
from ._input import check_input
from ._setup import Copier, refuse
from ._stream import show


def guarded(
    crew: Crew,
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[dict[str, Any]], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
) -> Crew:
    """Make a guarded copy of a crew.

    Each kickoff of the copy is one run, which has no session. The original crew stays unguarded.
    Guards know a tool by the name that the model sees, so "Issue Refund" is `issue_refund`.

    :param crew: The crew to copy.
    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the crew's output.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the kickoff's
        `inputs`.
    :param other_tools: Names of tools that a guard mentions and that no agent or task lists, such
        as MCP tools.
    :param hosted_tools: Allow the provider's own tools and A2A agents, which no guard can stop.
    :param service_history: Allow the provider to store the conversation.
    :param unchecked: Has no effect, because this adapter runs every hook.
    :return: The guarded copy.
    :raises ConfigError: If an option is invalid, or the bus has `approver="pause"`. Also if `crew`
        is guarded already, or has a setting that would bypass the guards.
    """
    if isinstance(crew, Agent):
        raise ConfigError(
            "guarded() takes a Crew, not an Agent. Give the agent a task, and guard the crew: "
            "guarded(Crew(agents=[agent], tasks=[task]), bus)."
        )
    if not isinstance(crew, Crew):
        raise ConfigError(
            "guarded() takes a Crew first and then the bus, but its first argument is a "
            f"{type(crew).__name__}."
        )
    if isinstance(crew, GuardedCrew):
        raise ConfigError("This crew is guarded already. Put all guards in one Bus.")
    accepted = other_tools, hosted_tools, service_history
    options = Options(bus, on_deny, tags, *accepted, unchecked=unchecked, host=HOST)
    return GuardedCrew.of(crew, type(crew), options)


class GuardedCrew(Crew):
    """To stream, CrewAI calls the kickoff method again with `stream` switched off."""

    _kind: type[Crew] = PrivateAttr()
    _options: Options = PrivateAttr()

    @classmethod
    def of(cls, crew: Crew, kind: type[Crew], options: Options) -> GuardedCrew:
        copy = Copier(options, None).crew(crew, cls)
        copy._kind, copy._options = kind, options
        return copy

    def copy(self) -> Crew:  # type: ignore[override]
        return self.of(self, self._kind, self._options)

    def kickoff(
        self, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        _require_new(from_checkpoint)
        if self.stream:
            return super().kickoff(inputs, input_files)
        return run_blocking(self._kickoff(inputs, input_files))

    async def akickoff(
        self, inputs: Any = None, input_files: Any = None, from_checkpoint: Any = None
    ) -> Any:
        _require_new(from_checkpoint)
        if self.stream:
            return await super().akickoff(inputs, input_files)
        return await self._kickoff(inputs, input_files)

    kickoff_async = akickoff

    def replay(self, *positional: Any, **named: Any) -> NoReturn:
        refuse("replay()", "it starts from stored inputs and outputs that no guard may have seen")

    def train(self, *positional: Any, **named: Any) -> NoReturn:
        refuse("train()", "its evaluator calls the model past the guards")

    def test(self, *positional: Any, **named: Any) -> NoReturn:
        refuse("test()", "its evaluator calls the model past the guards")

    async def _kickoff(self, inputs: Item | None, files: Any) -> CrewOutput:
        if not isinstance(inputs, Mapping | None):
            raise TypeError(f"inputs must be a mapping, not {type(inputs).__name__}.")
        options, inputs = self._options, dict(inputs or {})
        run = RunContext(options, Turn(options, tags=options.tags_for(inputs)))
        copier = Copier(options, run)
        run.copy_of = copier.agent
        crew = await in_thread(copier.crew)(self, self._kind)
        try:
            async with run.turn:
                try:
                    copier.require_tools(run.turn, crew)
                    output = await _run(run, crew, inputs, files)
                finally:
                    await run.close()
        except Denied as denied:  # a child run was denied, and the root run was not
            if options.raises(denied) or not run.stopped:
                raise
        finally:
            if run.stopped:
                close_task(run, run.stopped)
            for mine, ran in zip(self.tasks, crew.tasks, strict=False):
                mine.output = ran.output
            self.usage_metrics = self.token_usage = usage = crew.calculate_usage_metrics()
        if run.stopped is None:
            return output
        stop = run.stopped.stop
        assert isinstance(stop, Denied)
        if any(getattr(agent.llm, "stream", False) for agent in self.agents):
            show(self, stop.verdict.message)
        done = [task.output for task in crew.tasks if task.output]
        return DeniedOutput(
            raw=stop.verdict.message, tasks_output=done, token_usage=usage, verdict=stop.verdict
        )


async def _run(run: RunContext, crew: Crew, inputs: Item, files: Any) -> CrewOutput:
    """Run `crew`. Raises what stopped the run, or the original error, in place of `Aborted`."""
    if run.turn.stop:
        raise run.turn.stop
    callbacks, crew.before_kickoff_callbacks = crew.before_kickoff_callbacks, []
    for callback in callbacks:  # what they add is input too
        inputs = await in_thread(callback)(inputs) or {}
    inputs = await check_input(run.turn, crew, inputs)
    crew.stream, error = False, None
    try:
        output = cast(CrewOutput, await in_thread(crew.kickoff)(inputs or None, files))
    except Exception as raised:
        error = raised.error or raised if isinstance(raised, Aborted) else raised
    if failure := (run.stopped and run.stopped.stop) or error:
        raise failure
    return output


def _require_new(checkpoint: object) -> None:
    if checkpoint is not None:
        refuse("A checkpoint", "it restores a crew without its guards")
