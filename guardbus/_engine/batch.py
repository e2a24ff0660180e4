"""The state of the tool calls that one reply asked for."""

from __future__ import annotations

from collections.abc import Collection, Sequence

from guardbus._types.errors import Denied
from guardbus._types.events import ToolResult
from guardbus._types.messages import ToolCall


class Batch:
    """The tool calls of the last reply, and their results so far.

    With `adopts_strays`, calls that follow no reply also form a batch. A resumed run starts with
    such calls.
    """

    def __init__(self, *, adopts_strays: bool) -> None:
        self._adopts_strays = adopts_strays
        self._announced = False
        self._calls: list[ToolCall] = []
        self._results: list[ToolResult | None] = []
        #: The tools that a guard hid from the model that made the calls.
        self.withdrawn: frozenset[str] = frozenset()
        #: The denial that refuses every call of the batch, if any.
        self.refusal: Denied | None = None
        self.refused_in_a_row = 0

    def open(self, calls: Sequence[ToolCall]) -> None:
        self._calls, self._results, self._announced = list(calls), [None] * len(calls), True

    def restrict(self, withdrawn: Collection[str] = (), refusal: Denied | None = None) -> None:
        self.withdrawn = self.withdrawn.union(withdrawn)
        self.refusal = refusal or self.refusal

    def add_result(self, call: ToolCall, result: ToolResult) -> bool:
        """Store a call's result. Return True if no other call of the batch lacks a result."""
        if not self._announced:
            if self._adopts_strays:
                self._calls.append(call)
                self._results.append(result)
            return False
        waiting = [index for index, noted in enumerate(self._results) if noted is None]
        ids = {at: self._calls[at].id for at in waiting if self._calls[at].name == call.name}
        # Some providers give no ids, or the same one twice. A call with another id is not of this
        # batch: a tool may have made it.
        places = [at for at, id in ids.items() if id == call.id] or [
            at for at, id in ids.items() if not (id and call.id)
        ]
        if places:
            self._results[places[0]] = result
        return bool(places) and len(waiting) == 1

    def close(self) -> list[ToolResult]:
        """Return a result for every call, and reset the batch and its restrictions."""
        refusal, self.refusal, self.withdrawn = self.refusal, None, frozenset()
        if not self._calls:
            return []
        results, refused = [], True
        for call, noted in zip(self._calls, self._results, strict=True):
            result = noted or ToolResult(
                call, error=refusal or LookupError("The tool did not run.")
            )
            refused = refused and isinstance(result.error, Denied)
            results.append(result)
        self._calls, self._results, self._announced = [], [], False
        self.refused_in_a_row = self.refused_in_a_row + 1 if refused else 0
        return results
