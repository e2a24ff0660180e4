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
    """Keeps the text of a tool's exception from the model.

    When a tool raises an exception, the model receives `{"error": {...}}` with the code
    `tool_error`. The original exception stays in `result.error`, and is passed to every `on_error`
    hook.

    :param formatter: A synchronous function that takes the exception and returns the message for
        the model, or a `Fail`. By default the message names only the exception's type.
    :raises ConfigError: If `formatter` is not a synchronous function.
    """

    def __init__(self, *, formatter: Callable[[Exception], Fail | str] = _by_type) -> None:
        if not callable(formatter) or inspect.iscoroutinefunction(formatter):
            raise ConfigError(
                "formatter= takes a synchronous function that turns an exception into a message."
            )
        self._formatter = formatter

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run, /
    ) -> ToolResult:
        # Around hooks finish before any `after_tool` check, so no check sees the exception's text.
        return self._safe(await proceed(call))

    def after_tool(self, result: ToolResult, run: Run, /) -> Rewrite | None:
        # An outer around hook or an earlier check may have produced a failure since then.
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
            raise GuardFailed(
                f"its formatter returned {type(told).__name__}. Return a str or a Fail."
            )
        return replace(result, value=told.to_dict(), extras=())
