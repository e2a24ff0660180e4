"""What a reply means. Only a clear pass counts, and a block counts even in a faulty reply."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, Literal

Ruling = Literal["passed", "flagged", "modify", "blocked"]
Side = Literal["input", "output"]

BLOCK_WORDS = ("blocked", "rejected", "block")
MODIFY_WORDS = ("modify", "modified")
_decode = json.JSONDecoder(strict=False).decode
_INVALID_REQUEST = (400, 404, 409, 410, 422)
_KEY_HINT = "Check the API key; a new or refreshed one can be refused for up to 15 minutes."
_HINTS = {
    401: _KEY_HINT,
    403: _KEY_HINT,
    400: "Check the profile or use case id.",
    404: "Check the URL, and the profile or use case id.",
    413: "The content is too large. Shorten the history, for example with TrimHistory.",
    422: "Check the profile or use case id.",
    429: "The account is being rate limited.",
}


@dataclass(frozen=True, slots=True)
class Reply:
    """One HTTP reply. Its body may echo guarded content, so nothing quotes from it."""

    status: int
    body: dict[str, Any] | None = field(repr=False)
    retry_after: str | None = field(default=None, repr=False)

    @classmethod
    def parse(cls, status: int, raw: bytes, retry_after: str | None = None) -> Reply:
        try:
            # A stray byte or control character in an echo must not hide a block.
            body = _decode(raw.decode(errors="replace").removeprefix("\ufeff"))
        except (ValueError, RecursionError):
            body = None
        return cls(status, body if isinstance(body, dict) else None, retry_after)

    @property
    def accepted(self) -> bool:
        return 200 <= self.status < 300

    @property
    def invalid_request(self) -> bool:
        return self.status in _INVALID_REQUEST

    @property
    def reports_error(self) -> bool:
        body = self.body or {}
        return bool(body.get("error") or body.get("errors")) or self.word("status") == "error"

    @property
    def event_id(self) -> str | None:
        value = self.body.get("event_id") if self.body else None
        return value if isinstance(value, str) and value else None

    def word(self, name: str) -> str | None:
        """A text field, trimmed and in lower case."""
        value = self.body.get(name) if self.body else None
        return value.strip().lower() if isinstance(value, str) else None

    def ruling(self, sides: Iterable[Side]) -> Ruling | None:
        """The strictest verdict on the sides that were sent, even if the reply has a fault."""
        result = self.word("event_result")
        words = {result, *[self.word(f"{side}_signal_result") for side in sides]}
        if not words.isdisjoint(BLOCK_WORDS):
            return "blocked"
        if not words.isdisjoint(MODIFY_WORDS):
            return "modify"
        if result == "flagged":
            return "flagged"
        return "passed" if result == "passed" else None

    def fault(self) -> str | None:
        """Why this reply cannot be trusted as a pass, or None if it can."""
        if 300 <= self.status < 400:
            return f"Aiceberg answered HTTP {self.status}. Redirects are not followed: fix the URL."
        if not self.accepted:
            return f"Aiceberg answered HTTP {self.status}. {_HINTS.get(self.status, '')}".strip()
        if self.body is None:
            return "Aiceberg's reply is not a JSON object. Check the URL, and any proxy on the way."
        if self.reports_error:
            return "Aiceberg's reply reports an error. Run `guardbus aiceberg check`."
        if self.word("event_result") not in ("passed", "flagged", "modified", *BLOCK_WORDS):
            return "Aiceberg's reply has no known event_result. Run `guardbus aiceberg check`."
        return None

    def complains_of(self, pattern: str) -> bool:
        """Whether the request was refused as invalid, in words that match the pattern."""
        return self.invalid_request and bool(re.search(pattern, str(self.body), re.IGNORECASE))
