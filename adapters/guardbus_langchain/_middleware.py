"""The middleware: LangChain's hooks, each in its sync and its async form."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Literal

from langchain.agents.middleware import (
    AgentMiddleware,
    ExtendedModelResponse,
    ModelRequest,
    ToolCallRequest,
    hook_config,
)
from langchain_core.runnables import RunnableConfig, ensure_config
from langchain_core.tools import BaseTool
from langgraph.prebuilt import ToolNode
from langgraph.types import Command

from guardbus import Bus, ConfigError
from guardbus.adapter import Options, Tags, in_thread, run_blocking

from ._callbacks import muted
from ._context import RunContext
from ._denial import is_last_words, last_words
from ._input import CheckedInput, admit, check_ahead
from ._invocations import Invocation, attach, current_invocation
from ._model import GuardedModelCall
from ._pause import PausingCall
from ._requests import tools_of
from ._results import Returned
from ._setup import AGENT
from ._tool_node import tool_node
from ._tools import GuardedToolCall

Update = dict[str, Any] | None


def middleware(
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[RunnableConfig], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
) -> BusMiddleware:
    """Make the middleware that guards an agent from `create_agent`.

    Put it last in the agent's list of middleware. The run's session is the `thread_id` of its
    config.

    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the agent's reply.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the run's
        config.
    :param other_tools: Names of tools that a guard mentions and that this agent does not have.
    :param hosted_tools: Allow tools whose calls no guard can stop, such as a provider's own.
    :param service_history: Allow the provider to store the conversation.
    :param unchecked: Hooks that a `tool_node` may skip. An agent runs every hook.
    :return: The middleware.
    :raises ConfigError: If an option is invalid.
    """
    given = bus, on_deny, tags, other_tools, hosted_tools, service_history
    return BusMiddleware(Options(*given, unchecked=unchecked, host=AGENT))


class BusMiddleware(AgentMiddleware[Any, Any, Any]):
    """The middleware that `middleware()` returns.

    It keeps no data about any run, so agents and threads can share it. LangChain calls the
    `before_`, `wrap_` and `after_` methods, which work only together, inside `create_agent`.
    """

    def __init__(self, options: Options) -> None:
        self._options = options

    @property
    def name(self) -> str:
        """The prefix of the two nodes that the middleware adds to the agent's graph."""
        return "guardbus"

    def check_input(
        self, inputs: Mapping[str, Any], config: RunnableConfig | None = None
    ) -> dict[str, Any]:
        """Run `on_input` before the graph sees the input.

        LangGraph checkpoints and streams its input before any middleware runs. To keep the raw
        input out of both, pass this method's result to `invoke` or `stream`, with the same config.
        The agent then continues the same run, and does not check the input again.

        :param inputs: The agent's input, as in `{"messages": [...]}`.
        :param config: The config that you will pass to the agent.
        :return: The input as the guards left it.
        :raises Denied: If a guard denies the input, whatever `on_deny` says.
        :raises GuardFailed: If a guard fails.
        :raises ConfigError: If `inputs` has no messages, or removes or overwrites earlier ones.
        """
        return run_blocking(self.acheck_input(inputs, config))

    async def acheck_input(
        self, inputs: Mapping[str, Any], config: RunnableConfig | None = None
    ) -> dict[str, Any]:
        """Run `on_input` before the graph sees the input. This is the async form of `check_input`.

        :param inputs: The agent's input, as in `{"messages": [...]}`.
        :param config: The config that you will pass to the agent.
        :return: The input as the guards left it.
        :raises Denied: If a guard denies the input, whatever `on_deny` says.
        :raises GuardFailed: If a guard fails.
        :raises ConfigError: If `inputs` has no messages, or removes or overwrites earlier ones.
        """
        return await check_ahead(
            RunContext(self._options, ensure_config(config), sync=False), inputs
        )

    def tool_node(
        self, tools: Sequence[BaseTool | Callable[..., Any]], *, name: str = "tools"
    ) -> ToolNode:
        """Make a guarded `ToolNode`, for a graph that you build by hand.

        The node sees only tool calls, so it cannot run hooks on input, memory, models or batches.

        :param tools: The tools, as for `ToolNode`.
        :param name: The node's name.
        :return: The node.
        :raises ConfigError: If a guard needs a hook that the node cannot run and that is not in
            `unchecked`, or names a tool that the node lacks.
        """
        return tool_node(self._options, tools, name)

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> Update:
        """Start the run, and check its input and history.

        :param state: The agent's state.
        :param runtime: LangGraph's runtime, which is not used.
        :return: An update of the state, or None.
        """
        return run_blocking(self._begin(state, sync=True))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> Update:
        """The async form of `before_agent`.

        :param state: The agent's state.
        :param runtime: LangGraph's runtime, which is not used.
        :return: An update of the state, or None.
        """
        return await self._begin(state, sync=False)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        """Send a model call through the guards.

        :param request: The model call.
        :param handler: The function that makes the call.
        :return: The checked response, or the denial's message as a response.
        """
        return run_blocking(self._model(request, in_thread(handler), sync=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        """The async form of `wrap_model_call`.

        :param request: The model call.
        :param handler: The function that makes the call.
        :return: The checked response, or the denial's message as a response.
        """
        return await self._model(request, handler, sync=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """Send a tool call through the guards.

        :param request: The tool call.
        :param handler: The function that makes the call.
        :return: The checked result, or the denial as an error message.
        """
        return run_blocking(self._tool(request, in_thread(handler), sync=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        """The async form of `wrap_tool_call`.

        :param request: The tool call.
        :param handler: The function that makes the call.
        :return: The checked result, or the denial as an error message.
        """
        return await self._tool(request, handler, sync=False)

    def after_agent(self, state: Any, runtime: Any) -> Update:
        """Store the guards' last edits, and close a run that was stopped.

        :param state: The agent's state.
        :param runtime: LangGraph's runtime, which is not used.
        :return: An update of the state, or None.
        """
        return run_blocking(self._finish(state, sync=True))

    async def aafter_agent(self, state: Any, runtime: Any) -> Update:
        """The async form of `after_agent`.

        :param state: The agent's state.
        :param runtime: LangGraph's runtime, which is not used.
        :return: An update of the state, or None.
        """
        return await self._finish(state, sync=False)

    async def _begin(self, state: Any, *, sync: bool) -> Update:
        with muted():
            run = await self._run(state, sync=sync, begins=True)
        edits = run.history.take_edits(state["messages"])
        if run.turn.stop is None:
            return {"messages": edits} if edits else None
        if run.turn.error is None:
            edits.append(last_words(run.turn, passing=not run.history.shared))
        return {"messages": edits, "jump_to": "end", **_without_old_answer(state)}

    async def _model(
        self, request: ModelRequest[Any], handler: Any, *, sync: bool
    ) -> ExtendedModelResponse[Any]:
        with muted() as callbacks:
            run = await self._run(request.state, sync=sync)
            return await GuardedModelCall(run, callbacks, handler).run(request)

    async def _tool(self, request: ToolCallRequest, handler: Any, *, sync: bool) -> Returned:
        with muted() as callbacks:
            run = await self._run(request.state, sync=sync)
            if not run.asked_model:
                with run.stopping():
                    run.turn.require_tools(tools_of(run, request.runtime.tools))
            call = GuardedToolCall(run, callbacks, request, handler)
            return await PausingCall(run, request, call).run()

    async def _finish(self, state: Any, *, sync: bool) -> Update:
        with muted():
            run = await self._run(state, sync=sync)
        run.unfinished = False
        edits = run.history.take_edits(state["messages"])
        if run.turn.error is not None:
            if not edits:  # otherwise they are stored first, and the run raises as it ends
                raise run.turn.error
        elif run.turn.stop and not is_last_words(state["messages"][-1]):
            edits.append(last_words(run.turn))
        return {"messages": edits} if edits else None

    async def _run(self, state: Any, *, sync: bool, begins: bool = False) -> RunContext:
        """Find or begin the run. After a resume or a jump, any node can be the first."""
        invocation = current_invocation()
        run = invocation.runs.get(self._options) or self._new_run(invocation, sync, begins)
        async with run.opening:
            if not run.admitted:
                await admit(run, invocation.inputs, state["messages"])
                run.admitted = True
        return run

    def _new_run(self, invocation: Invocation, sync: bool, begins: bool) -> RunContext:
        options, config, inputs = self._options, ensure_config(), invocation.inputs
        if not begins and config["metadata"].get("ls_integration") != "langchain_create_agent":
            raise ConfigError(
                "The middleware's hooks only work together, in create_agent. In a graph of your "
                "own, use middleware(bus).tool_node(tools)."
            )
        resumed = not begins and any(_resumes(each.inputs) for each in invocation.lineage())
        run = inputs.claim(options, config) if isinstance(inputs, CheckedInput) else None
        run = run or RunContext(options, config, sync=sync, resumed=resumed)
        run.sync = sync
        is_node = "|" in config["metadata"].get("langgraph_checkpoint_ns", "")
        run.history.shared = is_node and run.turn.run.parent is None
        attach(invocation, options, run)
        return run


def _resumes(inputs: Any) -> bool:
    return inputs is None or isinstance(inputs, Command)


def _without_old_answer(state: Any) -> dict[str, None]:
    return {} if state.get("structured_response") is None else {"structured_response": None}
