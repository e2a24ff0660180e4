"""Follows the tool calls of each reply, for `before_batch`, `after_batch` and stubborn models."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import TYPE_CHECKING

from ._dispatch import dispatch
from ._errors import Denied
from ._events import BatchResult, ToolBatch, ToolResult
from ._messages import ToolCall
from ._records import Hop
from ._verdicts import Deny

if TYPE_CHECKING:
    from ._flow import Flow

MOST_REFUSED_REPLIES = 3


class Batches:
    def __init__(self) -> None:
        self._calls: list[ToolCall] = []
        self._results: list[ToolResult | None] = []
        self._withdrawn: Collection[str] = ()
        self._refused_in_a_row = 0
        #: Why every call of the open batch is refused.
        self.refusal: Denied | None = None
        #: Whether calls that follow no reply form a batch, as they do in a resumed run.
        self.adopts_strays = False
        self._announced = False

    async def open(self, flow: Flow, calls: Sequence[ToolCall], withdrawn: Collection[str]) -> None:
        """`withdrawn` are the tools that a guard hid from the model that made `calls`."""
        try:
            await dispatch(flow, "before_batch", ToolBatch(calls))
        except Denied as denied:
            if denied.verdict.halt:
                raise
            self.refusal = denied
        self._calls, self._results = list(calls), [None] * len(calls)
        self._withdrawn, self._announced = withdrawn, True

    def admit(self, flow: Flow, call: ToolCall) -> None:
        if self.refusal is not None:
            raise self.refusal
        if call.name in self._withdrawn:
            verdict = Deny("tool_withdrawn", "This tool is not available now.")
            raise flow.refuse(verdict, "before_tool", call)

    async def note(self, flow: Flow, call: ToolCall, result: ToolResult) -> None:
        """Take the result of `call`, and close the batch if it was the last."""
        if not self._announced:
            if self.adopts_strays:
                self._calls.append(call)
                self._results.append(result)
            return
        waiting = [index for index, noted in enumerate(self._results) if noted is None]
        # Some providers give no ids, or the same one twice.
        same_tool = [index for index in waiting if self._calls[index].name == call.name]
        same_id = [index for index in same_tool if self._calls[index].id == call.id]
        if places := same_id or same_tool:
            self._results[places[0]] = result
            if len(waiting) == 1:
                await self.close(flow)

    async def close(self, flow: Flow) -> None:
        """Run `after_batch`. What it denies, or one refused reply too many, stops the run."""
        if not self._calls:
            return
        results = [
            result or ToolResult(call, error=self.refusal or LookupError("The tool did not run."))
            for call, result in zip(self._calls, self._results, strict=True)
        ]
        self._calls, self._results, self._withdrawn = [], [], ()
        self.refusal, self._announced = None, False
        if flow.stop is not None and not isinstance(flow.stop, Denied):
            return
        with suppress(Denied):  # it is in `flow.stop`, and the batch's results still stand
            await dispatch(flow, "after_batch", BatchResult(results))
        denials = [result.error for result in results if isinstance(result.error, Denied)]
        self._refused_in_a_row = self._refused_in_a_row + 1 if len(denials) == len(results) else 0
        if self._refused_in_a_row >= MOST_REFUSED_REPLIES and flow.stop is None:
            flow.stop = denials[-1]
            flow.record("halt", None, [Hop("bus", "deny", 0, "repeated_denials")])
