"""Controls what the caller's callbacks receive from a tool, and records what the tool did."""

from __future__ import annotations

import asyncio
from collections.abc import Mapping
from typing import Any
from uuid import UUID

from langchain_core.callbacks import (
    AsyncCallbackHandler,
    AsyncCallbackManager,
    AsyncCallbackManagerForToolRun,
    BaseCallbackHandler,
)
from langchain_core.messages import ToolMessage
from langgraph.prebuilt.tool_node import ToolCallRequest

from guardbus import ConfigError, Fail, Ok
from guardbus.adapter import as_text, identical

from ._callbacks import NodeCallbacks


class ToolRecorder(BaseCallbackHandler):
    """Records what a `ToolMessage` hides: the arguments, an exception, `Ok` and `Fail`."""

    run_inline = True
    raise_error = True

    def __init__(self, args: Mapping[str, Any], noted: list[Ok[Any] | Fail]) -> None:
        self._args = args
        self._noted = noted
        self._run_id: UUID | None = None
        self.error: BaseException | None = None

    def on_tool_start(self, *_: Any, run_id: UUID, inputs: Any = None, **__: Any) -> None:
        if self._run_id is not None:  # a tool that the tool calls
            return
        self._run_id, self.error, given = run_id, None, inputs or {}
        if not all(identical(given.get(name, value), value) for name, value in self._args.items()):
            self._run_id = None
            self.error = ConfigError(
                "A middleware that is listed after guardbus changed a tool's arguments after they "
                "were checked. Put middleware(bus) last in the list."
            )
            raise self.error

    def on_tool_error(self, error: BaseException, *, run_id: UUID, **_: Any) -> None:
        if run_id == self._run_id:
            self._run_id, self.error = None, error

    def on_tool_end(self, output: Any, *, run_id: UUID, **_: Any) -> None:
        if run_id != self._run_id:
            return
        self._run_id = None
        if not (isinstance(output, ToolMessage) and self._noted):
            return
        if output.content == str(returned := self._noted[-1]):
            output.content = as_text(returned.to_dict())
            if isinstance(returned, Fail):
                self.error, output.status = returned, "error"


class ToolEvents:
    """Sends a tool's events to the caller. With `held`, only its start and its checked result."""

    def __init__(self, callbacks: NodeCallbacks, request: ToolCallRequest, *, held: bool) -> None:
        self._callbacks = callbacks
        self._request = request
        self._held = held and bool(callbacks.handlers)
        self._announced: AsyncCallbackManagerForToolRun | None = None

    async def begin(self, recorder: ToolRecorder) -> None:
        """Set the callbacks of the next attempt."""
        callbacks = self._callbacks
        if self._held:
            # In a task of its own, or the tool would inherit a writer for its output deltas.
            self._announced = self._announced or await asyncio.create_task(self._announce())
            manager = callbacks.replaced_by(_CustomEvents(self._announced))
        else:
            manager = callbacks.manager.copy()
        manager.handlers.insert(0, recorder)
        # The node gives the tool this very dict, whatever request a wrapper passes on.
        self._request.runtime.config["callbacks"] = manager

    async def end(self, returned: Any) -> None:
        if self._announced:
            await self._announced.on_tool_end(returned, name=self._request.tool_call["name"])

    async def fail(self, error: BaseException) -> None:
        if self._announced:
            await self._announced.on_tool_error(error, tool_call_id=self._request.tool_call["id"])

    async def _announce(self) -> AsyncCallbackManagerForToolRun:
        call, tool, node = self._request.tool_call, self._request.tool, self._callbacks.manager
        manager = AsyncCallbackManager(
            self._callbacks.handlers,
            self._callbacks.handlers,
            node.parent_run_id,
            tags=[*node.tags, *((tool and tool.tags) or ())],
            metadata={
                **node.metadata,
                **self._request.runtime.config.get("metadata", {}),
                **((tool and tool.metadata) or {}),
            },
        )
        return await manager.on_tool_start(
            {"name": call["name"], "description": tool.description if tool else ""},
            str(call["args"]),
            inputs=call["args"],
            tool_call_id=call["id"],
        )


class _CustomEvents(AsyncCallbackHandler):
    """Passes on custom events, which a tool sends on purpose."""

    ignore_llm = ignore_chat_model = ignore_chain = ignore_agent = ignore_retriever = True

    def __init__(self, tool_run: AsyncCallbackManagerForToolRun) -> None:
        self._tool_run = tool_run

    async def on_custom_event(self, name: str, data: Any, **about: Any) -> None:
        run = self._tool_run
        manager = AsyncCallbackManager(run.handlers, tags=run.tags, metadata=run.metadata)
        await manager.on_custom_event(name, data, run.run_id)
