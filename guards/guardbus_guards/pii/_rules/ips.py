"""IP addresses, told apart from version numbers, slices and `Scope::names`."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import amounts, cues
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

_OCTET = rb"(?:1\d\d|2[0-4]\d|25[0-5]|0?\d\d?)"
_V4 = re.compile(rb"\.".join([_OCTET] * 4))
_NOBODY = rb"0\.|255\.255\.|255\.0\.0\.0"  # "this network", masks and broadcast
# Versions and section numbers are made of small numbers and zeros. Few addresses are.
SURELY_V4 = re.compile(
    rb"(?=192\.168\.|(?!255)\d{3}\.[1-9]|[1-9]\d?\.(?:\d{3}\.[1-9]|[1-9]\d\.\d{3}))" + _V4.pattern
)
# What the numbers alone suggest. Without "release", it is an address unless words say otherwise.
_V4_BY_LOOK = re.compile(
    rb"""
      (?!%(nobody)s) (?:
        (?= (?:(\d)\.\1\.\1\.\d | 1\.0\.0\.1 | 8\.8\.4\.4 | 4\.2\.2\.\d | 1\.2\.3\.\d | 5\.6\.7\.8)
            \Z (?<!\.0) )                                        # resolvers and stock examples
      | (?= \d\.(?:[12]?\d\.[12]?\d\.[12]?\d\Z | 0\. | \d\d?\.0\.)     # 3.11.0.2
          | (?:1[1-9]|[23]\d)\.(?:0\.\d\d?\.\d\d?|\d\d?\.\d\.\d)\Z
          | \d+\.\d+\.0\.0\Z ) (?P<release>)
      |
    ) %(address)s
    """
    % {b"nobody": _NOBODY, b"address": _V4.pattern},
    re.VERBOSE,
)
# As in "numpy==1.2.3.4", "Chrome/1.2.3.4" and "libz.so.1.2.3.4".
_VERSIONED = re.compile(rb"(?<=[\w\]][=~<>]=)|(?<=[a-z]/)|(?<=\.so\.)")

# A match starts at the address's first colon. Routed addresses start with a group of four, which
# slices such as [1::2] and names such as Face::add lack.
_V6 = re.compile(
    rb""": (?=[0-9a-fA-F:]) (?!::) (?=:|[0-9a-fA-F:]{6}|H{1,4}::) (?:
        (?<=H:) (?!(?:H{2}:){4})
        (?:H{1,4}:){5} (?:V4|H{1,4}:H{1,4})
      | (?: (?<=H{4}:) (?<![a-fA-F]{4}:) (?<![\w\]]\[\d{4}:) (?!(?<=[014-9]\d{3}:):\d*+(?![\w:]))
          | (?<=H{3}:) (?=H{1,4}:)
          | (?<=[fF][c-fC-F]H{2}:) | (?<=64:)(?=ff9b) )
        (?:H{1,4}:){0,6} : (?:(?:H{1,4}:){0,5}(?:V4|H{1,4}))?
      | (?<![\w:]:) : (?:(?:H{1,4}:){1,5}(?:V4|H{1,4})|V4)
    ) (?!\w|:[\w:]|\.\d|(?<=::)/[a-z]) (?:%[a-z]{2,6}\d{1,3})?
    """.replace(b"H", b"[0-9a-fA-F]").replace(b"V4", _V4.pattern),
    re.VERBOSE,
)
_SLASH = ord("/")
_HEX = b"0123456789abcdefABCDEF"


def _reach_of_versions(value: bytes) -> int:
    """From how many words away "version" or "section" claims a number. Few start above 39."""
    first = int(value.partition(b".")[0])
    return 1 if first >= 40 else 6 if len(value) < 12 and first != 10 else 3


def judge_v4(view: View, start: int, end: int) -> str | None:
    data = view.data
    if end - start > 8 and SURELY_V4.fullmatch(data, start, end):
        return "IP_ADDRESS"
    look = _V4_BY_LOOK.fullmatch(data, start, end)
    if look is None:
        return None
    if near := cues.before(view, start):
        version = near.get("version", cues.FAR)
        if near.get("address", cues.FAR) < min(version, 3):
            return "IP_ADDRESS"
        if version < 6 and version < _reach_of_versions(data[start:end]):
            return None
    if look.lastgroup == "release" and data[end : end + 1] not in (b"/", b":"):  # no mask, no port
        return None
    if data[start - 1] in b"=/." and _is_versioned(data, start):
        return None
    return "IP_ADDRESS"


def judge_v4_or_amount(view: View, start: int, end: int) -> str | None:
    """Judge groups of three digits, which is also how many countries write billions."""
    return None if amounts.is_money(view, start, end) else judge_v4(view, start, end)


def _is_versioned(data: bytes, start: int) -> bool:
    """Whether a package and `==` stand before it, or a slash after a name that has a capital."""
    if not _VERSIONED.match(data, start):
        return False
    name = data[max(start - 18, 0) : start - 1].rpartition(b" ")[2]
    return data[start - 1] != _SLASH or (name.isalpha() and not name.islower())


def find_v6(data: bytes, start: int) -> list[Match]:
    found: list[Match] = []
    for address in _V6.finditer(data, start):
        colon, end = address.span()
        before = data[colon - 5 if colon > 5 else 0 : colon]
        lead = before.rstrip(_HEX)
        if len(before) - len(lead) <= 4 and not lead[-1:].isalnum():
            found.append((colon - len(before) + len(lead), end, "IP_ADDRESS"))
    return found
