"""A guarded `ToolNode`, for a graph that is built by hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from guardbus import ConfigError, Guard, ModelCall
from guardbus.adapter import Options, Paused, Turn

from . import _bridge
from ._callbacks import unheard
from ._graphs import attach, current_invocation
from ._run import GraphRun
from ._tool_call import GuardedToolCall, Handler
from ._tool_result import Returned

_OUT_OF_REACH = (
    "on_input",
    "on_memory",
    "before_model",
    "around_model",
    "after_model",
    "on_output",
    "before_batch",
    "after_batch",
)


def tool_node(
    options: Options, tools: Sequence[BaseTool | Callable[..., Any]], name: str
) -> ToolNode:
    def wrap(request: ToolCallRequest, handler: Any) -> Returned:
        return _bridge.wait(_call(options, request, _bridge.threaded(handler), sync=True))

    async def awrap(request: ToolCallRequest, handler: Any) -> Returned:
        return await _call(options, request, handler, sync=False)

    node = ToolNode(tools, name=name, wrap_tool_call=wrap, awrap_tool_call=awrap)
    turn = Turn(options.bus)  # never started: it only answers questions about the chain
    unreached = [f"{guard}.{hook}" for hook in _OUT_OF_REACH for guard in turn.guards_on(hook)]
    unreached += [
        f"{guard.guard_options.name or type(guard).__name__}.reserve"
        for guard in filter(_reserves_for_models, options.bus.guards)
    ]
    if unreached:
        raise ConfigError(
            f"A tool node sees tool calls only, so {', '.join(unreached)} would never run on the "
            "rest. Give the node a bus of tool guards, or make create_agent(..., "
            "middleware=[middleware(bus)]) a node of the graph."
        )
    turn.require_tools(node.tools_by_name, elsewhere=options.other_tools)
    return node


def _reserves_for_models(guard: Guard) -> bool:
    reserves = getattr(guard.reserve, "__func__", None) is not Guard.reserve
    enforced = guard.uses_hook("reserve") and not guard.guard_options.shadow
    return reserves and enforced and ModelCall in guard.reserves_for


async def _call(
    options: Options, request: ToolCallRequest, handler: Handler, *, sync: bool
) -> Returned:
    invocation = current_invocation()
    if (run := invocation.runs.get(options)) is None:
        tools = [tool.name for tool in request.runtime.tools]
        run = GraphRun(options, ensure_config(), sync=sync, tools=tools)
        run.unfinished = False
        attach(invocation, options, run)
    try:
        with unheard() as audience:
            async with run.opening:
                await run.start()
            call = GuardedToolCall(run, audience, request, handler)
            returned = await call.run(None, may_answer=False)
    except GraphBubbleUp:
        run.unfinished = True
        raise
    except Paused:
        reason = (
            'approver="pause" needs create_agent: a resumed ToolNode would run the other calls of '
            "its batch again. Use an inline approver here."
        )
        raise run.turn.fail(ConfigError(reason)) from None
    if run.turn.stop:  # there is no reply to put it in
        raise run.turn.stop
    return returned
