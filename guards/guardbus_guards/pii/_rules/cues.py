"""What the words around a number say about it."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import TypeAlias

from guardbus_guards.pii._rules.vocabulary import meanings
from guardbus_guards.pii._view import View

Cues: TypeAlias = dict[str, int]  # a list's name in `words` -> how many words stand in between
FAR = 99  # the distance of a cue that is not there
LOOKAHEAD = 20
LOOKBACK = 200  # the most that any rule reads before the word in which a value starts
AROUND_NUMBER = 80  # and the most that one reads on either side of a number
_WINDOW = 56
_REMEMBERED = 1024
_LISTED = 2  # how many "or" and "and" may stand between a cue and a number of its list

_WORDS_ONLY = bytes(
    byte if bytes([byte]).isalpha() or byte in b"\xe0\xe1[" else 32 for byte in range(256)
)
_WORDS_AND_NUMBERS = _WORDS_ONLY[:48] + b"0" * 10 + _WORDS_ONLY[58:]
_CLAUSES = bytes(48 if byte in b"\n!?;,|" else _WORDS_AND_NUMBERS[byte] for byte in range(256))
# These also count as "other": a number that one of them labels is no phone number.
_OTHERS = frozenset({"thing", "id", "account", "heading", "ssn", "social", "card"})
_SKIPPED = frozenset({"filler", "number", "security"})  # these add no distance
_NO_CUES: Cues = {}
_BY_COLUMN = {name: {name: 0} for name in ("phone", "ssn", "card")}
_SPACE = ord(" ")
TRAILING = re.compile(
    rb"""(?i) (?=[\ (-][a-z(]) (?:
      (?:\ ?\(|[\ -]) (?:mobile|cell|phone|tel|fax|office|home|work) (?!\ ?[a-z:=])
    | \ [ia]s\ (?:my|his|her|y?our)\ number\b
    | \ [ia]s\ (?:my|his|her|y?our|the)\ (?P<word>[a-z]{3,9})
    )""",
    re.VERBOSE,
)


def _words(view: View, end: int, stretch: bytes) -> list[str]:
    """Split a stretch with non-ASCII letters, using the view's text since folding loses them."""
    start = end - len(stretch)
    if _SPACE not in stretch:
        return [view.text[start:end]]
    found = []
    for length in map(len, stretch.split(b" ")):
        if length:
            found.append(view.text[start : start + length])
        start += length + 1
    return found


@lru_cache(maxsize=4096)
def _read(names: tuple[str, ...]) -> tuple[Cues, int]:
    """The cues in what some words mean, nearest first, and how many words count as distance."""
    cues: Cues = {}
    distance = 0
    for name in names:
        if not name:
            distance += 1
        elif name == "placeholder":
            if distance:
                break
        elif name != "filler":
            cues.setdefault(name, distance)
            if name in _OTHERS:
                cues.setdefault("other", distance)
            distance += name not in _SKIPPED
    return cues, distance


def before(view: View, start: int) -> Cues:
    """The cues between the previous number and `start`. Never mutate the cached result."""
    low = start - _WINDOW if start > _WINDOW else 0
    if view.may_have_tables and (column := view.tables().column(start)):
        if column in _BY_COLUMN:
            return _BY_COLUMN[column]
        low = max(view.tables().row_start(start), low)  # the other headers say nothing of it
    window = view.data[low:start].replace(b"text-", b"     ")  # a style, and no way to reach anyone
    window = window.translate(_WORDS_AND_NUMBERS).rstrip(b" 0")
    # The rows of a log or a list differ in their digits alone, and several rules may ask about one.
    key = window if window.isascii() else start
    if (cues := view.cues.get(key)) is not None:
        return cues
    cues = _NO_CUES
    listed = 0
    while window:
        end = low + len(window)
        window, _, stretch = window.rpartition(b"0 " if window.isascii() else b"0")
        names: tuple[str, ...] = ()
        for word in stretch.split() if stretch.isascii() else _words(view, end, stretch):
            names = meanings(word) + names
        read, distance = _read(names)
        cues = read | cues if cues else read
        if distance or listed == _LISTED:  # otherwise it is a list, and one cue serves all of it
            break
        window, listed = window.rstrip(b" 0"), listed + 1
    if len(view.cues) == _REMEMBERED:
        view.cues.clear()
    view.cues[key] = cues
    return cues


def nearest(view: View, start: int) -> str:
    """The list of the word that labels the number at `start`, or "". Cheaper than `before`."""
    clause = view.data[start - 24 if start > 24 else 0 : start].translate(_CLAUSES)
    clause = clause.rpartition(b"0")[2]
    stretch = clause.split() if clause.isascii() else _words(view, start, clause)
    for word in stretch[::-1]:
        for name in meanings(word):
            if name not in _SKIPPED:
                return name
            if word == b"N" and view.data.find(b"/N", start - len(clause), start) > 0:  # P/N, S/N
                return "thing"
    return ""


def around(view: View, start: int, end: int) -> Cues:
    """The cues before a number, and one as in "... (mobile)" or "... is my SSN"."""
    return with_trailing(before(view, start), view, end)


def with_trailing(cues: Cues, view: View, end: int) -> Cues:
    if trailing := TRAILING.match(view.data, end):
        return {**cues, meanings(trailing["word"])[0] if trailing["word"] else "phone": 0}
    return cues
