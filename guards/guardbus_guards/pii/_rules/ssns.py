"""US Social Security numbers, and the taxpayer numbers (area 9xx) that share their format."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import cues
from guardbus_guards.pii._view import View

_NEVER_ISSUED = re.compile(rb"000|666|...00|.....0000")
_USUAL = re.compile(rb"(?!000|666)\d{3}-(?!00)\d\d-(?!0000)\d{4}")
_GROUPED = re.compile(rb"\d{3}( ?[-\x96] ?| )\d\d\1\d{4}")
_NOT_WITH_HYPHENS = frozenset({"thing", "version"})
_NOT_WITH_SPACES = _NOT_WITH_HYPHENS | {"id", "account", "phone", "call", "at"}


def judge(view: View, start: int, end: int) -> str | None:
    if (
        _USUAL.fullmatch(view.data, start, end)
        and cues.nearest(view, start) not in _NOT_WITH_HYPHENS
    ):
        return "US_SSN"
    value = view.data[start:end]
    digits = value.translate(None, b" .-\x96")
    if not _GROUPED.fullmatch(value):
        near = cues.around(view, start, end)
        reach = min(near.get("thing", 5), near.get("account", 5) + 2, near.get("id", 5) + 3, 5)
        return "US_SSN" if near.get("ssn", cues.FAR) < reach else None
    doubts = _NOT_WITH_SPACES if value.replace(b" ", b"") == digits else _NOT_WITH_HYPHENS
    if _NEVER_ISSUED.match(digits) or cues.nearest(view, start) in doubts:
        return "US_SSN" if "ssn" in cues.around(view, start, end) else None
    return "US_SSN"
