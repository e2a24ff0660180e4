"""Says which tools may run."""

from __future__ import annotations

import inspect
import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import replace
from typing import TypeAlias

from guardbus import Ask, ConfigError, Deny, Guard, ModelCall, Rewrite, Run, ToolCall
from guardbus.adapter import signature_of

from ._tool_patterns import ToolPatterns

__all__ = ["ToolPolicy"]

_Condition: TypeAlias = Callable[[ToolCall, Run], object | Awaitable[object]]

# What a condition raises when an argument that the model wrote is missing or of the wrong type.
_ARGUMENT_ERRORS = (LookupError, TypeError, ValueError, AttributeError, ArithmeticError)


class ToolPolicy(Guard):
    """An allow list for tools.

    A tool that no option names is hidden from the model, and a call to it is denied with the code
    `tool_not_allowed`. A name may be a pattern with `*`, `?` and `[abc]`, such as `"github_*"`.

    :param allow: Tools that run freely.
    :param ask: Tools that need approval for each call, even if another option names them too.
    :param when: A mapping from a tool to a condition, which is a function of `(call, run)` and may
        be async. Unless the condition returns `True` or a regular expression's match, the call is
        denied with the code `call_not_allowed`. The call is also denied if the condition raises
        `LookupError`, `TypeError`, `ValueError`, `AttributeError` or `ArithmeticError`.
    :raises ConfigError: If an option is invalid.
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
            raise ConfigError(
                "when= maps each tool to a function of the call and the run, as in "
                'when={"refund": lambda call, run: ...}.'
            )
        self._conditions = dict(when or {})
        self._allow, self._ask = ToolPatterns(allow, "allow"), ToolPatterns(ask, "ask")
        self._when = ToolPatterns(self._conditions, "when")

    def named_tools(self) -> Iterable[str]:
        return self._allow.exact | self._ask.exact | self._when.exact

    def describe_settings(self) -> Mapping[str, object]:
        return {"allow": self._allow.names, "ask": self._ask.names, "when": self._when.names}

    def before_model(self, call: ModelCall, run: Run, /) -> Rewrite | None:
        governed = self.guard_options.tools
        shown = [t for t in call.tools if self._is_listed(t) or (governed and t not in governed)]
        if not (hidden := len(call.tools) - len(shown)):
            return None
        return Rewrite(replace(call, tools=shown), code="tools_hidden", details={"tools": hidden})

    async def before_tool(self, call: ToolCall, run: Run, /) -> Ask | Deny | None:
        if not self._is_listed(call.name):
            return Deny("tool_not_allowed", "This tool is not allowed.")
        for name in self._when.matching(call.name):
            try:
                answer = self._conditions[name](call, run)
                answer = await answer if inspect.isawaitable(answer) else answer
                # Truthiness is not enough, because a `Deny` and the string "no" are both truthy.
                holds = isinstance(answer, re.Match) or bool(answer == True)  # noqa: E712
            except _ARGUMENT_ERRORS as error:
                message = "This call is not allowed. An argument may be missing or of a wrong type."
                return Deny("call_not_allowed", message, details={"error": type(error).__name__})
            if not holds:
                return Deny("call_not_allowed", "This call is not allowed.")
        if call.name in self._ask:
            return Ask("tool_needs_approval", f"Each call of {call.name} needs approval.")
        return None

    def _is_listed(self, tool: str) -> bool:
        return tool in self._allow or tool in self._ask or tool in self._when


def _is_condition(function: _Condition) -> bool:
    """Whether `function` can be called as a condition.

    A wrong signature would raise TypeError at each call, which would look like the model's mistake.
    """
    try:
        signature_of(function).bind(None, None)
    except (TypeError, ValueError):
        return False
    return not (inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function))
