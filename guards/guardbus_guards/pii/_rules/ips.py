"""IP addresses, told apart from version numbers, slices and `Scope::names`."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import cues
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

_OCTET = rb"(?:1\d\d|2[0-4]\d|25[0-5]|0?\d\d?)"
_V4 = re.compile(rb"\.".join([_OCTET] * 4))
_NOBODY = (b"0.", b"255.255.", b"255.0.0.0")  # "this network", masks and broadcast
# Versions and section numbers are made of small numbers and zeros. Few addresses are.
SURELY_V4 = re.compile(
    rb"(?=192\.168\.|(?!255)\d{3}\.[1-9]|[1-9]\d?\.(?:\d{3}\.[1-9]|[1-9]\d\.\d{3}))" + _V4.pattern
)
_RELEASE = re.compile(
    rb""".*\.0\.0
    | (?!1\.0\.0\.1) (?=.*(?:\.0|\d\d)) \d(?:\.[12]?\d){3}    # 3.11.0.2, but not 8.8.4.4
    | (?:1[1-9]|[23]\d)\.0\.\d\d?\.\d\d?""",
    re.VERBOSE,
)
_VERSIONED = re.compile(rb"(?<=[\w\]][=~<>]=)|(?<=[a-z]/)")  # "numpy==1.2.3.4", "Chrome/1.2.3.4"

# A match starts at the address's first colon. Routed addresses start with a group of four, which
# slices such as [1::2] and names such as Face::add lack.
_V6 = re.compile(
    rb""": (?=[0-9a-fA-F:]) (?=:|[0-9a-fA-F:]{6}|H{1,4}::) (?:
        (?<=H:) (?!(?:H{2}:){4})
        (?:H{1,4}:){5} (?:V4|H{1,4}:H{1,4})
      | (?: (?<=H{4}:) (?<![a-fA-F]{4}:) (?<![\w\]]\[\d{4}:)
          | (?<=[fF][c-fC-F]H{2}:) | (?<=64:)(?=ff9b) )
        (?:H{1,4}:){0,6} : (?:(?:H{1,4}:){0,5}(?:V4|H{1,4}))?
      | (?<![\w:]:) : (?:(?:H{1,4}:){1,5}(?:V4|H{1,4})|V4)
    ) (?!\w|:[\w:]|\.\d) (?:%[a-z]{2,6}\d{1,3})?
    """.replace(b"H", b"[0-9a-fA-F]").replace(b"V4", _V4.pattern),
    re.VERBOSE,
)
_SLASH = ord("/")
_HEX = b"0123456789abcdefABCDEF"


def judge_v4(view: View, start: int, end: int) -> str | None:
    data = view.data
    if SURELY_V4.fullmatch(data, start, end):
        return "IP_ADDRESS"
    value = data[start:end]
    if not _V4.fullmatch(value) or value.startswith(_NOBODY):
        return None
    if near := cues.before(view, start):
        version = near.get("version", cues.FAR)
        if near.get("address", cues.FAR) < min(version, 3):
            return "IP_ADDRESS"
        if version < 3 or (version < 6 and len(value) < 12 and not value.startswith(b"10.")):
            return None
    if _RELEASE.fullmatch(value) and not data.startswith((b"/", b":"), end):  # no mask, no port
        return None
    if _VERSIONED.match(data, start) and (data[start - 1] != _SLASH or _is_product(data, start)):
        return None
    return "IP_ADDRESS"


def _is_product(data: bytes, start: int) -> bool:
    """Whether a name with a capital, and not a path, stands before the slash."""
    name = data[max(start - 18, 0) : start - 1].rpartition(b" ")[2]
    return name.isalpha() and not name.islower()


def find_v6(data: bytes) -> list[Match]:
    found: list[Match] = []
    for address in _V6.finditer(data):
        colon, end = address.span()
        before = data[colon - 5 if colon > 5 else 0 : colon]
        lead = before.rstrip(_HEX)
        if len(before) - len(lead) <= 4 and not lead[-1:].isalnum():
            found.append((colon - len(before) + len(lead), end, "IP_ADDRESS"))
    return found
