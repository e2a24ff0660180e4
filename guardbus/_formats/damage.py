"""Reads JSON Lines files that programs append to. A damaged line is reported and skipped."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Generic, NamedTuple, TypeVar

from .files import FilePath, Malformed, NotJSON, place, read_lines
from .text import counted

T = TypeVar("T")

_MOST_MESSAGES = 5


class Damage(NamedTuple):
    """A line that was left out. `torn` says that a write was cut short, as by a crash."""

    message: str
    torn: bool


@dataclass(frozen=True, slots=True, kw_only=True)
class LineFormat(Generic[T]):
    """One kind of JSON Lines file.

    `read` parses a line. `start` is a pattern for the start of a line, and `longest` is the limit
    on its length. `noun` and `writer` say in messages what a line holds and what writes it.
    """

    noun: str
    writer: str
    start: str
    longest: int
    read: Callable[[str], T]

    def salvage(self, path: FilePath, on_damage: Callable[[Damage], object]) -> Iterator[T]:
        def too_long(message: str) -> None:
            on_damage(Damage(message, torn=False))

        for number, line in read_lines(path, longest=self.longest, on_too_long=too_long):
            # After a power cut, a file can have zeros where its last lines were.
            if not (text := line.replace("\0", "").strip()):
                continue
            try:
                yield self.read(text)
            except NotJSON:
                # Two entries share a line if files were joined, or if file locks do not work.
                for piece in filter(None, re.split(f"(?={self.start})", text)):
                    try:
                        yield self.read(piece)
                    except Malformed as problem:
                        on_damage(self._damage(place(path, number), piece, problem))
            except Malformed as problem:
                on_damage(self._damage(place(path, number), text, problem))

    def _damage(self, where: str, text: str, problem: Malformed) -> Damage:
        if isinstance(problem, NotJSON) and problem.unfinished and text[:2] in ("{", '{"'):
            fix = "Nothing else is lost; delete the line to stop this message"
            return Damage(f"{where}: skipped a {self.noun} that was cut short. {fix}.", torn=True)
        fix = f"Each line must be one {self.noun}, as {self.writer} writes it"
        return Damage(f"{where}: {problem}. {fix}.", torn=False)


class DamageLog:
    def __init__(self) -> None:
        self.torn = 0
        self.malformed = 0
        self.first_malformed = ""
        self._messages: list[str] = []

    def add(self, damage: Damage) -> None:
        self.torn += damage.torn
        self.malformed += not damage.torn
        if not (damage.torn or self.first_malformed):
            self.first_malformed = damage.message
        if (self.torn if damage.torn else self.malformed) <= _MOST_MESSAGES:
            self._messages.append(damage.message)

    def messages(self) -> Iterator[str]:
        yield from self._messages
        if more := self.torn + self.malformed - len(self._messages):
            yield f"and {counted(more, 'more such line')}."

    def __str__(self) -> str:
        counts = {"torn line": self.torn, "malformed line": self.malformed}
        lines = " and ".join(counted(count, noun) for noun, count in counts.items() if count)
        return lines and f"Left out: {lines}."
