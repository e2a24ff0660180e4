"""Splits a run of digit groups into the values that it may hold, by its shape alone.

A shape has `0` for each digit and `-` for each dash: "2025-01-31 (555) 010-4477" is a date and a
phone number whatever its digits are. Shapes repeat, so the answers are cached.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cache, lru_cache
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
        (?P<other> 0000(?P<a>[./-])00?(?P=a)00? | 00?(?P<b>[./-])00?(?P=b)0000    # dates
                 | 00\.00\.00 | 00/00/00 | (?<=000\ )00/00?\Z                     # and 24/7
                 | \A00000(?=\ 000\ 000\ 0000\Z) )                                # a ZIP code
      | (?P<fours> 0000(?:\ {1,2}0000){3,}(?:\ 0{1,3})? )
      | 0000(?:-0000){3} | 0000\ 000000\ 00000? | 0000-000000-00000?
      | (?:0[ .-])? (?:\(000\)\ ?000[ -]|000-000-|000\.000\.)0000
      | 000-00-0000 | 0{10,}+
    ) (?![^ /])
    """,
    re.VERBOSE,
)
_MAY_BE_DISTINCT = re.compile(rb"0(?:000|\.0++\.0|/00/0| 00/0)")  # a quick first test
_CARD = re.compile(
    rb"""0{12,19} | 0000(?P<s>[ .-]{1,3})
    (?: 0000(?P=s)(?:0000(?P=s)){0,2}0{1,5} | 000000(?P=s)00000? | 000(?P=s)000(?P=s)000 )""",
    re.VERBOSE,
)
_SSN = re.compile(rb"000[ .-]{0,3}00[ .-]{0,3}0000|000([ -])000\1(?:000)")
_FLOAT = re.compile(rb"0{13,19}\.0")
_FOUR = re.compile(rb"0000")
# A value in a list. An area code starts the next one, and so does a slash or a wider gap.
_LISTED = re.compile(rb"(?:\(0[0 -]{0,7}+\)|0(?=(?:[ .-]?+0){6}))(?:[ .-]?+0++)++")
# Usual groupings, which a cue word makes a phone number whatever numbers come after them.
_LEADING = re.compile(rb"(?:(?:\(0{2,5}\)|0{3,5}) 0{3,4} 0{3,4}|00000 0{5,6}|00(?: 00){4})(?= 0)")
_REPEATED = re.compile(rb"(.{8,17}?)(?: \1)+")
# A phone number has any grouping but a row of single digits, and brackets around its area at most.
_PHONE = re.compile(
    rb"(?=(?:[^()]*+\(0[0 -]{0,7}+\)|000++\))?[^()]*+\Z)(?:[^0]*+(?!0[ .]0[ .]0(?!0))0++)++"
)
_FOR_BARE, _FOR_GROUPED = (phones.judge_by_cues,), (phones.judge,)
_CLOSING = ord(")")
SHORTEST = 7  # characters of any value
_LONGEST_PHONE = 15
_LONGEST_PART = 36
_LONGEST_REMEMBERED = 64
_REMEMBERED = 4096


def _judges(shape: bytes) -> tuple[Judge, ...]:
    digits = shape.count(b"0")
    judges: tuple[Judge, ...] = ()
    if digits < SHORTEST or len(shape) > _LONGEST_PART:
        return judges
    if digits <= _LONGEST_PHONE and _PHONE.fullmatch(shape):
        judges = _FOR_BARE if digits == len(shape) else _FOR_GROUPED
    if digits == 9 and _SSN.fullmatch(shape):
        return ssns.judge, *judges
    if digits >= 12 and _CARD.fullmatch(shape):
        return cards.judge, *judges
    if shape == b"000000000.0":
        return ssns.judge_float, *judges
    if digits >= 14 and _FLOAT.fullmatch(shape):
        return cards.judge_float, *judges
    return judges


_judges_in_list = lru_cache(maxsize=2048)(_judges)  # a long list repeats its parts


def _between(shape: bytes, start: int, end: int) -> list[Piece]:
    """What no distinct layout claims is one value, or else a list of values."""
    part = shape[start:end].lstrip(b" )./-")
    if part[:1] == b"(" and _CLOSING not in part:
        part = part[1:]
    start = end - len(part)
    part = part.rstrip(b" ()./-")
    if judges := _judges(part):
        return [(start, start + len(part), judges)]
    pieces: list[Piece] = []
    if len(part) > 2 * SHORTEST:
        if repeated := _REPEATED.fullmatch(part):
            width = len(repeated[1])
            judges = _judges(repeated[1])
            offsets = range(start, start + len(part), width + 1) if judges else ()
            return [(offset, offset + width, judges) for offset in offsets]
        if leading := _LEADING.match(shape, start, end):
            pieces.append((start, leading.end(), (phones.judge_leading,)))
    for listed in _LISTED.finditer(shape, start, end):
        if judges := _judges_in_list(listed[0]):
            pieces.append((*listed.span(), judges))
    return pieces


def _cards_among_fours(shape: bytes, start: int, end: int) -> Iterator[Piece]:
    """Cards in a row, or one with a year or a security code beside it."""
    groups = [group.start() for group in _FOUR.finditer(shape, start, end)]
    for first in {*range(0, len(groups) - 3, 4), len(groups) - 4}:
        yield groups[first], groups[first + 3] + 4, (cards.judge,)
    if len(groups) == 4 and end > groups[3] + 4:
        yield start, end, (cards.judge,)


@cache
def _address_judges(shape: bytes) -> tuple[Judge, ...]:
    if shape.endswith(b".000.000.000"):
        return ips.judge_v4_or_amount, phones.judge_dotted
    return (ips.judge_v4, phones.judge_dotted) if len(shape) > 10 else (ips.judge_v4,)


def _split(shape: bytes) -> list[Piece]:
    if not _MAY_BE_DISTINCT.search(shape):
        return _between(shape, 0, len(shape))
    pieces: list[Piece] = []
    done = 0
    for distinct in _DISTINCT.finditer(shape):
        start, end = distinct.span()
        if start - done >= SHORTEST:
            pieces += _between(shape, done, start)
        if distinct.lastgroup == "ip":
            pieces.append((start, end, _address_judges(distinct[0])))
        elif distinct.lastgroup == "fours":
            pieces += _cards_among_fours(shape, start, end)
        elif distinct.lastgroup != "other":
            pieces.append((start, end, _judges_in_list(distinct[0])))
        done = end
    return pieces + _between(shape, done, len(shape)) if len(shape) - done >= SHORTEST else pieces


class _Pieces(dict[bytes, Sequence[Piece]]):
    def __missing__(self, shape: bytes) -> Sequence[Piece]:
        pieces = _split(shape)
        if len(shape) <= _LONGEST_REMEMBERED:
            if len(self) >= _REMEMBERED:
                self.clear()
            self[shape] = pieces
        return pieces


#: By shape: each possible value's start and end within it, and who may judge it.
PIECES = _Pieces()
