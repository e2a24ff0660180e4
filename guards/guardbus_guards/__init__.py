"""The built-in guards.

Each guard is imported on first use, so you pay only for the guards that you use.
"""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from .agent_hooks import AgentHooks
    from .aiceberg import Aiceberg
    from .circuit_breaker import CircuitBreaker
    from .error_limit import ErrorLimit
    from .pii import PII
    from .provenance import Provenance
    from .recorder import Recorder
    from .retry import Retry
    from .safe_errors import SafeErrors
    from .spend import ModelCalls, ModelCost, SpendCap, Tokens, ToolAmount, ToolCalls
    from .timeout import Timeout
    from .tool_policy import ToolPolicy
    from .trim_history import TrimHistory

__all__ = [
    "PII",
    "AgentHooks",
    "Aiceberg",
    "CircuitBreaker",
    "ErrorLimit",
    "ModelCalls",
    "ModelCost",
    "Provenance",
    "Recorder",
    "Retry",
    "SafeErrors",
    "SpendCap",
    "Timeout",
    "Tokens",
    "ToolAmount",
    "ToolCalls",
    "ToolPolicy",
    "TrimHistory",
]

_MODULES = {
    "AgentHooks": "agent_hooks",
    "Aiceberg": "aiceberg",
    "CircuitBreaker": "circuit_breaker",
    "ErrorLimit": "error_limit",
    "PII": "pii",
    "Provenance": "provenance",
    "Recorder": "recorder",
    "Retry": "retry",
    "SafeErrors": "safe_errors",
    "Timeout": "timeout",
    "ToolPolicy": "tool_policy",
    "TrimHistory": "trim_history",
    **dict.fromkeys(
        ["ModelCalls", "ModelCost", "SpendCap", "Tokens", "ToolAmount", "ToolCalls"], "spend"
    ),
}

if not TYPE_CHECKING:  # so that a misspelt name is still a type error

    def __getattr__(name):
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f".{_MODULES[name]}", __name__), name)

    def __dir__():
        return __all__
