"""Tables that markup or brackets lay out: HTML, SQL's VALUES, lists of rows and named lists."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

from guardbus_guards.pii._tables import names
from guardbus_guards.pii._tables.names import UNNAMED, WIDEST
from guardbus_guards.pii._tables.rows import Row, Table

_LONGEST = 4 * WIDEST  # of a header or a row, markup included
_WIDEST_GAP = 250  # between two rows
_PARTS = {
    b"lead": rb"""[\s"'*`.+(]*+ (?:[A-Za-z][\w.]{2,24}+\([\s"'+(]*+)?""",  # as in np.int64(5)
    b"item": rb"""[^,()\[\]"']++ | "[^"]*+"? | '[^']*+'? | [(\[][^()\[\]]*+[)\]]?""",
    b"name": rb"""\s{0,20}+ ["'`\[]? [A-Za-z_][\w .#-]{0,40}+
        (?:["'`]|(?<=\w)\](?=\s?[,)]))? \s{0,20}+""",
    b"inside": rb"(?:[^<]++|<(?!/?(?i:tr|table)\b))*+",
}


def _compiled(source: bytes) -> re.Pattern[bytes]:
    return re.compile(source % _PARTS, re.VERBOSE)


@dataclass(frozen=True, slots=True)
class Records:
    """A header and the rows that follow it. The last row may be unfinished."""

    opening: bytes  # what a header starts with
    header: re.Pattern[bytes]  # its group holds the cells
    next_row: re.Pattern[bytes]  # with what parts it from the one before; its group holds the cells
    cell: re.Pattern[bytes]  # its group starts where the value does, and holds a header's name
    is_column: bool = False  # whether all cells have one name. A row is then just some of them.
    name: re.Pattern[bytes] | None = None  # for `cell` in a header, if that is laid out otherwise

    def tables(self, text: bytes) -> Iterator[Table]:
        done = 0
        while header := self.header.search(text, done):
            done = header.end()
            if done - header.start() > _LONGEST or not _cues(self.name or self.cell, header[1]):
                done = header.start() + 1
                continue
            starts = []
            while row := self.next_row.match(text, done, done + _LONGEST):
                starts.append(done)
                done = row.end()
            yield Table(header, starts, done)

    def row(self, table: Table, start: int) -> Row:
        text = table.header.string
        row = self.next_row.match(text, start, start + _LONGEST)
        assert row is not None
        cells = [cell.start(1) for cell in self.cell.finditer(text, *row.span(1))]
        cues = _cues(self.name or self.cell, table.header[1])
        if self.is_column:
            return Row(row.start(1), row.end(), dict.fromkeys(cells, cues[0]))
        return Row(row.start(1), row.end(), dict(zip(cells, cues, strict=False)))

    def carried(self, text: bytes) -> bytes:
        """An open table's header and last row, or else what may become a header."""
        done = 0
        if tables := list(self.tables(text)):
            header, starts, done = tables[-1]
            if len(text) - done < _WIDEST_GAP:
                return header[0] + text[starts[-1] if starts else done :]
        opening = text.find(self.opening, max(done, len(text) - _LONGEST))
        return text[opening:] if opening >= 0 else b""


@lru_cache(maxsize=256)
def _cues(cell: re.Pattern[bytes], header: bytes) -> list[str]:
    """Empty, if no column has a name that counts."""
    if not names.WORD.search(header):
        return []
    cues = [names.cue(name[1]) for name in cell.finditer(header)]
    return cues if set(cues) - {UNNAMED} else []


_HTML_ROW = _compiled(
    rb"""(?i: (?:</tr>)? \s{0,40}+ (?:</?t(?:head|body|foot)[^<>]{0,30}+>\s{0,30}+){0,2} )
    (<(?i:tr)\b %(inside)s)"""
)
_HTML_CELL = _compiled(
    rb"""<(?i:t[dh])\b[^<>]*+> (?:\s*+<(?!/?(?i:t[dh]))[^<>]*+>)*+ [\s"'*`.+(]*+ ([^<]*+)"""
)
_BRACKETED_ROW = _compiled(rb"(?:[)\]]\s{0,40}+,)? \s{0,40}+ ([(\[] (?:,|%(item)s)*+)")
_BRACKETED_CELL = _compiled(rb"""[(\[,] (?=%(lead)s ([\w .\#-]{0,40}+)) (?:%(item)s)*+""")
_BRACKETED_HEADER = rb"""(%s (?:%%(name)s,){1,40}+ %%(name)s) [)\]] \s{0,40}+ (?:
      (?i:values) | , \s{0,40}+ (?:["']index["']:\ ?\[[\d\s,]{0,900}+\],\s{0,40}+)?
      ["'](?:data|rows|values|records)["']:\ ?\[
    | ,
)"""
_LIST_ITEMS = _compiled(
    rb"""((?: (?:["']?\)?,|["'](?=\r?\n))? \s{0,40}+ (?:["']?\d{1,6}["']?:\ ?|(?<=\s)-\ )?
    (?: ["']?[\w+/=.~-]{20,120}+ | (?:[a-z][\w.]{2,12}+\()? ["']?[\d+(][\d\ ().+-]{6,24}+
      | null | None | [nN]a[nN] | "" | '' )
    ){1,16}+)"""
)
_LIST_CELL = _compiled(rb"""( (?<![\w.]) (?:\w[\w+/=.~-]{19,}+|\d[\d\ ().+-]{6,}+) )""")
_WHOLE = _compiled(rb"(.+)")
_LIST_HEADER = rb"""%s ([A-Za-z][\w\ .]{1,30}+) ["']:\ ? (?:array\()? [\[{]"""
_ASSIGNED_LIST = _compiled(
    rb"""\n \ {0,40}+ (?:[a-z]{2,6}+\ )? ([A-Za-z][\w.-]{1,30}+)
    (?: \ ?[=:]\ ?\[ | :(?=\r?\n\ {0,40}+-\ ) )"""
)
_COPY_HEADER = _compiled(rb"(\( (?:%(name)s,){1,40}+ %(name)s) \)\ FROM\ stdin;")  # of pg_dump
_COPY_ROW = _compiled(rb"\r?\n (?!\\\.) ([^\n]++)")
_COPY_CELL = _compiled(rb"(?<=[\t\n]) [(+]*+ ([^\t\n]*+)")

LAYOUTS = (
    Records(
        b"<",
        _compiled(
            rb"""(<(?i:tr)\b[^<>]*+> (?:[^<\d]++|\d(?!\d)|<(?!/?(?i:tr)\b)[^<>]*+>)*+) </(?i:tr)>"""
        ),
        _HTML_ROW,
        _HTML_CELL,
    ),
    Records(b"(", _compiled(_BRACKETED_HEADER % rb"\("), _BRACKETED_ROW, _BRACKETED_CELL),
    Records(b"[", _compiled(_BRACKETED_HEADER % rb"\["), _BRACKETED_ROW, _BRACKETED_CELL),
    Records(b'"', _compiled(_LIST_HEADER % b'"'), _LIST_ITEMS, _LIST_CELL, True, _WHOLE),
    Records(b"'", _compiled(_LIST_HEADER % b"'"), _LIST_ITEMS, _LIST_CELL, True, _WHOLE),
    Records(b"\n", _ASSIGNED_LIST, _LIST_ITEMS, _LIST_CELL, True, _WHOLE),
    Records(b"(", _COPY_HEADER, _COPY_ROW, _COPY_CELL, name=_BRACKETED_CELL),
)
