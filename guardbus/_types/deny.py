"""The `Deny` verdict. It has its own module because the errors import it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Deny:
    """A verdict: refuse the event. Later guards are not called.

    If a tool call, a batch of calls or a tool's result is denied, the model reads `code` and
    `message` in place of the result, and the run continues. Any other denial ends the run, and the
    caller gets `message` as the reply.

    :ivar code: A short name for the reason.
    :ivar message: The explanation for the model or the caller.
    :ivar halt: Whether to end the run even when the denial is about a tool.
    :ivar details: More facts for the record, such as kinds and counts. Never put content here.
    """

    code: str
    message: str = "This was blocked by policy."
    halt: bool = False
    _: KW_ONLY
    details: Mapping[str, Any] | None = field(default=None, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """Build what the model reads in place of a tool's result.

        :return: `{"error": {"code": ..., "message": ...}}`.
        """
        return {"error": {"code": self.code, "message": self.message}}
