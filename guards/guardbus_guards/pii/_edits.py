"""Fits replacements to the text around them, so that JSON is still JSON afterwards."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

from guardbus_guards.pii._json import Beginning, is_json, scalars
from guardbus_guards.pii._spans import Match

_NESTED_KEY = re.compile(r'(\\{1,15}"): ?\Z')
_NESTED_NUMBER = re.compile(r"[1-9][0-9]*(?:\.0)?(?=[,}]|\\{1,8}n)")
_ESCAPED_LETTER = re.compile(r"(\\+)[trbf]\Z")


class Edit(NamedTuple):
    """`text[start:end]` is to be replaced, between two `quote`s if it was a JSON number."""

    start: int
    end: int
    kind: str
    quote: str = ""


_edit = partial(tuple.__new__, Edit)  # a third of the cost of Edit(...)


def _backslashes_before(text: str, start: int) -> int:
    """The backslashes before an address that seems to start in an escape: `CORP\\tom@x.org`."""
    if text[start - 2 : start - 1] != "\\" or text[start - 1] == "n":
        return 0
    escape = _ESCAPED_LETTER.search(text, max(start - 17, 0), start)
    return len(escape[1]) if escape else 0


def _fit(text: str, start: int, end: int, kind: str, *, in_json: bool) -> Edit:
    if kind == "EMAIL":
        if backslashes := _backslashes_before(text, start):
            start -= not (in_json and backslashes % 2)
        return _edit((start, end, kind, ""))
    key = text[start - 1 : start] in (":", " ") and _NESTED_KEY.search(
        text, max(start - 18, 0), start
    )
    if key and len(key[1]) % 2 == 0:  # a number in JSON that is itself inside a string
        number = _NESTED_NUMBER.match(text, start)
        if number and number.end() == end:
            return Edit(start, end, kind, key[1])
    return _edit((start, end, kind, ""))


def plain_edits(text: str, matches: list[Match]) -> list[Edit]:
    if "\\" not in text:
        return [_edit((start, end, kind, "")) for start, end, kind in matches]
    return [_fit(text, *match, in_json=False) for match in matches]


def _json_edits(text: str, matches: list[Match]) -> Iterator[Edit]:
    """A number is replaced whole, and a match is cut to the strings that it touches."""
    first = 0
    for low, high, is_string in scalars(text):
        while matches[first][1] <= low:
            first += 1
            if first == len(matches):
                return
        for index in range(first, len(matches)):
            start, end, kind = matches[index]
            if start >= high or low == high:
                break
            if not is_string:
                yield Edit(low, high, kind, '"')
                break
            start, end = start if start > low else low, end if end < high else high
            yield _fit(text, start, end, kind, in_json=True)


def edits(text: str, matches: list[Match]) -> list[Edit]:
    """`matches` are sorted and disjoint, and so is the result."""
    if not matches:
        return []
    return list(_json_edits(text, matches)) if is_json(text) else plain_edits(text, matches)


def differs_in_json(text: str, match: Match, before: Beginning) -> bool:
    """Whether the edit for this match depends on the rest of the text being JSON."""
    start, end, _ = match
    return before.may_be_json and (
        not before.in_string or '"' in text[start:end] or _backslashes_before(text, start) > 0
    )
