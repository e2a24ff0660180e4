"""The entry point, and where the steps of LlamaIndex's agents meet a run."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable, Mapping
from functools import cache
from typing import Any, Literal, NoReturn, TypeVar

from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.agent.workflow import workflow_events as li
from workflows import Context, step
from workflows.errors import WorkflowCancelledByUser
from workflows.events import StopEvent
from workflows.handler import WorkflowHandler
from workflows.runtime.types.plugin import ExternalRunAdapter
from workflows.utils import get_steps_from_class

from guardbus import Bus, ConfigError, Denied, GuardFailed
from guardbus.adapter import Options, Tags

from ._context import CURRENT, HOST, RunContext, StepContext, Stopped, as_class, members
from ._history import stopped
from ._model import GuardedLLM
from ._pause import pause
from ._react import take_step
from ._setup import carry_on, start
from ._tools import call_tool

Agent = TypeVar("Agent", bound=FunctionAgent | ReActAgent | AgentWorkflow)
T = TypeVar("T")

_OPTIONS = "_guardbus_options"
_POSITIONAL = ("user_msg", "chat_history", "memory", "ctx")


def guarded(
    agent: Agent,
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[Mapping[str, Any]], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
) -> Agent:
    """Make a guarded copy of an agent or a workflow.

    Guards check every run of the copy, and the original stays unguarded. A run's session is the id
    of its memory, or else its `Context`.

    :param agent: The `FunctionAgent`, `ReActAgent` or `AgentWorkflow` to copy.
    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the agent's reply.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the keyword
        arguments of `run`.
    :param other_tools: Names of tools that a guard mentions and that this agent does not list,
        such as those of a `tool_retriever`.
    :param hosted_tools: Allow tools whose calls no guard can stop, such as a provider's own.
    :param service_history: Allow the provider to store the conversation.
    :param unchecked: Has no effect, because this adapter runs every hook.
    :return: The guarded copy.
    :raises ConfigError: If an option is invalid. Also if `agent` is of another kind, adds its own
        steps, or is guarded already.
    """
    _require_kind(agent)
    accepted = other_tools, hosted_tools, service_history
    options = Options(bus, on_deny, tags, *accepted, unchecked=unchecked, host=HOST)
    if isinstance(agent, Guarded):
        raise ConfigError("This agent is guarded already. Put all guards in one Bus.")
    _plain(agent, options)
    kind: type = type(agent)
    copy: Agent = as_class(agent, _guarded_class(kind))
    vars(copy)[_OPTIONS] = options
    return copy


@cache
def _guarded_class(kind: type) -> type:
    make: Any = type(kind)
    guarded_kind: type = make(kind.__name__, (Guarded, kind), {"__module__": __name__})
    return guarded_kind


def _plain(agent: Any, options: Options) -> Any:
    """Return `agent` without its guards. Raises if a guard would be lost or bypassed."""
    if isinstance(agent, Guarded):
        if vars(vars(agent)[_OPTIONS]) != vars(options):
            raise ConfigError(
                f"{members(agent)[0].name} is guarded by another bus, or with other options, than "
                "its AgentWorkflow. Give the workflow plain agents, and guard only the workflow."
            )
        agent = as_class(agent, type(agent).__bases__[1])
    _require_kind(agent)
    kind: type = type(agent)
    if added := _added_steps(kind):
        raise ConfigError(
            f"{type(agent).__name__} adds the steps {', '.join(added)}, which no guard would see. "
            "Put them in a workflow of their own that runs the guarded agent."
        )
    if isinstance(agent, AgentWorkflow):
        agent = as_class(agent, type(agent))
        agent.agents = {name: _plain(each, options) for name, each in agent.agents.items()}
    return agent


def _require_kind(agent: object) -> None:
    if not isinstance(agent, FunctionAgent | ReActAgent | AgentWorkflow):
        raise ConfigError(
            "guarded() takes a FunctionAgent, a ReActAgent or an AgentWorkflow of those as its "
            f"first argument, not {type(agent).__name__}."
        )


@cache
def _added_steps(kind: type) -> list[str]:
    steps = {*get_steps_from_class(kind), *vars(kind)["_step_functions"]}
    return sorted(steps - {"setup_agent", *vars(Guarded)})


class Guarded:
    """A mixin for the agent's class. Each step runs the original step on a modified copy."""

    def run(self, *given: Any, **keywords: Any) -> WorkflowHandler:
        workflow: Any = self
        options = vars(self)[_OPTIONS]
        names = ("ctx", "start_event") if given and isinstance(given[0], Context) else _POSITIONAL
        named = {**dict(zip(names, given, strict=False)), **keywords}
        ctx = named.get("ctx")
        continues = ctx is not None and ctx.is_running
        run = RunContext(options, _plain(self, options), named, ctx is not None, continues)
        with CURRENT.use(run):
            handler: WorkflowHandler = super().run(*given, **keywords)  # type: ignore[misc]
        return _Handler.of(handler, workflow.runtime.get_external_adapter(handler.run_id), run)

    async def take_step(self, *_: object, **__: object) -> NoReturn:
        raise ConfigError(
            "An AgentWorkflow calls its agents' tools by itself, past their guards. Guard the "
            "workflow instead: guarded(AgentWorkflow([...]), bus)."
        )

    @step
    async def init_run(
        self, ctx: Context, ev: li.AgentWorkflowStartEvent
    ) -> li.AgentInput | li.ToolCall | StopEvent | None:
        return await _step(ctx, lambda run: start(run, ctx, ev), first=True)

    @step
    async def run_agent_step(
        self, ctx: Context, ev: li.AgentSetup
    ) -> li.AgentOutput | StopEvent | None:
        return await _step(ctx, lambda run: take_step(run, ctx, ev))

    @step
    async def parse_agent_output(
        self, ctx: Context, ev: li.AgentOutput
    ) -> li.AgentInput | li.ToolCall | StopEvent | None:
        # This step may ask the model for a final reply, or for structured output.
        async def parse(run: RunContext) -> Any:
            agent = await run.agent(ctx)
            stand_in = run.stand_in(agent, llm=GuardedLLM(run, agent, agent.llm))
            return await stand_in.parse_agent_output(StepContext.of(ctx, memory=run.memory), ev)

        return await _step(ctx, parse)

    @step
    async def call_tool(self, ctx: Context, ev: li.ToolCall) -> li.ToolCallResult | None:
        run = _current()
        with run.working():
            return await call_tool(run, ctx, ev) if await carry_on(run, ctx) else None

    @step
    async def aggregate_tool_results(
        self, ctx: Context, ev: li.ToolCallResult
    ) -> li.AgentInput | StopEvent | None:
        async def aggregate(run: RunContext) -> Any:
            count = await ctx.store.get("num_tool_calls")
            results: Any = ctx.collect_events(ev, [li.ToolCallResult] * count)
            if not results:
                return None
            places = {call.id: at for at, call in enumerate(run.calls)}
            results.sort(key=lambda result: places.get(result.tool_id, 0))
            if ending := await pause(run, ctx, results):
                return ending
            step_ctx = StepContext.of(ctx, memory=run.memory, collected=results)
            return await run.plain.aggregate_tool_results(step_ctx, ev)

        return await _step(ctx, aggregate)


def _current() -> RunContext:
    if (run := CURRENT.get()) is None:
        raise ConfigError(
            "This step runs outside the guarded agent's run(), as on a durable runtime, so guards "
            "would not be enforced. Use the default runtime, and start the agent with run()."
        )
    return run


async def _step(
    ctx: Context, work: Callable[[RunContext], Awaitable[T]], *, first: bool = False
) -> T | StopEvent | None:
    """Return the event from `work`, or the closing event if the run was stopped meanwhile."""
    run = _current()
    with run.working():
        if not (first or await carry_on(run, ctx)):
            return None
        try:
            event = await work(run)
        except Stopped:
            pass
        except (Denied, GuardFailed, ConfigError):
            if not (run.started and run.turn.stop):
                raise
        else:
            if isinstance(event, StopEvent):
                await run.memory.save()
            return event
        return await stopped(run, ctx)


class _Handler(WorkflowHandler):
    """Gives its result only once `on_end` has run."""

    _adapter: ExternalRunAdapter
    _ending: asyncio.Task[None]

    @classmethod
    def of(
        cls, handler: WorkflowHandler, adapter: ExternalRunAdapter, run: RunContext
    ) -> WorkflowHandler:
        async def end() -> None:
            error: BaseException | None = None
            try:
                await adapter.get_result()
            except WorkflowCancelledByUser:
                error = asyncio.CancelledError()
            except (Exception, asyncio.CancelledError) as raised:
                error = raised
            await run.end(error)

        handler.__class__ = cls
        vars(handler).update(_adapter=adapter, _ending=asyncio.create_task(end()))
        return handler

    async def stop_event_result(self) -> StopEvent:
        try:
            return await super().stop_event_result()
        except asyncio.CancelledError:
            await self._adapter.cancel()  # a run that has yet to start would go on
            raise
        finally:
            try:
                await asyncio.shield(self._ending)
            except asyncio.CancelledError:
                await asyncio.wait([self._ending])
                raise

    async def cancel_run(self, *, timeout: float = 5.0) -> None:
        await super().cancel_run(timeout=timeout)
        await asyncio.wait([self._ending], timeout=timeout)
