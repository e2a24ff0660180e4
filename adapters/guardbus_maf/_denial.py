"""How a response says that a deny ended its run."""

from __future__ import annotations

from typing import Any

from agent_framework import AgentResponse, AgentResponseUpdate

from guardbus import ConfigError, Deny

_KEY = "guardbus_denial"


def denial(response: AgentResponse[Any] | AgentResponseUpdate) -> Deny | None:
    """The `Deny` that ended the run, or None. In a stream, the last update has it too."""
    if not isinstance(response, (AgentResponse, AgentResponseUpdate)):
        raise ConfigError("denial() takes a response, such as `await stream.get_final_response()`.")
    fields = (response.additional_properties or {}).get(_KEY)
    return Deny(**fields) if fields else None


def mark(verdict: Deny) -> dict[str, Any]:
    """The `additional_properties` from which `denial` reads `verdict`."""
    fields = {"code": verdict.code, "message": verdict.message, "halt": verdict.halt}
    return {_KEY: {**fields, "details": verdict.details and dict(verdict.details)}}
