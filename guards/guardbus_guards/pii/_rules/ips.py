"""IP addresses, told apart from version numbers, slices and `Scope::names`."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import cues
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

_V4 = re.compile(rb"(?:(?:25[0-5]|2[0-4]\d|[01]?\d?\d)(?:\.|\Z)){4}")
_NOBODY = (b"0.", b"255.255.", b"255.0.0.0")  # "this network", masks and broadcast
_LARGE = re.compile(rb"192\.168\.|127\.0\.0\.1|(?=.{11})(?:\d{3}\.[1-9]|\d+\.\d{3}\.[1-9])")
_PINNED = re.compile(rb"(?:[\w\]][=~<>]=|[\s(\"'][A-Z][A-Za-z]{2,15}/)\Z")
_COLONS = re.compile(
    rb":[0-9a-fA-F:](?:(?<=::)|(?!\w(?::\w\w){4}(?![\w:]))[0-9a-fA-F:]{12})[0-9a-fA-F:]*+(?:\.\d++)*+"
)
_GROUPS = re.compile(rb"(?:[0-9a-fA-F]{1,4}(?::(?!\Z)|\Z))*")
_ZONE = re.compile(rb"%[a-z]{2,6}\d{1,3}")
_HEX_AND_COLON = b"0123456789abcdefABCDEF:"


def judge_v4(view: View, start: int, end: int) -> str | None:
    data = view.data
    value = data[start:end]
    if not _V4.fullmatch(value) or value.startswith(_NOBODY):
        return None
    if _LARGE.match(value):  # versions and section numbers are small; few addresses are
        return "IP_ADDRESS"
    near = cues.before(view, start)
    address = near.get("address", cues.FAR)
    version = near.get("version", cues.FAR)
    if address < min(version, 3):
        return "IP_ADDRESS"
    if version < 3 or (version < 6 and len(value) < 12 and not value.startswith(b"10.")):
        return None
    if _PINNED.search(data, max(start - 18, 0), start):
        return None
    if value.endswith(b".0.0") and data[end : end + 1] != b"/":
        return None
    return "IP_ADDRESS"


def _v6_groups(value: bytes) -> list[bytes] | None:
    """The groups that are written out, if this is a well-formed address."""
    if b"." in value:
        value, _, embedded = value.rpartition(b":")
        if not _V4.fullmatch(embedded):
            return None
        value += b":0000:0000"
    left, gap, right = value.partition(b"::")
    if not (_GROUPS.fullmatch(left) and _GROUPS.fullmatch(right)):
        return None
    groups = value.replace(b":", b" ").split()
    return groups if (len(groups) < 8 if gap else len(groups) == 8) else None


def _is_v6(view: View, start: int, end: int) -> bool:
    value = view.data[start:end]
    groups = _v6_groups(value)
    if not groups:
        return False
    is_slice = len(groups) <= 2 and b"".join(groups).isdigit()
    has_digit = not b"".join(groups).isalpha()
    if (
        has_digit
        and not is_slice
        and len(groups) + len(groups[0]) > 4
        and len(max(groups, key=len)) > 2
    ):
        return True
    return b"." in value or cues.before(view, start).get("address") == 0


def find_v6(view: View) -> list[Match]:
    data = view.data
    found: list[Match] = []
    for colons in _COLONS.finditer(data):
        anchor, end = colons.span()
        low = max(anchor - 40, 0)
        start = low + len(data[low:anchor].rstrip(_HEX_AND_COLON))
        if data[start - 1 : start].isalnum() and start:  # as in "source:2001:db8::1"
            start = data.index(b":", start) + 1
        if data[start : start + 1] == b":" and data[start : start + 2] != b"::":
            start += 1
        if data[end : end + 1].isalnum() or not 3 <= end - start <= 46:
            continue
        if data[end - 1] == ord(":") != data[end - 2]:
            end -= 1
        if _is_v6(view, start, end):
            zone = _ZONE.match(data, end)
            found.append((start, zone.end() if zone else end, "IP_ADDRESS"))
    return found
