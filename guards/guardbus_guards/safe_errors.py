"""Keeps the text of a tool's exception from the model."""

from __future__ import annotations

import inspect
from collections.abc import Callable
from dataclasses import replace

from guardbus import (
    ConfigError,
    Fail,
    Guard,
    GuardFailed,
    Proceed,
    Rewrite,
    Run,
    ToolCall,
    ToolResult,
)

__all__ = ["SafeErrors"]


def _by_type(error: Exception) -> str:
    return f"The tool failed with {type(error).__name__}."


class SafeErrors(Guard):
    """Gives the model `{"error": {...}}` in place of an exception that a tool did not handle.

    `formatter(error)` returns the message, or a `Fail`. The default names only the error's type.
    The exception itself stays in `result.error`, and goes to every `on_error` hook.
    """

    def __init__(self, *, formatter: Callable[[Exception], Fail | str] = _by_type) -> None:
        if not callable(formatter) or inspect.iscoroutinefunction(formatter):
            raise ConfigError("formatter= takes a plain function from an exception to a message.")
        self._formatter = formatter

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run, /
    ) -> ToolResult:
        # Here, so that no check reads the exception's text, wherever this guard is in the list.
        return self._safe(await proceed(call))

    def after_tool(self, result: ToolResult, run: Run, /) -> Rewrite | None:
        # And here, for a failure that an outer around hook or an earlier check made.
        safe = self._safe(result)
        return None if safe is result else Rewrite(safe)

    def _safe(self, result: ToolResult) -> ToolResult:
        error = result.error
        if error is None or result.value is not None:
            return result
        told = error if isinstance(error, Fail) else self._formatter(error)
        if isinstance(told, str):
            told = Fail(told, code="tool_error")
        if not isinstance(told, Fail):
            raise GuardFailed(f"its formatter gave {type(told).__name__}. Return a str or a Fail.")
        return replace(result, value=told.to_dict(), extras=())
