"""The capability, which connects Pydantic AI's hooks to a run."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Iterable
from contextlib import suppress
from contextvars import ContextVar
from dataclasses import replace
from typing import Any, Literal, NoReturn

import pydantic_ai as ai
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.models import Model, ModelRequestContext
from pydantic_ai.output import OutputContext
from pydantic_ai.result import FinalResult
from pydantic_graph import End

from guardbus import Bus, ConfigError, Denied
from guardbus.adapter import Options, Tags, checked_answer, identical

from ._arrivals import check_arrivals, note_prompts
from ._context import HOST, RunContext
from ._history import close, with_checked_memory
from ._model import GuardedModel
from ._outputs import call_output_function, stopped_output
from ._pause import publish
from ._setup import new_run, start
from ._tools import Handler, call_tool, plain, refuse_deferred

Context = ai.RunContext[Any]

_TOOL_HOOKS = ("before_tool", "around_tool", "after_tool", "reserve", "settle")
#: The arguments of the tool call in progress, as the guards left them.
_checked_args: ContextVar[Any] = ContextVar("checked_args")


def capability(
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[ai.RunContext[Any]], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
) -> AbstractCapability[Any]:
    """Make the capability that guards an agent.

    Put it in the agent's `capabilities`. A run's session is its `conversation_id`.

    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the agent's reply.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the run's
        `RunContext`.
    :param other_tools: Names of tools that a guard mentions and that this agent does not have.
    :param hosted_tools: Allow tools whose calls no guard can stop, such as a provider's own.
    :param service_history: Allow the provider to store the conversation.
    :param unchecked: Has no effect, because this adapter runs every hook.
    :return: The capability.
    :raises ConfigError: If an option is invalid.
    """
    accepted = other_tools, hosted_tools, service_history
    return Guards(Options(bus, on_deny, tags, *accepted, unchecked=unchecked, host=HOST))


class Guards(AbstractCapability[Any]):
    """`for_run` makes a copy for each run, on which the other hooks are called."""

    __eq__ = object.__eq__  # the base class would find any two equal

    def __init__(self, options: Options) -> None:
        self._options = options
        self._started: RunContext | None = None
        self._ended = False

    @property
    def _run(self) -> RunContext:
        if self._started is None:
            _refuse("A run that skips its first node")
        return self._started

    @classmethod
    def get_serialization_name(cls) -> None:
        return None

    def get_ordering(self) -> CapabilityOrdering:
        return CapabilityOrdering(position="innermost")

    def durable_unsupported_reason(self, spec: object) -> NoReturn:
        _refuse("Durable execution")

    async def for_run(self, ctx: Context) -> Guards:
        if self.defer_loading:
            _refuse("A capability with defer_loading")
        return Guards(self._options)

    def get_wrapper_toolset(self, toolset: ai.AbstractToolset[Any]) -> ai.AbstractToolset[Any]:
        return _RefusesDeferral(toolset)

    async def wrap_run(self, ctx: Context, *, handler: Any) -> ai.AgentRunResult[Any]:
        if ctx.realtime:
            _refuse("A realtime session")
        if sum(isinstance(each, Guards) for each in ctx.capabilities.values()) > 1:
            raise ConfigError("This agent has two buses. Put all guards on one bus.")
        try:
            result: ai.AgentRunResult[Any] = await handler()
            if self._started and result.output is not None:  # a compaction alone has none
                self._require_request()
        except BaseException as error:
            await self._end(error)
            raise
        await self._end(None, paused=isinstance(result.output, ai.DeferredToolRequests))
        if self._started and (failure := self._started.turn.error):
            raise failure
        return result

    async def on_run_error(self, ctx: Context, *, error: BaseException) -> NoReturn:
        if isinstance(error, ai.UserError) and self._started and self._started.requests:
            self._started.require_pause()  # a handler has left these requests unanswered
        raise error

    async def _end(self, error: BaseException | None, *, paused: bool = False) -> None:
        self._ended = True
        if run := self._started:
            try:
                await run.stop_work()
            finally:
                if run.turn.stop:
                    close(run)
                await run.turn.end(error or run.turn.error, paused=paused)

    def _require_request(self) -> None:
        run = self._run
        if run.awaits_request and (guards := run.turn.guards_on("after_model", "on_output")):
            raise run.turn.fail(
                ConfigError(
                    f"Another capability answered in place of the model, so {', '.join(guards)} "
                    "could not check the reply. Use a wrapper around the agent's model instead."
                )
            )

    async def before_node_run(self, ctx: Context, *, node: Any) -> Any:
        if not isinstance(node, ai.UserPromptNode):
            if isinstance(node, ai.CallToolsNode):
                self._require_request()
            return node

        async def run(graph: Any) -> Any:
            if self._ended:
                raise asyncio.CancelledError
            self._started = new_run(self._options, ctx, node, graph)
            with self._started.working():
                return await start(self._started, node)

        # Only a running node is given the run's state, which has the prompt and both histories.
        first = replace(node)
        vars(first)["run"] = run
        return first

    async def after_node_run(self, ctx: Context, *, node: Any, result: Any) -> Any:
        run, ends = self._run, isinstance(result, End)
        if isinstance(result, ai.ModelRequestNode):
            run.awaits_request = True
        if isinstance(node, ai.CallToolsNode) and isinstance(result, ai.ModelRequestNode):
            note_prompts(run, result.request)
        elif ends:
            for request in run.graph.state.message_history[-1:]:
                note_prompts(run, request)
            await check_arrivals(run, [])
        if run.turn.stop and (ends or isinstance(node, ai.ModelRequestNode)):
            close(run)
            return End(FinalResult(stopped_output(run)))
        if ends and isinstance(result.data.output, ai.DeferredToolRequests):
            publish(run, result.data.output)
        return result

    async def before_model_request(
        self, ctx: Context, request_context: ModelRequestContext
    ) -> ModelRequestContext:
        run = self._run
        with run.working(), suppress(Denied):  # the guarded model answers a deny
            messages = await check_arrivals(run, list(request_context.messages))
            if run.turn.stop is None:
                request_context.messages = await with_checked_memory(run, messages)
        return request_context

    def get_wrapper_model(self, model: Model) -> Model:
        return GuardedModel(model, self._run)

    async def before_tool_validate(
        self, ctx: Context, *, call: ai.ToolCallPart, tool_def: ai.ToolDefinition, args: Any
    ) -> Any:
        # The framework's own requests keep no schema, so an edit is checked here, before any runs.
        if (answer := self._run.answers.get(call.tool_call_id)) and answer.args is not None:
            tool = {"tool": call.tool_name, "parameters": tool_def.parameters_json_schema}
            checked_answer(tool, **answer.to_dict())
        return args

    async def after_tool_validate(
        self, ctx: Context, *, call: ai.ToolCallPart, tool_def: ai.ToolDefinition, args: Any
    ) -> Any:
        if tool_def.defer and not ctx.tool_call_approved:
            await refuse_deferred(self._run, call)
        return args

    async def wrap_tool_execute(
        self, ctx: Context, *, call: ai.ToolCallPart, tool_def: object, args: Any, handler: Handler
    ) -> Any:
        async def execute(checked: dict[str, Any]) -> Any:
            _checked_args.set(plain(checked))
            return await handler(checked)

        with self._run.working():
            return await call_tool(self._run, ctx, call, args, execute)

    async def before_tool_execute(
        self, ctx: Context, *, call: ai.ToolCallPart, tool_def: object, args: Any
    ) -> Any:
        turn = self._run.turn
        if turn.guards_on(*_TOOL_HOOKS) and not identical(plain(args), _checked_args.get()):
            raise turn.fail(
                ConfigError(
                    f"A before_tool_execute hook changed the arguments of {call.tool_name} after "
                    "they were checked. Change them in after_tool_validate, or in a guard."
                )
            )
        return args

    async def wrap_output_validate(
        self, ctx: Context, *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        return stopped_output(self._run) if self._run.turn.stop else await handler(output)

    async def wrap_output_process(
        self, ctx: Context, *, output_context: OutputContext, output: Any, handler: Any
    ) -> Any:
        run = self._run
        if run.turn.stop:
            return stopped_output(run)
        if not (output_context.has_function and run.turn.guards_on(*_TOOL_HOOKS, "on_output")):
            return await handler(output)
        if ctx.partial_output:  # the framework skips a partial output that raises ModelRetry
            raise ai.ModelRetry("A guarded output function runs once, on the whole output.")
        with run.working():
            return await call_output_function(run, output_context, output, handler)


class _RefusesDeferral(ai.WrapperToolset[Any]):
    """Notices a deferred group, in which no hook runs but toolsets are still started."""

    async def for_run(self, ctx: Context) -> ai.AbstractToolset[Any]:
        for capability in ctx.capabilities.values():
            if capability.defer_loading and _holds_guards(capability):
                _refuse("A capability with defer_loading")
        return await self.wrapped.for_run(ctx)


def _holds_guards(capability: object) -> bool:
    inner = [*getattr(capability, "capabilities", ()), getattr(capability, "wrapped", None)]
    return isinstance(capability, Guards) or any(map(_holds_guards, filter(None, inner)))


def _refuse(what: str) -> NoReturn:
    raise ConfigError(
        f"{what} skips or moves the hooks that guardbus needs, so guards would not be enforced. "
        "Give capability(bus) directly to an ordinary agent, and use its run methods."
    )
