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
    b"initial": rb"(?=[cfmpstw])",  # of those: a quick first test
    b"number": rb"(?:[ _]?(?:number|num|no|\#|\d))?",
}
_NAME = re.compile(
    rb"""(?i) %(initial)s (?:(?<![a-z])|(?=phone))  # "homePhone", but not "hotel"
    (?: (?P<phone>%(phone)s) | (?P<ssn>%(ssn)s) ) %(number)s \Z"""
    % _PARTS,
    re.VERBOSE,
)
_TABLE = re.compile(
    rb"""
    \n (?= [^\n]{3,%(widest)s}+ \n ) (?= (?:[^\n\d]++|\d(?!\d))*+ \n )   # a line of words,
    (?= [^\n]*? (?i:%(initial)s(?:%(phone)s|%(ssn)s)) )                  # one of them a name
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


class Above(NamedTuple):
    """All that matters of the text so far: an open table's header, and the unfinished line."""

    header: bytes = b""
    line: bytes = b"\n"

    def followed_by(self, piece: bytes) -> Above:
        header, text = self.header, self.line + piece
        if last := text.rfind(b"\n"):
            lines, header = header + text[: last + 1], b""
            for table in _TABLE.finditer(lines):
                if table.end() == len(lines) - 1:
                    header = b"\n" + table["header"]
        return Above(header, text[last : last + _WIDEST + 2])


_NOTHING = Above()


def _without_separators(quoted: re.Match[bytes]) -> bytes:
    return quoted[0].translate(_NO_SEPARATORS)


def _cues(header: bytes, separator: bytes) -> list[str]:
    is_prose = separator in (b",", b";") and separator + b" " in header
    other = "" if is_prose else UNNAMED
    return [
        name.lastgroup or "" if (name := _NAME.search(cell.rstrip(_PADDING))) else other
        for cell in header.split(separator)
    ]


class Tables:
    """The tables in folded text, from `start` on."""

    __slots__ = ("_data", "_headers", "_row", "_shift", "_starts", "found")

    def __init__(self, data: bytes, start: int = 0, above: Above = _NOTHING) -> None:
        text = above.header + above.line + data[start:]
        self.found = list(_TABLE.finditer(text))
        self._data = _QUOTED.sub(_without_separators, text) if self.found else text
        self._shift = len(text) - len(data)
        self._starts = [table.end("header") for table in self.found]
        self._headers: dict[bytes, list[str]] = {}
        self._row: tuple[int, int, list[str]] = -1, 0, []

    def column(self, offset: int) -> str:
        """What heads the cell that starts here: "phone", "ssn" or `UNNAMED`. "" if none does."""
        data, offset = self._data, offset + self._shift
        line = data.rfind(b"\n", offset - _WIDEST if offset > _WIDEST else 0, offset)
        if line != self._row[0]:
            self._row = self._row_at(line)
        _, separator, cues = self._row
        row = data[line + 1 : offset].rstrip(_PADDING) if cues else b""
        place = row.count(separator)
        if place >= len(cues) or (row and row[-1] != separator):
            return ""
        cue = cues[place]
        return "" if cue == UNNAMED and not (row or _FIRST_CELL.match(data, offset)) else cue

    def _row_at(self, line: int) -> tuple[int, int, list[str]]:
        """For the line after this newline: its table's separator, and the cue of each column."""
        index = bisect_right(self._starts, line) - 1
        if index < 0 or line > self.found[index].end():
            return line, 0, []
        header, separator = self.found[index].groups()
        if header not in self._headers:
            self._headers[header] = _cues(header, separator)
        return line, separator[0], self._headers[header]
