"""What the hooks of one run share."""

from __future__ import annotations

import asyncio
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import anyio
from pydantic_ai import ApprovalRequired, CallDeferred, ToolDefinition
from pydantic_ai.exceptions import RunCancelled
from pydantic_ai.messages import ModelMessage
from pydantic_graph import GraphRunContext

from guardbus import Approval, ConfigError, Tool
from guardbus.adapter import Host, Options, Turn

HOST = Host(
    "guardbus_pydantic_ai",
    signals=(ApprovalRequired, CallDeferred, RunCancelled),
    spawn=asyncio.create_task,
)
#: The key of our data in the metadata of a reply, and of a request for approval.
KEY = "guardbus"


@dataclass(eq=False, repr=False)
class RunContext:
    options: Options
    turn: Turn
    graph: GraphRunContext[Any, Any]
    #: Whether another capability may answer deferred calls within the run.
    has_handler: bool
    #: Our open requests for approval, by call id: see `_pause`.
    requests: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: By call id, the answer that the run was resumed with, or None if there is none yet.
    answers: dict[str, Approval | None] = field(default_factory=dict)
    #: The loaded history, and what `on_memory` made of it.
    memory: tuple[list[ModelMessage], list[ModelMessage]] | None = None
    #: The ids of the last reply's calls whose results were checked, and the checked prompts.
    seen_results: set[str] = field(default_factory=set)
    seen_prompts: list[Any] = field(default_factory=list)
    output_tools: frozenset[str] = frozenset()
    #: True from a request's creation until it reaches the guarded model.
    awaits_request: bool = False
    knows_tools: bool = False
    closed: bool = False
    _working: dict[asyncio.Future[None], Any] = field(default_factory=dict)
    _over: bool = False

    @contextmanager
    def working(self) -> Iterator[None]:
        """Track a use of the turn. The framework ends a cancelled run before its tasks end."""
        if self._over:
            raise asyncio.CancelledError
        done = asyncio.get_running_loop().create_future()
        self._working[done] = asyncio.current_task()
        try:
            yield
        finally:
            del self._working[done]
            done.set_result(None)

    async def stop_work(self) -> None:
        """Cancel the calls in progress, and wait until their reservations are settled."""
        self._over = True
        for task in self._working.values():
            if not task.cancelling():
                task.cancel()
        if self._working:
            with anyio.CancelScope(shield=True):
                await asyncio.wait(list(self._working))

    def require_tools(self, tools: Iterable[ToolDefinition], hosted: Iterable[str] = ()) -> None:
        """`hosted` are the provider's own tools. The application runs external ones by itself."""
        tools, names = list(tools), None
        if not self.knows_tools:
            self.knows_tools = True
            names = [read_tool(tool) for tool in tools if tool.kind != "output"]
            names += self._output_functions()
        external = [tool.name for tool in tools if tool.kind == "external"]
        self.turn.require_tools(names, hosted=[*hosted, *external])
        if not (self.has_handler or self.graph.deps.output_schema.allows_deferred_tools):
            self.turn.forbid_pause(
                "in a run whose output_type does not allow a pause",
                "Add DeferredToolRequests, as in output_type=[str, DeferredToolRequests], or use",
            )

    def require_pause(self) -> None:
        """Stop the run, which withdraws its requests, unless its output can be a pause."""
        if not self.graph.deps.output_schema.allows_deferred_tools:
            raise self.turn.fail(
                ConfigError(
                    "The bus's approver pauses a run when a guard asks, but this run's output_type "
                    "does not allow a pause. Add DeferredToolRequests, as in output_type=[str, "
                    "DeferredToolRequests], or answer every request in a HandleDeferredToolCalls "
                    "capability."
                )
            )

    def _output_functions(self) -> list[Tool]:
        schema = self.graph.deps.output_schema
        processors = dict(schema.toolset.processors) if schema.toolset else {}
        if schema.text_processor:
            processors[""] = schema.text_processor
        outputs = {name: each.get_output_context(schema) for name, each in processors.items()}
        return [
            Tool(output_name(name, output), "", output.object_def and output.object_def.json_schema)
            for name, output in outputs.items()
            if output.has_function
        ]


def read_tool(tool: ToolDefinition) -> Tool:
    return Tool(tool.name, tool.description or "", tool.parameters_json_schema)


def output_name(tool: str, output: Any) -> str:
    """An output function goes by its own name, unless the application has named its tool."""
    named = tool and not tool.startswith("final_result")
    return tool if named else output.function_name or "final_result"
