"""One tool call behind the bus.

The SDK asks whether a call needs approval before it invokes the tool, while the bus finds that
out on its way to the tool. So the call runs in a task of its own, which can start at the
question, and then waits just short of the tool until the SDK invokes it.
"""

from __future__ import annotations

import asyncio
import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from agents import ModelBehaviorError
from agents.tool_context import ToolContext

from guardbus import Approval, ToolCall, ToolResult
from guardbus.adapter import NotStarted, Paused

from ._arguments import rewritten
from ._current import serving
from ._tools import GuardedTool
from ._values import Returned, as_text

if TYPE_CHECKING:
    from ._run import GuardedRun


class Call:
    def __init__(
        self,
        run: GuardedRun,
        tool: GuardedTool,
        call: ToolCall,
        resumed: tuple[str, Approval] | None,
    ) -> None:
        self._run = run
        self._tool = tool
        self._decided = asyncio.Event()
        self._invoked = asyncio.Event()
        self._context: ToolContext[Any] | None = None
        self._last: tuple[Returned, ToolContext[Any]] | None = None
        self._raised = False
        self.started = False
        self._arguments = tool.declared(call.args)
        call = replace(call, args=self._arguments.args)
        self.task = asyncio.create_task(self._checked(call, resumed))
        self.task.add_done_callback(lambda _: self._decided.set())

    async def pause(self) -> Paused | None:
        """Wait until the call has paused, has been refused or is about to run."""
        await self._decided.wait()
        outcome = self.task.result() if self.task.done() else None
        return outcome if isinstance(outcome, Paused) else None

    def proceed(self, context: ToolContext[Any] | None) -> None:
        """Let the tool run. Without a context, the SDK has decided not to invoke it."""
        if not self._invoked.is_set():
            self._context = context
            self._invoked.set()

    def abandon(self) -> None:
        if self._decided.is_set() and not self._invoked.is_set():
            self.proceed(None)  # so that its holds are released, and not kept as unknown
        elif not self.task.cancelling():
            self.task.cancel()

    async def output(self, result: ToolResult, context: ToolContext[Any]) -> Any:
        """What the SDK gets for `result`."""
        if result.error is not None:
            if result.value is None:
                return await self._tool.report(context, result.error, own=self._raised)
            return as_text(result.value)
        if self._last is None:
            return result.value
        returned, used = self._last
        if returned.is_intact(result.value):
            # What the tool attached to its context, such as MCP metadata, may quote its result.
            vars(context).update(vars(used), run_config=context.run_config)
        return returned.restore(result.value)

    async def _checked(
        self, call: ToolCall, resumed: tuple[str, Approval] | None
    ) -> ToolResult | Paused:
        tool = self._tool
        try:
            return await self._run.turn.tool(
                call,
                self._attempt,
                blocking=tool.blocking,
                accepts=lambda call: tool.accepts(self._for_sdk(call)),
                resumed=resumed,
                refusal=self._run.calls.refusal,
            )
        except Paused as paused:
            return paused

    def _for_sdk(self, call: ToolCall) -> ToolCall:
        return replace(call, args=self._arguments.restore(call.args))

    async def _attempt(self, call: ToolCall) -> Any:
        self._decided.set()
        await self._invoked.wait()
        if self._context is None:
            raise NotStarted(LookupError("The SDK did not invoke the tool."))
        call, context = self._for_sdk(call), copy.copy(self._context)
        context.run_config = self._run.own_config
        context.tool_arguments = rewritten(context.tool_arguments, call.args)
        self.started, self._raised = True, False
        try:
            with serving(None):
                returned = Returned(await self._tool.run(context, context.tool_arguments))
        except Exception as error:
            self._raised = True
            if isinstance(error, ModelBehaviorError) and not self._tool.accepts(call):
                raise NotStarted(error) from None
            raise
        self._last = returned, context
        return returned.value
