"""US Social Security numbers, and the taxpayer numbers (area 9xx) that share their format."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import cues
from guardbus_guards.pii._view import View

_NEVER_ISSUED = re.compile(rb"000|666|...00|.....0000")
_NOT_WITH_HYPHENS = frozenset({"thing", "phone"})
_NOT_WITH_SPACES = _NOT_WITH_HYPHENS | {"id", "account", "call", "at"}


def judge(view: View, start: int, end: int) -> str | None:
    value = view.data[start:end]
    digits = value.translate(None, b" .-\x96")
    if digits == value or value[3] == ord("."):
        near = cues.around(view, start, end)
        return "US_SSN" if near.get("ssn", cues.FAR) < min(cues.other(near), 5) else None
    doubts = _NOT_WITH_SPACES if value[3] == ord(" ") else _NOT_WITH_HYPHENS
    if _NEVER_ISSUED.match(digits) or cues.nearest(view, start) in doubts:
        return "US_SSN" if "ssn" in cues.around(view, start, end) else None
    return "US_SSN"
