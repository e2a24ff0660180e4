"""What the model reads about a tool call that may or may not have taken effect."""

from __future__ import annotations

from guardbus import ToolCall, ToolResult

_CODE = "outcome_unknown"


def outcome_unknown(call: ToolCall, error: Exception, what_happened: str) -> ToolResult:
    message = f"{what_happened}: outcome unknown. It may have taken effect, so do not repeat it."
    return ToolResult(call, {"error": {"code": _CODE, "message": message}}, error)


def says_outcome_unknown(result: ToolResult) -> bool:
    match result.value:
        case {"error": {"code": code}}:
            return bool(code == _CODE)
    return False
