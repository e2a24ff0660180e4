"""A tool's value as an event, and back."""

from __future__ import annotations

from typing import Any

import pydantic_ai as ai

from guardbus import ConfigError, Denied, GuardFailed, ToolCall, ToolResult
from guardbus.adapter import as_text

from ._codec import RESULTS
from ._context import RunContext


def read_result(run: RunContext, call: ToolCall, value: Any) -> ToolResult:
    return RESULTS.read_result(call, [_wrapped(value)] if run.turn.reads_results else [])


def write_result(run: RunContext, value: Any, result: ToolResult) -> Any:
    """`value` as the guards left it in `result`: `value` itself if they changed nothing."""
    if result.error is not None:
        refused = isinstance(result.error, Denied | GuardFailed | ConfigError)
        return ai.ToolDenied(as_text(result)) if refused else as_text(result)
    if not run.turn.reads_results:
        return value
    try:
        [written] = run.turn.write_result([original := _wrapped(value)], result, RESULTS)
    except Denied as denied:
        return ai.ToolDenied(as_text(denied.verdict))
    if written is original:
        return value
    return written if isinstance(value, ai.ToolReturn) else written.return_value


def _wrapped(value: Any) -> ai.ToolReturn[Any]:
    return value if isinstance(value, ai.ToolReturn) else ai.ToolReturn(value)
