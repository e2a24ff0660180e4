"""Splits a run of digit groups into the values that it may hold, by its shape alone.

A shape has `0` for each digit and `-` for each dash: "2025-01-31 (555) 010-4477" is a date and a
phone number whatever its digits are. Shapes repeat, so the answers are cached.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator
from functools import lru_cache
from typing import TypeAlias

from guardbus_guards.pii._rules import cards, ips, phones, ssns
from guardbus_guards.pii._view import View

Judge: TypeAlias = Callable[[View, int, int], str | None]
Piece: TypeAlias = tuple[int, int, tuple[Judge, ...]]

# Layouts that stand by themselves even with other numbers beside them.
_DISTINCT = re.compile(
    rb"""
      (?<![0.]) (?P<ip> 0{1,3}(?:\.0{1,3}){3} ) (?!\.?0)
    | (?<![^ /]) (?:
        (?P<date> 0000(?P<a>[./-])00?(?P=a)00? | 00?(?P<b>[./-])00?(?P=b)0000
                | 00\.00\.00 | 00/00/00 )
      | (?P<fours> 0000(?:\ {1,2}0000){3,}(?:\ 0{1,3})? )
      | 0000(?:-0000){3} | 0000\ 000000\ 00000? | 0000-000000-00000?
      | (?:0[ .-])? (?:\(000\)\ ?000[ -]|000-000-|000\.000\.)0000
      | 000-00-0000 | 0{10,}+
    ) (?![^ /])
    """,
    re.VERBOSE,
)
_CARD = re.compile(
    rb"""0{12,19} | 0000(?P<s>[ .-]{1,3})
    (?: 0000(?P=s)(?:0000(?P=s)){0,2}0{1,5} | 000000(?P=s)00000? | 000(?P=s)000(?P=s)000 )""",
    re.VERBOSE,
)
_SSN = re.compile(rb"000[ .-]{0,3}00[ .-]{0,3}0000|000([ -])000\1(?:000)")
_FLOAT = re.compile(rb"0{13,19}\.0")
_FOUR = re.compile(rb"0000")
_LIST_SEPARATOR = re.compile(rb" [/-] |/|  | (?=\()")
_REPEATED = re.compile(rb"(.{8,17}?)(?: \1)+")
_SINGLE_DIGITS = re.compile(rb"0(?<!00)[ .]0[ .]0(?!0)")
SHORTEST = 7  # characters of any value
_LONGEST_PHONE = 15
_LONGEST_PART = 36
_LONGEST_REMEMBERED = 64
_REMEMBERED = 4096


@lru_cache(maxsize=2048)
def _layout(part: bytes) -> Piece:
    """The value's place in a part that may have separators at its ends, and its judges."""
    shape = part.lstrip(b" )./-")
    if shape.startswith(b"(") and b")" not in shape:
        shape = shape[1:]
    start = len(part) - len(shape)
    shape = shape.rstrip(b" ()./-")
    judges: list[Judge] = []
    digits = shape.count(b"0")
    if digits >= 12 and _CARD.fullmatch(shape):
        judges.append(cards.judge)
    if digits >= 14 and _FLOAT.fullmatch(shape):
        judges.append(cards.judge_float)
    if digits == 9 and _SSN.fullmatch(shape):
        judges.append(ssns.judge)
    if SHORTEST <= digits <= _LONGEST_PHONE and not _SINGLE_DIGITS.search(shape):
        judges.append(phones.judge_by_cues if shape.isdigit() else phones.judge)
    return start, start + len(shape), tuple(judges)


def _piece(shape: bytes, start: int, end: int) -> list[Piece]:
    if not SHORTEST <= end - start <= _LONGEST_PART:
        return []
    low, high, judges = _layout(shape[start:end])
    return [(start + low, start + high, judges)] if judges else []


def _between(shape: bytes, start: int, end: int) -> Iterator[Piece]:
    """What no distinct layout claims is one value, or else a list of values."""
    if whole := _piece(shape, start, end):
        yield from whole
    elif repeated := _REPEATED.fullmatch(shape, start, end):
        width = len(repeated[1])
        for offset in range(start, end, width + 1):
            yield from _piece(shape, offset, offset + width)
    else:
        for separator in _LIST_SEPARATOR.finditer(shape, start, end):
            if separator.start() - start >= SHORTEST:
                yield from _piece(shape, start, separator.start())
            start = separator.end()
        yield from _piece(shape, start, end)


def _cards_among_fours(shape: bytes, start: int, end: int) -> Iterator[Piece]:
    """Cards in a row, or one with a year or a security code beside it."""
    groups = [group.start() for group in _FOUR.finditer(shape, start, end)]
    for first in {*range(0, len(groups) - 3, 4), len(groups) - 4}:
        yield groups[first], groups[first + 3] + 4, (cards.judge,)
    if len(groups) == 4 and end > groups[3] + 4:
        yield start, end, (cards.judge,)


def _address_judges(shape: bytes) -> tuple[Judge, ...]:
    if shape.endswith(b".000.000.000"):
        return ips.judge_v4_or_amount, phones.judge_dotted
    return (ips.judge_v4, phones.judge_dotted) if len(shape) > 10 else (ips.judge_v4,)


def _split(shape: bytes) -> Iterator[Piece]:
    done = 0
    for distinct in _DISTINCT.finditer(shape):
        start, end = distinct.span()
        if start - done >= SHORTEST:
            yield from _between(shape, done, start)
        if distinct.lastgroup == "ip":
            yield start, end, _address_judges(distinct[0])
        elif distinct.lastgroup == "fours":
            yield from _cards_among_fours(shape, start, end)
        elif distinct.lastgroup != "date":
            yield from _piece(shape, start, end)
        done = end
    yield from _between(shape, done, len(shape))


class _Pieces(dict[bytes, tuple[Piece, ...]]):
    def __missing__(self, shape: bytes) -> tuple[Piece, ...]:
        pieces = tuple(_split(shape))
        if len(shape) <= _LONGEST_REMEMBERED:
            if len(self) >= _REMEMBERED:
                self.clear()
            self[shape] = pieces
        return pieces


#: By shape: each possible value's start and end within it, and who may judge it.
PIECES = _Pieces()
