"""Finds the header above a cell of CSV or of a Markdown table, however far up it stands.

Only a phone or an SSN column counts: other kinds are known by their format. What is said about a
cell depends on nothing after it, so a stream can be read piece by piece.
"""

from __future__ import annotations

import re
from bisect import bisect_right
from typing import NamedTuple

UNNAMED = "unnamed"
_WIDEST = 500  # characters of a header, and of a row before its cell
_PARTS = {
    b"widest": b"%d" % _WIDEST,
    b"phone": rb"phone|mobile?|cell|tel|telefon[eo]?|fax|msisdn|whatsapp|contact(?=[ _]?n[ou])",
    b"ssn": rb"ssn|social[ _]?security",
    b"number": rb"(?:[ _]?(?:number|num|no|\#|\d))?",
}
_NAME = re.compile(
    rb"(?i)(?:(?<![a-z])|(?=phone))(?:(?P<phone>%(phone)s)|(?P<ssn>%(ssn)s))%(number)s\Z" % _PARTS
)
_TABLE = re.compile(
    rb"""
    \n (?= [^\n]{3,%(widest)s}+ \n ) (?= (?:[^\n\d]++|\d(?!\d))*+ \n )   # a line of words,
    (?= [^\n]*? (?i:(?=[cfmpstw])(?:%(phone)s|%(ssn)s)) )                # one of them a name
    (?P<header> [^\n,;|\t]*+ (?P<separator>[,;|\t]) [^\n]*+ )
    (?: \n [^\n]{0,%(widest)s}? (?P=separator) [^\n]*+ )*+
    """
    % _PARTS,
    re.VERBOSE,
)
_FIRST_CELL = re.compile(rb'\d++"? ?[,;|\t]')
_QUOTED = re.compile(rb'"[^"\n]*+"?')
_NO_SEPARATORS = bytes.maketrans(b",;|\t", b"____")
_PADDING = b" \r\"'*`.+("
_LONGEST_NAME = 24


class Above(NamedTuple):
    """All that matters of the text so far: an open table's header, and the unfinished line."""

    header: bytes = b""
    line: bytes = b"\n"

    def followed_by(self, piece: bytes) -> Above:
        header, text = self.header, self.line + piece
        if last := text.rfind(b"\n"):
            lines = header + text[: last + 1]
            is_open = (t for t in _TABLE.finditer(lines) if t.end() == len(lines) - 1)
            header = next((b"\n" + table["header"] for table in is_open), b"")
        return Above(header, text[last : last + _WIDEST + 2])


_NOTHING = Above()


def _without_separators(quoted: re.Match[bytes]) -> bytes:
    return quoted[0].translate(_NO_SEPARATORS)


def _cue(cell: bytes) -> str:
    name = _NAME.search(cell.rstrip(_PADDING)[-_LONGEST_NAME:])
    return (name and name.lastgroup) or ""


class Tables:
    """The tables in folded text, from `start` on."""

    __slots__ = ("_data", "_headers", "_shift", "_starts", "found")

    def __init__(self, data: bytes, start: int = 0, above: Above = _NOTHING) -> None:
        text = above.header + above.line + data[start:]
        self.found = list(_TABLE.finditer(text))
        self._data = _QUOTED.sub(_without_separators, text) if self.found else text
        self._shift = len(text) - len(data)
        self._starts = [table.end("header") for table in self.found]
        self._headers: dict[int, tuple[int, list[str]]] = {}

    def column(self, offset: int) -> str:
        """What heads the cell that starts here: "phone", "ssn" or `UNNAMED`. "" if none does."""
        offset += self._shift
        line = self._data.rfind(b"\n", offset - _WIDEST if offset > _WIDEST else 0, offset)
        index = bisect_right(self._starts, line) - 1
        if index < 0 or line > self.found[index].end():
            return ""
        separator, cues = self._headers.get(index) or self._header(index)
        row = self._data[line + 1 : offset].rstrip(_PADDING)
        if row and row[-1] != separator:
            return ""
        place = row.count(separator)
        cue = cues[place] if place < len(cues) else ""
        return "" if cue == UNNAMED and not (row or _FIRST_CELL.match(self._data, offset)) else cue

    def _header(self, index: int) -> tuple[int, list[str]]:
        """A table's separator, and the cue of each column."""
        header, separator = self.found[index].groups()
        other = "" if separator in b",;" and separator + b" " in header else UNNAMED  # as in prose
        self._headers[index] = separator[0], [_cue(c) or other for c in header.split(separator)]
        return self._headers[index]
