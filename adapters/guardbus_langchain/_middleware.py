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
from ._request import tools_of
from ._setup import AGENT
from ._tool_node import tool_node
from ._tool_result import Returned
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
    """Put an agent behind `bus`: `create_agent(..., middleware=[..., middleware(bus)])`.

    The session is the config's `thread_id`. `tags` is a mapping, or a function of the run's
    config. `other_tools` are tools that guards name but that other agents have. `hosted_tools` and
    `service_history` accept tools, and a conversation, that stay with the provider.
    `unchecked` are the hooks that a `tool_node` may go without. Raises `ConfigError` for a wrong
    option.
    """
    given = bus, on_deny, tags, other_tools, hosted_tools, service_history
    return BusMiddleware(Options(*given, unchecked=unchecked, host=AGENT))


class BusMiddleware(AgentMiddleware[Any, Any, Any]):
    """What `middleware()` gives. It holds no run's data, so agents and threads can share it."""

    def __init__(self, options: Options) -> None:
        self._options = options

    @property
    def name(self) -> str:
        return "guardbus"

    def check_input(
        self, inputs: Mapping[str, Any], config: RunnableConfig | None = None
    ) -> dict[str, Any]:
        """`inputs` as `on_input` leaves it, for `invoke` with the same `config`. Raises `Denied`.

        LangGraph checkpoints its input before any middleware runs. This keeps the raw input out.
        """
        return run_blocking(self.acheck_input(inputs, config))

    async def acheck_input(
        self, inputs: Mapping[str, Any], config: RunnableConfig | None = None
    ) -> dict[str, Any]:
        """As `check_input`, for `ainvoke` and `astream`."""
        return await check_ahead(
            RunContext(self._options, ensure_config(config), sync=False), inputs
        )

    def tool_node(
        self, tools: Sequence[BaseTool | Callable[..., Any]], *, name: str = "tools"
    ) -> ToolNode:
        """A `ToolNode` behind the bus. Raises `ConfigError` if a guard needs to see more."""
        return tool_node(self._options, tools, name)

    @hook_config(can_jump_to=["end"])
    def before_agent(self, state: Any, runtime: Any) -> Update:
        return run_blocking(self._begin(state, sync=True))

    @hook_config(can_jump_to=["end"])
    async def abefore_agent(self, state: Any, runtime: Any) -> Update:
        return await self._begin(state, sync=False)

    def wrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return run_blocking(self._model(request, in_thread(handler), sync=True))

    async def awrap_model_call(self, request: ModelRequest[Any], handler: Any) -> Any:
        return await self._model(request, handler, sync=False)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return run_blocking(self._tool(request, in_thread(handler), sync=True))

    async def awrap_tool_call(self, request: ToolCallRequest, handler: Any) -> Any:
        return await self._tool(request, handler, sync=False)

    def after_agent(self, state: Any, runtime: Any) -> Update:
        return run_blocking(self._finish(state, sync=True))

    async def aafter_agent(self, state: Any, runtime: Any) -> Update:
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
        """The run of this invocation. After a resume or a jump, it begins in any node."""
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
