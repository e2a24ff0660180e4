"""A tool call in two steps, for a host that calls back before and after it."""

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
#: Makes the whole guarded call, given its `invoke` and a test of whether that may be repeated.
Guarded: TypeAlias = Callable[[Invoke, Callable[[], bool]], Awaitable[ToolResult]]


class PendingTool:
    """A call that `Turn.begin_tool` has checked.

    If `result` is set, the tool must not run, and the model gets that result. Otherwise the call
    has its approvals and reservations, and waits for one of `finish`, `run` and `abandon`.
    """

    def __init__(self, host: Host | None, call: ToolCall, guarded: Guarded) -> None:
        #: The call with the arguments that the tool must get.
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
        """What the model gets, if the call has ended."""
        return self._work.result() if self._work.done else None

    async def finish(self, value: Any = None, *, error: Exception | None = None) -> ToolResult:
        """The host has run the tool, which gave `value` or raised `error`. It is not repeated.

        Gives the result for the model, as `Turn.tool` does.
        """

        async def report(call: ToolCall) -> Any:
            if error is not None:
                raise error
            return value

        return await self._hand_over(report, repeatable=False)

    async def run(self, invoke: Invoke) -> ToolResult:
        """Run the tool with `invoke`, as often as a guard retries it, and give its result."""
        return await self._hand_over(invoke, repeatable=True)

    async def abandon(self) -> ToolResult:
        """The host will not run the tool after all, so nothing is charged for it."""
        return await self.finish(error=NotStarted(LookupError("The host did not run the tool.")))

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
    """A pending call as its turn sees it."""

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
        """The host never said how it ended, so it is settled as unknown."""
        await self._work.cancel()
