"""Says which tools may run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from guardbus import Ask, ConfigError, Deny, Guard, ModelCall, Rewrite, Run, ToolCall

from ._tool_patterns import ToolPatterns

__all__ = ["ToolPolicy"]

_Condition: TypeAlias = Callable[[ToolCall, Run], object | Awaitable[object]]

# What a condition raises when an argument that the model wrote is missing or of the wrong type.
_TRIPPED = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


class ToolPolicy(Guard):
    """Lets only the tools that it names run. Any other is hidden from the model, and denied.

    - The tools in `allow` run.
    - Those in `ask` need approval, even if `allow` names them too.
    - `when` maps a tool to a function of `(call, run)`, plain or async. The call is denied unless
      that returns `True`, and also if it trips on a missing or ill-typed argument.

    A name may be a pattern, such as `"github_*"`. Raises `ConfigError` for a wrong option.
    """

    def __init__(
        self,
        *,
        allow: Iterable[str] = (),
        ask: Iterable[str] = (),
        when: Mapping[str, _Condition] | None = None,
    ) -> None:
        if not isinstance(when, Mapping | None) or not all(
            map(_is_condition, (when or {}).values())
        ):
            raise ConfigError('when= maps tools to functions: {"refund": lambda call, run: ...}.')
        self._conditions = dict(when or {})
        self._allow, self._ask = ToolPatterns(allow, "allow"), ToolPatterns(ask, "ask")
        self._when = ToolPatterns(self._conditions, "when")

    def named_tools(self) -> Iterable[str]:
        return self._allow.exact | self._ask.exact | self._when.exact

    def describe_settings(self) -> Mapping[str, object]:
        return {"allow": self._allow.names, "ask": self._ask.names, "when": self._when.names}

    def before_model(self, call: ModelCall, run: Run, /) -> Rewrite | None:
        governed = self.guard_options.tools
        shown = [t for t in call.tools if self._names(t) or (governed and t not in governed)]
        if not (hidden := len(call.tools) - len(shown)):
            return None
        return Rewrite(replace(call, tools=shown), code="tools_hidden", details={"tools": hidden})

    async def before_tool(self, call: ToolCall, run: Run, /) -> Ask | Deny | None:
        if not self._names(call.name):
            return Deny("tool_not_allowed", "This tool is not allowed.")
        for name in self._when.matching(call.name):
            try:
                answer = self._conditions[name](call, run)
                answer = await answer if inspect.isawaitable(answer) else answer
                # Not any true value: a `Deny` is one, and so is "no".
                holds = isinstance(answer, re.Match) or bool(answer == True)  # noqa: E712
            except _TRIPPED as error:
                message = "This call is not allowed. An argument may be missing or ill-typed."
                return Deny("call_not_allowed", message, details={"error": type(error).__name__})
            if not holds:
                return Deny("call_not_allowed", "This call is not allowed.")
        if call.name in self._ask:
            return Ask("tool_needs_approval", f"Each call of {call.name} needs approval.")
        return None

    def _names(self, tool: str) -> bool:
        return tool in self._allow or tool in self._ask or tool in self._when


def _is_condition(function: _Condition) -> bool:
    """Otherwise its TypeError would pass for the model's mistake, and deny every call."""
    try:
        inspect.signature(function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function))
