"""A tool call in two steps, for a framework that calls back before and after a tool."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from typing import Any, TypeAlias

import anyio

from guardbus._calls.attempts import NotStarted
from guardbus._types.events import ToolResult
from guardbus._types.messages import ToolCall
from guardbus.adapter._background import Background
from guardbus.adapter._host import Host

Invoke: TypeAlias = Callable[[ToolCall], Awaitable[Any]]
#: Makes the guarded call. It takes `invoke`, and a function that says whether `invoke` may repeat.
Guarded: TypeAlias = Callable[[Invoke, Callable[[], bool]], Awaitable[ToolResult]]


class PendingTool:
    """A tool call that the guards have checked, and that waits for the tool to run.

    `Turn.begin_tool` returns this object; do not create it yourself. If `result` is set, the tool
    must not run, and the model gets that result. Otherwise the call has its approvals and
    reservations, and the adapter must call `finish`, `run` or `abandon`.

    :ivar call: The call, with the arguments that the tool must get.
    """

    def __init__(self, host: Host | None, call: ToolCall, guarded: Guarded) -> None:
        self.call = call
        self._decided = anyio.Event()
        self._handed_over = anyio.Event()
        self._invoke: Invoke | None = None
        self._repeatable = False
        self._work = Background(
            host, lambda: guarded(self._attempt, lambda: self._repeatable), self._decided.set
        )

    @property
    def result(self) -> ToolResult | None:
        """The result to give to the model, or `None` while the call is pending."""
        return self._work.result() if self._work.done else None

    async def finish(self, value: Any = None, *, error: Exception | None = None) -> ToolResult:
        """Report that the framework has run the tool. Guards cannot retry the call.

        :param value: The tool's return value, or a `ToolResult`.
        :param error: The tool's exception, if the tool failed.
        :return: The result to give to the model, as from `Turn.tool`.
        """

        async def report(call: ToolCall) -> Any:
            if error is not None:
                raise error
            return value

        return await self._hand_over(report, repeatable=False)

    async def run(self, invoke: Invoke) -> ToolResult:
        """Run the tool under the guards' control, so that they can retry the call.

        :param invoke: An async function that runs the tool, as in `Turn.tool`.
        :return: The result to give to the model, as from `Turn.tool`.
        """
        return await self._hand_over(invoke, repeatable=True)

    async def abandon(self) -> ToolResult:
        """Report that the framework will not run the tool. Nothing is charged for the call.

        :return: A failed result, which says that the tool did not run.
        """
        error = LookupError("The framework did not run the tool.")
        return await self.finish(error=NotStarted(error))

    async def _hand_over(self, invoke: Invoke, *, repeatable: bool) -> ToolResult:
        if self._invoke is None:
            self._invoke, self._repeatable = invoke, repeatable
            self._handed_over.set()
        return await self._work.wait()

    async def _attempt(self, call: ToolCall) -> Any:
        self.call = call
        self._decided.set()
        if self._invoke is None:
            await self._handed_over.wait()
        assert self._invoke is not None
        return await self._invoke(call)


class OpenTool(PendingTool):
    """A `PendingTool` with the methods that only `Turn` calls."""

    async def decide(self) -> None:
        """Wait until the call may run or has been refused. Raises `Paused`."""
        try:
            await self._decided.wait()
        except BaseException:
            await self.cancel()
            raise
        if self._work.done:
            self._work.result()

    async def cancel(self) -> None:
        """Settle the call with an unknown outcome, because the framework never reported one."""
        await self._work.cancel()
