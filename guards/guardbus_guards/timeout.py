"""A time limit for model and tool calls."""

from __future__ import annotations

from collections.abc import Mapping

import anyio

from guardbus import ConfigError, Guard, ModelCall, ModelResult, Proceed, Run, ToolCall, ToolResult

from . import _options as options
from ._outcome_unknown import outcome_unknown

__all__ = ["Timeout"]


class Timeout(Guard):
    """Cancels a model call or a tool call that takes too long.

    The call fails with `TimeoutError`. For a tool, the model receives an error with the code
    `outcome_unknown`, because the tool may have taken effect. A synchronous tool's thread keeps
    running.

    If `Timeout` comes after `Retry` in the chain, it limits each attempt. If it comes before
    `Retry`, it limits all attempts together.

    :param seconds: The limit for both model calls and tool calls.
    :param model: The limit for model calls, in seconds. It overrides `seconds`.
    :param tool: The limit for tool calls, in seconds. It overrides `seconds`.
    :raises ConfigError: If no limit is given, or a limit is not a number above 0.
    """

    def __init__(
        self, seconds: float | None = None, *, model: float | None = None, tool: float | None = None
    ) -> None:
        if seconds is None and model is None and tool is None:
            raise ConfigError("Timeout needs a limit: Timeout(30), or Timeout(model=60, tool=10).")
        both = None if seconds is None else options.seconds(seconds, "seconds")
        self._model = both if model is None else options.seconds(model, "model")
        self._tool = both if tool is None else options.seconds(tool, "tool")

    def describe_settings(self) -> Mapping[str, object]:
        return {"model": self._model, "tool": self._tool}

    def uses_hook(self, hook: str, /) -> bool:
        return {"around_model": self._model, "around_tool": self._tool}.get(hook, True) is not None

    async def around_model(
        self, call: ModelCall, proceed: Proceed[ModelCall, ModelResult], run: Run, /
    ) -> ModelResult:
        with anyio.move_on_after(self._model):
            return await proceed(call)
        error = TimeoutError(f"The model call timed out after {self._model:g} s.")
        return ModelResult(call, error=error)

    async def around_tool(
        self, call: ToolCall, proceed: Proceed[ToolCall, ToolResult], run: Run, /
    ) -> ToolResult:
        with anyio.move_on_after(self._tool):
            return await proceed(call)
        what_happened = f"The call timed out after {self._tool:g} s"
        return outcome_unknown(call, TimeoutError(f"{what_happened}."), what_happened)
