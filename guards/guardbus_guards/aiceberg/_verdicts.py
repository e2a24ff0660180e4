"""From a reply of the service to a verdict of the bus."""

from __future__ import annotations

import re
from typing import Literal

from guardbus import Deny, Flag

from ._client import EventType
from ._errors import ServiceError
from ._reply import Reply, Side

Flagged = Literal["deny", "flag"]

# `_history` finds blocked calls by these words. Changing them would break stored conversations.
CALL_BLOCKED = "This call was blocked by policy, and did not run."

_CODES = {"blocked": "aiceberg_blocked", "modify": "aiceberg_modify", "flagged": "aiceberg_flagged"}
_TOOL_MESSAGES = (CALL_BLOCKED, "The call ran, but its result was withheld by policy.")
# The message for a blocked input, and the message for a blocked output.
_MESSAGES: dict[EventType, tuple[str, str]] = {
    "user_agt": ("This request was blocked by policy.", "The answer was blocked by policy."),
    "agt_llm": (
        "The request to the model was blocked by policy.",
        "The model's reply was blocked by policy.",
    ),
    "agt_tool": _TOOL_MESSAGES,
    "agt_agt": _TOOL_MESSAGES,
    "agt_mem": (
        "Something in this conversation's history was blocked by policy. Start a new conversation.",
        "",
    ),
}
_is_plain_id = re.compile(r"[0-9A-Za-z_-]{1,64}").fullmatch


def verdict_of(
    reply: Reply, event_type: EventType, sides: tuple[Side, ...], flagged: Flagged
) -> Deny | Flag | None:
    """`sides` says what the request held. Raises `ServiceError` if the reply is unclear."""
    ruling = reply.ruling(sides)
    denies = ruling in ("blocked", "modify") or (ruling == "flagged" and flagged == "deny")
    if not denies and (fault := reply.fault()):
        raise ServiceError(fault)
    if ruling is None or ruling == "passed":
        return None
    details: dict[str, str] = {"event_type": event_type}
    if reply.event_id and _is_plain_id(reply.event_id):  # to find it on Aiceberg's dashboard
        details["event_id"] = reply.event_id
    if denies:
        return Deny(_CODES[ruling], _MESSAGES[event_type]["output" in sides], details=details)
    return Flag(_CODES[ruling], details=details)
