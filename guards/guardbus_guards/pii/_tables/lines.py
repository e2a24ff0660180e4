"""Tables with a row on each line: CSV and its kin, drawn tables, and those aligned with spaces."""

from __future__ import annotations

import re
from bisect import bisect_right
from collections.abc import Iterator
from functools import lru_cache
from itertools import accumulate

from guardbus_guards.pii._tables import names
from guardbus_guards.pii._tables.names import UNNAMED, WIDEST
from guardbus_guards.pii._tables.rows import PADDING, Row, Table

_TABLE = re.compile(
    rb"""
    \n (?= [^\n]{3,%(widest)d}+ (?<![a-z]{4}[.:?!]) \n )
    (?: (?=\ *+[\[{"]) [^\n]*["']:\ ?["'] | \[?"(?=[^\n,;|\t]*+\n) )?+  # the start of a JSON string
    (?= [^\n\d]*+ (?:\d(?!\d)[^\n\d]*+)*+ \n )                          # a line of words,
    (?= %(stem)s )                                                     # one of them a name
    (?: (?P<header> (?:\ *+\d\t(?=[^\n\t]*+\n))? [^\n,;|\t]*+
                    (?P<separator>[,;|\t]) (?P<prose>(?<=[,;])\ )? [^\n]*+ )
        (?: \n (?(prose)(?!%(header)s))
            (?: [^\n]{0,%(widest)d}? (?P=separator) | \ {0,9}[-+=:\x80]{3} ) [^\n]*+ )*+
      | (?P<aligned> (?:[^\n.!?:="{};(]|\((?!')|(?<=[Nn][or])\.|\.\.\.|\.(?=\w))++ ) (?=\n)
        (?: \n (?!\r?\n|%(header)s) [^\n]++ )*+
    )
    """
    % {
        b"widest": WIDEST,
        b"stem": names.sought(names.STEM),
        b"header": rb"(?:\ *+1\t)?+ (?=[^\n\d]{3,%d}+\n) %s" % (WIDEST, names.sought(names.NAME)),
    },
    re.VERBOSE,
)
_FIRST_CELL = re.compile(rb'\d++"? ?[,;|\t]')
_LINE_NUMBER = re.compile(rb" *+\d++\t")  # of `cat -n`
_QUOTED = re.compile(rb'"[^"\n]*+"?')
_NO_SEPARATORS = bytes.maketrans(b",;|\t", b"____")
_QUOTE, _TAB = b'"\t'
_WORD = re.compile(rb"[^ \r]+")
_QUALIFIER = re.compile(
    rb"(?i)\b(?:home|work|office|business|contact|customer|primary|emergency|credit) (?=_)"
)
_SMALL_WORD = re.compile(rb"(?i)\b(?:an?|the|my|y?our|is|are|of|to|and|or|for|by|on|in|with)\b|,")
_NUMBER = re.compile(rb"[(+]{0,2}\d[\d().-]*+(?:(?<!\d{7}) [\d(][\d().-]*+){0,5}|[^ \r\n\"]{0,99}")
_GAP = re.compile(rb"  +|(?<=\d{7}) | (?=\d{7})")


def _without_separators(quoted: re.Match[bytes]) -> bytes:
    return quoted[0].translate(_NO_SEPARATORS)


@lru_cache(maxsize=64)
def _cues(header: bytes, separator: bytes) -> list[str]:
    cues = [names.cue(name) for name in header.split(separator)]
    if header.rstrip().endswith(b","):  # a list in a program, unless digits say otherwise
        cues = [UNNAMED if cue in ("password", "key") else cue for cue in cues]
    is_prose = separator in b",;" and separator + b" " in header
    return ["" if cue == UNNAMED else cue for cue in cues] if is_prose else cues


@lru_cache(maxsize=64)
def _columns(header: bytes) -> tuple[list[int], list[int], list[str]]:
    """Where each name of an aligned header starts and ends, and its cue."""
    cues = {name.end(): name.lastgroup or UNNAMED for name in names.WORD.finditer(header)}
    joined = names.WORD.sub(lambda name: b"_" * len(name[0]), header)  # "Phone Number" is one
    joined = _QUALIFIER.sub(lambda word: b"_" * len(word[0]), joined)
    words = [word.span() for word in _WORD.finditer(joined)]
    return (
        [start for start, _ in words],
        [end for _, end in words],
        [cues.get(end) or cues.get(end - (header[end - 1] == ord("."))) or "" for _, end in words],
    )


@lru_cache(maxsize=64)
def _spacing(header: bytes) -> tuple[bool, bool]:
    """Whether wide gaps part its names, and whether single spaces do, though it is no sentence."""
    is_spaced = b"  " in header.strip()
    return is_spaced, not is_spaced and not _SMALL_WORD.search(header)


def _delimited(text: bytes, start: int, end: int, header: bytes, separator: bytes) -> Row:
    line = text[start:end]
    if _QUOTE in line:
        line = _QUOTED.sub(_without_separators, line)
    if _TAB in line and separator != b"\t" and (number := _LINE_NUMBER.match(line)):
        line = line[number.end() :].rjust(len(line))
    if header[:2] == b"||" != line[:2]:  # as in Jira
        header = header.replace(b"||", b"|")
    cues: dict[int, str] = {}
    after = start - 1
    for cell, cue in zip(line.split(separator), _cues(header, separator), strict=False):
        is_first = after < start
        after += len(cell) + 1
        at = after - len(cell.lstrip(PADDING))
        if not (is_first and cue == UNNAMED) or _FIRST_CELL.match(text, at):  # or it may be no row
            cues[at] = cue
    return Row(start, end, cues)


class AlignedRow(Row):
    """A cell belongs to the name that stands above it."""

    __slots__ = ("_cues", "_ends", "_is_list", "_is_spaced", "_starts", "_text")

    def __init__(self, text: bytes, start: int, end: int, header: bytes) -> None:
        super().__init__(start, end, {})
        self._text = text
        self._starts, self._ends, self._cues = _columns(header)
        self._is_spaced, self._is_list = _spacing(header)

    def column(self, offset: int) -> str:
        low = offset - self.start
        if self._is_list and low and (cue := self._cue_by_count(offset)):
            return cue
        index = bisect_right(self._ends, low)
        if index == len(self._ends) or (low and self._text[offset - 1] not in PADDING):
            return ""
        cell = _NUMBER.match(self._text, offset)
        high = cell.end() - self.start if cell else low
        if not self._cues[index] and self._starts[index + 1 : index + 2] == [self._ends[index] + 1]:
            index += high > self._ends[index] + 1  # the name may have two words
        if self._is_spaced:
            return (high > self._starts[index] and self._cues[index]) or (UNNAMED if low else "")
        return self._cues[index] if low == self._starts[index] or high == self._ends[index] else ""

    def _cue_by_count(self, offset: int) -> str:
        """For cells that one space parts, however wide they are."""
        *before, lead = self._text[self.start : offset].lstrip(b" ").split(b" ")
        is_cell = all(before) and not lead.strip(PADDING) and len(before) < len(self._cues)
        return self._cues[len(before)] if is_cell else ""

    def cells(self) -> Iterator[int]:
        return (word.start() for word in _WORD.finditer(self._text, self.start, self.end))

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        return [
            gap.span()
            for gap in _GAP.finditer(self._text, start, min(end, self.end))
            if gap[0] != b" "
            or gap.start() - self.start in self._ends
            or gap.end() - self.start in self._starts
        ]


def _header_end(table: re.Match[bytes]) -> int:
    return max(table.end("header"), table.end("aligned"))


class Lines:
    opening = b"\n"

    def tables(self, text: bytes) -> Iterator[Table]:
        """The line after a table counts as a row, since in a stream it may yet become one."""
        for table in _TABLE.finditer(text) if text.find(b"\n", 1) >= 0 else ():
            first = _header_end(table)
            lengths = [len(line) + 1 for line in text[first : table.end()].split(b"\n")[1:]]
            yield Table(table, list(accumulate(lengths, initial=first + 1)), table.end() + WIDEST)

    def row(self, table: Table, start: int) -> Row:
        header = table.header
        text = header.string
        end = text.find(b"\n", start, start + WIDEST - 1)
        end = end if end >= 0 else start + WIDEST - 1
        delimited, separator, _, aligned = header.groups()
        if aligned:
            return AlignedRow(text, start, end, aligned)
        return _delimited(text, start, end, delimited, separator)

    def carried(self, text: bytes) -> bytes:
        """An open table's header, and the unfinished line."""
        last = text.rfind(b"\n")
        line = text[last : last + WIDEST + 2]
        for table in _TABLE.finditer(text, 0, last + 1) if last else ():
            if table.end() == last:
                return text[table.start() : _header_end(table)] + line
        return line
