"""Finds the header above a table's cell, however far up it stands.

What is said about a cell depends on nothing after it, so a stream can be read piece by piece.
"""

from __future__ import annotations

from bisect import bisect_right
from collections.abc import Iterator

from guardbus_guards.pii._tables import lines, records
from guardbus_guards.pii._tables.names import UNNAMED
from guardbus_guards.pii._tables.rows import Layout, Row, Table

__all__ = ["UNNAMED", "Above", "Tables"]

_LAYOUTS: tuple[Layout, ...] = (*records.LAYOUTS, lines.Lines())
_NOTHING = tuple(b"\n" * (layout.opening == b"\n") for layout in _LAYOUTS)  # a text starts a line
_NO_ROW = Row(0, 0, {})
_MOST_UNREAD = 2048


class Above:
    """All that matters of a stream so far: for each layout, an open table's header and last row.

    `overlap` is how much of that text the next view starts with.
    """

    def __init__(self) -> None:
        self.overlap = 0
        self._carried: tuple[bytes, ...] = _NOTHING
        self._unread = bytearray()  # most of a stream is never asked for a column

    def add(self, piece: bytes) -> None:
        self._unread += piece
        if len(self._unread) > _MOST_UNREAD:
            self.carried()

    def may_have(self, word: bytes) -> bool:
        return word in b"".join([*self._carried, self._unread]).lower()

    def carried(self) -> tuple[bytes, ...]:
        if piece := bytes(self._unread):
            self._unread.clear()
            self._carried = tuple(
                layout.carried(before + piece) if before or layout.opening[0] in piece else b""
                for layout, before in zip(_LAYOUTS, self._carried, strict=True)
            )
        return self._carried


class Tables:
    """The tables in folded text. It is false if there are none."""

    __slots__ = ("_found", "_key", "_row", "_shift", "_start")

    def __init__(self, data: bytes, above: Above | None = None) -> None:
        self._start = above.overlap if above else 0
        self._found: list[tuple[Layout, int, list[Table], list[int]]] = []
        self._row, self._shift, self._key = _NO_ROW, 0, (0, 0)  # the last one asked for
        rest = data[self._start :]
        for layout, before in zip(_LAYOUTS, above.carried() if above else _NOTHING, strict=True):
            if not before and layout.opening[0] not in rest:
                continue
            if tables := [table for table in layout.tables(before + rest) if table.starts]:
                firsts = [table.starts[0] for table in tables]
                self._found.append((layout, len(before) - self._start, tables, firsts))

    def __bool__(self) -> bool:
        return bool(self._found)

    def column(self, offset: int) -> str:
        """The cue (see `names.cue`) of the cell that starts here, or "" if it has none."""
        return self._row_at(offset).column(offset + self._shift)

    def row_start(self, offset: int) -> int:
        return self._row_at(offset).start - self._shift

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """The spaces that part one cell from the next in a run of digits."""
        row, shift = self._row_at(start), self._shift
        return [(low - shift, high - shift) for low, high in row.gaps(start + shift, end + shift)]

    def cells(self, word: bytes, cue: str) -> Iterator[int]:
        """Where each cell with this cue starts, in the tables whose header has `word`."""
        for layout, shift, tables, _ in self._found:
            for table in tables:
                for start in table.starts if word in table.header[0].lower() else ():
                    row = layout.row(table, start)
                    for cell in row.cells():
                        if self._start <= cell - shift and row.column(cell) == cue:
                            yield cell - shift

    def _row_at(self, offset: int) -> Row:
        if offset < self._start:
            return _NO_ROW
        if len(self._found) == 1 and self._row.start <= offset + self._shift < self._row.end:
            return self._row
        for layout, shift, tables, firsts in self._found:
            at = offset + shift
            index = bisect_right(firsts, at) - 1
            if index < 0 or at >= (table := tables[index]).end:
                continue
            start = table.starts[bisect_right(table.starts, at) - 1]
            if self._key != (key := (id(table), start)):
                self._row, self._shift, self._key = layout.row(table, start), shift, key
            return self._row if at < self._row.end else _NO_ROW
        return _NO_ROW
