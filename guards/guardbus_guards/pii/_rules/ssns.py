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


def _distance(near: cues.Cues) -> int:
    """How many words away the nearest name for an SSN stands."""
    social = near.get("social", cues.FAR)
    return min(near.get("ssn", cues.FAR), social if social == 0 or "security" in near else cues.FAR)


def judge(view: View, start: int, end: int) -> str | None:
    if (
        _USUAL.fullmatch(view.data, start, end)
        and cues.nearest(view, start) not in _NOT_WITH_HYPHENS
    ):
        return "US_SSN"
    value = view.data[start:end]
    if value.isdigit() or not _GROUPED.fullmatch(value):
        near = cues.around(view, start, end)
        if "ssn" not in near and "social" not in near:
            return None
        reach = min(near.get("thing", 5), near.get("account", 5) + 2, near.get("id", 5) + 3, 5)
        return "US_SSN" if _distance(near) < reach else None
    digits = value.translate(None, b" .-\x96")
    doubts = _NOT_WITH_SPACES if value.replace(b" ", b"") == digits else _NOT_WITH_HYPHENS
    if _NEVER_ISSUED.match(digits) or cues.nearest(view, start) in doubts:
        is_named = _distance(cues.around(view, start, end)) < cues.FAR
        return "US_SSN" if is_named and digits != b"000000000" else None
    return "US_SSN"


def judge_float(view: View, start: int, end: int) -> str | None:
    """Judge a number that a spreadsheet turned into a float, so that it ends in ".0"."""
    return judge(view, start, end - 2) if view.data[end - 1] == ord("0") else None
