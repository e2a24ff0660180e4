"""The verdict that refuses. It stands apart from the others because the errors carry it."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass, field
from typing import Any


@dataclass(frozen=True, slots=True)
class Deny:
    """Refuse the event.

    At a tool the model reads `code` and `message`, and the run goes on unless `halt` is set.
    Elsewhere the run ends, and the caller gets `message`.
    """

    code: str
    message: str = "This was blocked by policy."
    halt: bool = False
    _: KW_ONLY
    details: Mapping[str, Any] | None = field(default=None, hash=False)

    def to_dict(self) -> dict[str, Any]:
        """What the model reads in place of a tool's result."""
        return {"error": {"code": self.code, "message": self.message}}
