"""A table and its rows, whatever their layout."""

from __future__ import annotations

import re
from collections.abc import Iterator
from typing import NamedTuple, Protocol

PADDING = b" \t\r\n\"'*`.+("  # what may stand in a cell before its value


class Row:
    """`cues` holds the cue of each cell, by the offset of what follows its padding."""

    __slots__ = ("cues", "end", "start")

    def __init__(self, start: int, end: int, cues: dict[int, str]) -> None:
        self.start = start
        self.end = end
        self.cues = cues

    def column(self, offset: int) -> str:
        return self.cues.get(offset) or self.cues.get(offset + 1, "")  # after an opening bracket

    def cells(self) -> Iterator[int]:
        return iter(self.cues)

    def gaps(self, start: int, end: int) -> list[tuple[int, int]]:
        """The spaces that part one cell from the next in a run of digits."""
        return []


class Table(NamedTuple):
    header: re.Match[bytes]
    starts: list[int]  # of its rows
    end: int


class Layout(Protocol):
    @property
    def opening(self) -> bytes:
        """The character that a header starts with."""

    def tables(self, text: bytes) -> Iterator[Table]: ...

    def row(self, table: Table, start: int) -> Row: ...

    def carried(self, text: bytes) -> bytes:
        """What must stand before the next piece of a stream, for it to be read as in the whole."""
