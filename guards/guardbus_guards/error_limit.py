"""Stops a run in which calls keep failing."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass, replace

from guardbus import BatchResult, Denied, Deny, Failure, Guard, Run, ToolBatch, ToolCall, ToolResult

from . import _options as options

__all__ = ["ErrorLimit"]


@dataclass(frozen=True, slots=True)
class _Tally:
    in_a_row: int = 0
    total: int = 0
    in_batch: bool = False
    #: The tool failures since the last batch that `on_error` has already counted.
    reported: int = 0

    def plus(self, failures: int) -> _Tally:
        return replace(self, in_a_row=self.in_a_row + failures, total=self.total + failures)


class ErrorLimit(Guard):
    """Stops a run in which calls keep failing.

    Failed model calls and failed tool calls both count, once each however often they were retried.
    A denied call is neither a failure nor a success. When a limit is reached, the current batch of
    tool calls finishes, and the run ends with a denial whose code is `error_limit`.

    :param limit: Stop after this many failed calls in a row. The count goes back to zero when every
        call of a batch succeeds.
    :param total: Stop after this many failed calls in the whole run. `None` sets no such limit.
    :raises ConfigError: If an option is not a whole number of 1 or more.
    """

    def __init__(self, limit: int = 3, *, total: int | None = None) -> None:
        self._limit = options.count(limit, "limit")
        self._total = None if total is None else options.count(total, "total")

    def describe_settings(self) -> Mapping[str, object]:
        return {"limit": self._limit, "total": self._total}

    def before_batch(self, batch: ToolBatch, run: Run, /) -> None:
        run.state.update(_Tally, lambda tally: replace(tally, in_batch=True, reported=0))

    def after_tool(self, result: ToolResult, run: Run, /) -> None:
        # A hand-written loop may make calls that follow no reply. Each is a batch of its own.
        tally = run.state.get(_Tally)
        if result.error is None and tally.in_a_row and not tally.in_batch:
            run.state.update(_Tally, lambda tally: replace(tally, in_a_row=0))

    def on_error(self, failure: Failure, run: Run, /) -> Deny | None:
        of_tool = isinstance(failure.call, ToolCall)
        tally = run.state.update(
            _Tally, lambda tally: replace(tally.plus(1), reported=tally.reported + of_tool)
        )
        # Denying now would interrupt the other calls of the batch, so `after_batch` decides.
        return None if of_tool and tally.in_batch else self._verdict(tally)

    def after_batch(self, batch: BatchResult, run: Run, /) -> Deny | None:
        errors = [result.error for result in batch.results]
        failures = sum(error is not None and not isinstance(error, Denied) for error in errors)

        def close(tally: _Tally) -> _Tally:
            # Calls of tools that do not exist fail without reaching `on_error`.
            tally = tally.plus(max(0, failures - tally.reported))
            return _Tally(0 if batch.all_succeeded else tally.in_a_row, tally.total)

        return self._verdict(run.state.update(_Tally, close))

    def _verdict(self, tally: _Tally) -> Deny | None:
        if tally.in_a_row >= self._limit:
            why = f"{tally.in_a_row} in a row"
        elif self._total is not None and tally.total >= self._total:
            why = f"{tally.total} in all"
        else:
            return None
        return Deny(
            "error_limit",
            f"The run was stopped because too many calls failed ({why}).",
            halt=True,
            details={"in_a_row": tally.in_a_row, "total": tally.total},
        )
