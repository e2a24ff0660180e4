"""A guarded `ToolNode`, for a graph that is built by hand."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from langchain_core.runnables import ensure_config
from langchain_core.tools import BaseTool
from langgraph.errors import GraphBubbleUp
from langgraph.prebuilt import ToolNode
from langgraph.prebuilt.tool_node import ToolCallRequest

from guardbus.adapter import Options, Turn, in_thread, run_blocking

from ._callbacks import muted
from ._context import RunContext
from ._invocations import attach, current_invocation
from ._requests import read_tool, tools_of
from ._results import Returned
from ._setup import TOOL_NODE
from ._tools import GuardedToolCall, Handler


def tool_node(
    options: Options, tools: Sequence[BaseTool | Callable[..., Any]], name: str
) -> ToolNode:
    own = replace(options, host=TOOL_NODE)

    def wrap(request: ToolCallRequest, handler: Any) -> Returned:
        return run_blocking(_call(options, own, request, in_thread(handler), sync=True))

    async def awrap(request: ToolCallRequest, handler: Any) -> Returned:
        return await _call(options, own, request, handler, sync=False)

    node = ToolNode(tools, name=name, wrap_tool_call=wrap, awrap_tool_call=awrap)
    Turn(own).require_tools([*map(read_tool, node.tools_by_name.values())])
    return node


async def _call(
    owner: object, options: Options, request: ToolCallRequest, handler: Handler, *, sync: bool
) -> Returned:
    """Guard one call. All tool nodes of one middleware, the `owner`, share a run."""
    invocation = current_invocation()
    if (run := invocation.runs.get(owner)) is None:
        run = RunContext(options, ensure_config(), sync=sync)
        run.turn.require_tools(tools_of(run, request.runtime.tools))
        run.turn.forbid_pause(
            "in a tool node, because resuming would run the reply's other tool calls again",
            "Use create_agent, or",
        )
        run.unfinished = False
        attach(invocation, owner, run)
    try:
        with muted() as callbacks:
            async with run.opening:
                await run.start()
            call = GuardedToolCall(run, callbacks, request, handler)
            returned = await call.run(None, may_answer=False)
    except GraphBubbleUp:
        run.unfinished = True
        raise
    if run.turn.stop:  # a tool node has no reply that could carry the denial
        raise run.turn.stop
    return returned
