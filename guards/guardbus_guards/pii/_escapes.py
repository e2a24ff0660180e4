"""Decodes escapes, and remembers where they were, so that offsets can be mapped back."""

from __future__ import annotations

import json
import re
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from itertools import accumulate
from typing import NamedTuple

from guardbus_guards.pii._spans import Match

_CONTROLS = {"n": "\n", "r": "\r", "t": "\t", "b": "\b", "f": "\f", "": "\\"}
_MARKDOWN = "_.@+-"  # as in ann\_lee@example.org
# What may follow a backslash. BETWEEN is what parts the halves of a surrogate pair.
_ESCAPED = r"""[nrtbf"/]|u(?i:d[89ab][0-9a-f]{2})BETWEENu(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}"""
_PROBES = 32


class Offsets(NamedTuple):
    """From `decoded[i]` on, the decoded text runs parallel to the raw text from `raw[i]`."""

    decoded: list[int]
    raw: list[int]

    def start(self, offset: int) -> int:
        index = bisect_right(self.decoded, offset) - 1
        return self.raw[index] + offset - self.decoded[index]

    def end(self, offset: int) -> int:
        """As `start`, but it leaves out what was dropped at that offset."""
        index = bisect_left(self.decoded, offset)
        return self.raw[index] - (self.decoded[index] - offset)

    def matches(self, found: list[Match]) -> list[Match]:
        start, end = self.start, self.end
        return [(start(low), end(high), kind) for low, high, kind in found]


class Escapes(NamedTuple):
    pattern: re.Pattern[str]  # its one group is the whole escape
    meaning: Callable[[str], str]  # at most one character
    first: str = ""  # what each escape starts with, if that is always the same

    def may_be_in(self, text: str) -> bool:
        """Finding one character is much faster than a search, and settles it for most texts."""
        at = -1
        for _ in range(_PROBES):
            at = text.find(self.first, at + 1)
            if at < 0 or self.pattern.match(text, at):
                return at >= 0
        return True

    def decode(self, text: str) -> tuple[str, Offsets]:
        pieces = self.pattern.split(text)
        raw = list(accumulate(map(len, pieces), initial=0))
        meanings = {escape: self.meaning(escape) for escape in set(pieces[1::2])}
        pieces[1::2] = map(meanings.__getitem__, pieces[1::2])
        return "".join(pieces), Offsets(list(accumulate(map(len, pieces), initial=0)), raw)


def _backslashed(escape: str) -> str:
    body = escape.lstrip("\\")
    if len(body) <= 1:
        return _CONTROLS.get(body, body)
    if len(body) == len("u0000"):
        return chr(int(body[1:], 16))
    return str(json.loads(f'"\\{body[:5]}\\{body[-5:]}"'))


def _percent_encoded(escape: str) -> str:
    char = chr(int(escape[1:], 16))
    # The stand-ins part words as the real characters do, but end no URL and no password in one.
    return char if char in "@+:=()-._" else "\N{EN DASH}" if char == " " else "|"


_IN_JSON = _ESCAPED.replace("BETWEEN", r"\\")
_IN_NESTED_JSON = _ESCAPED.replace("BETWEEN", r"\\++")
JSON = Escapes(re.compile(rf"(\\(?:\\|{_IN_JSON}))"), _backslashed, "\\")
# A run of backslashes counts as one, which also decodes JSON that is nested in JSON strings.
NESTED_JSON = Escapes(
    re.compile(rf"(\\\\*+(?:{_IN_NESTED_JSON}|[{_MARKDOWN}])?)"), _backslashed, "\\"
)
URL = Escapes(re.compile(r"(%(?ai:0[9ad]|2[0-9a-f]|3[a-f]|40|[57][b-f]))"), _percent_encoded, "%")
# Soft hyphens, zero-width characters and marks of direction.
INVISIBLES = Escapes(
    re.compile("([\xad\u061c\u180e\u200b-\u200f\u202a-\u202e\u2060-\u206f\ufeff]+)"), lambda _: ""
)
