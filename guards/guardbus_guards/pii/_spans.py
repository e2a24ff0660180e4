"""Matches, and how overlapping ones become one."""

from __future__ import annotations

from collections.abc import Mapping
from operator import itemgetter
from typing import NamedTuple, TypeAlias

Match: TypeAlias = tuple[int, int, str]  # a Span that is cheaper to make


class Span(NamedTuple):
    """The position and the kind of a value that was found in a text.

    The value is `text[start:end]`. Offsets count code points.

    :ivar start: The offset of the value's first character.
    :ivar end: The offset just after the value's last character.
    :ivar kind: The kind of value, such as `"EMAIL"`.
    """

    start: int
    end: int
    kind: str


def merge(matches: list[Match], strictness: Mapping[str, int]) -> list[Match]:
    """Sort matches and join overlapping ones. The strictest kind wins, and then the longest."""
    if len(matches) < 2:
        return matches
    merged: list[Match] = []
    reach = 0
    leader = (0, 0, "")
    for match in sorted(matches, key=itemgetter(0)):
        if match[0] >= reach:
            merged.append(match)
            leader, reach = match, match[1]
        else:
            if match[2] != leader[2]:
                leader = max(leader, match, key=lambda m: (strictness.get(m[2], 0), m[1] - m[0]))
            reach = max(reach, match[1])
            merged[-1] = (merged[-1][0], reach, leader[2])
    return merged


def is_kind(name: object) -> bool:
    """Whether `name` is fit for a placeholder and a record."""
    return isinstance(name, str) and name.isascii() and name.isidentifier() and len(name) <= 40
