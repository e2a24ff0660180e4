"""Finds runs of digit groups, trims them to what stands free, and has their pieces judged.

It reads the text's shape: `0` for a digit, `a` or `A` for an ASCII letter and `-` for any dash.
"""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from guardbus_guards.pii._rules import cues, ibans, layouts, phones
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import DASH, View

_SHAPES = bytes.maketrans(
    (digits + ascii_lowercase + ascii_uppercase + DASH).encode("latin-1"),
    b"0" * 10 + b"a" * 26 + b"A" * 26 + b"-",
)
_PARTS = {
    b"run": rb"0[0./-]*(?<=0)(?:(?:\ [/-]\ |\ \ ?|[ -]?\(|\)[ ./-]?|\)\ -\ |/\ )0[0./-]*(?<=0))*",
    b"iban": rb"""(?: (?<=[aA]{2})(?:(?<![aA0]{3})|(?<=[aA]{6})) | (?<=AA\ )(?<![aA0]AA\ ) )
                  00[ .-]{0,2}[aA0]{4}""",
    b"joined": rb"[aA%]|[_-][aA0]|:00(?!0)|,000(?!0)",
}
# One match skips everything up to the next candidate, so most digits never reach Python. It cannot
# fail, and so never backtracks; the bound only keeps the engine's stack small.
_NEXT = re.compile(
    rb"""
    [^0]*+
    (?: (?: (?<![aA+]) 0{1,6}+ (?:
              [^0aA ()./-] | \ a | \.[^0]              # a short number
            | [aA][0aA-]*+                             # a hash, a UUID, 10px
            | \.0++ (?![ .-]0)                         # a decimal fraction
            | -00-00 (?<=0000-00-00) (?:A00:00:00|(?![ -]?0))   # a date
            )
          | (?!0000000|%(iban)s) (?: 0++[aA][0aA-]*+ | (?![0 ()./-]{7})0++ )
        ) [^0]*+
    ){0,256}
    (?: (?<=":\ ) (?P<field>0++) (?=[,}])
      | (?=%(iban)s) (?P<iban>0)
      | (?P<run>%(run)s)
    )?
    """
    % _PARTS,
    re.VERBOSE,
)
_RUN = re.compile(_PARTS[b"run"])
_OPENING = re.compile(rb"(?:\(\+|\+ ?\(|\+ ?|\()\Z")
_JOINED_BEFORE = re.compile(rb"(?<=[aA])|(?<=[aA0][_-])|(?<=0[.:])")
_JOINED_AFTER = re.compile(_PARTS[b"joined"])
_UNBROKEN = re.compile(rb"[+(][ +(]{0,2}+(?:%(run)s|\Z)|%(run)s" % _PARTS)
_NAMED = frozenset({"phone", "card", "ssn", "address"})
_SHORTEST = 7
_PLUS, _SPACE = b"+ "


@lru_cache(maxsize=1024)
def _names_another_thing(key: bytes) -> bool:
    """For a JSON key such as "order_id" or "timestamp"."""
    names = [name for word in key.split(b"_") if word.isalpha() for name in cues.meanings(word)]
    return bool(names) and names[-1] in ("id", "thing") and _NAMED.isdisjoint(names)


def _free_start(view: View, shape: bytes, start: int, end: int) -> int:
    """Leave out a first word that belongs to something else, as in "INV-2041" or "10:30"."""
    if not _JOINED_BEFORE.match(shape, start) or view.data[start - 1] == ord(DASH):
        return start
    if shape[start - 2 : start] == b"0:":
        if shape.startswith(b"000", start):  # not minutes
            return start
    elif shape[start - 1] != ord(".") and cues.nearest(view, start) in _NAMED:  # "tel5550104477"
        return start
    space = shape.find(b" ", start, end)
    return end if space < 0 else space + 1


def _free_end(view: View, shape: bytes, start: int, end: int) -> int:
    """Leave out a last word that belongs to something else, as in "9am" or "24-hour"."""
    if view.data[end] == ord(DASH) or phones.EXTENSION.match(view.data, end):
        return end
    if shape[end] in b":,_-" and shape.count(b".", start, end) == 3:  # an address and its port
        return end
    last_word = max(shape.rfind(b" ", start, end), start)
    return end if shape[end] in b":," and end - last_word > 4 else last_word


def _opening(shape: bytes, start: int) -> int:
    """Where the run starts, with the plus or bracket in front of it."""
    opening = _OPENING.search(shape, max(start - 3, 0), start)
    if opening is None or (opening.start() and shape[opening.start() - 1] == ord("0")):  # a sum
        return start
    unclosed = opening[0] == b"(+" and b")" not in shape[start : start + 6]
    return opening.start() + unclosed


def _judge_run(view: View, shape: bytes, start: int, end: int, found: list[Match]) -> None:
    if _JOINED_AFTER.match(shape, end):
        end = _free_end(view, shape, start, end)
    previous = shape[start - 1] if start else _SPACE
    if previous in b"+(" or shape[start - 2 : start] == b"+ ":
        digit, start = start, _opening(shape, start)
        if _PLUS in shape[start:digit]:
            if stop := phones.international_end(view, start, end):
                found.append((start, phones.extended(view.data, stop), "PHONE"))
            start = stop or digit
    elif previous != _SPACE:
        start = _free_start(view, shape, start, end)
    if end - start < _SHORTEST:
        return
    for low, high, judges in layouts.pieces(shape[start:end]):
        low += start
        high += start
        for judge in judges:
            if kind := judge(view, low, high):
                high = phones.extended(view.data, high) if kind == "PHONE" else high
                found.append((low, high, kind))
                break


def find(view: View) -> list[Match]:
    """Phone numbers, cards, SSNs, IBANs and IPv4 addresses."""
    data = view.data
    shape = data.translate(_SHAPES)
    found: list[Match] = []
    end = 0
    while (stop := _NEXT.match(shape, end)) and (group := stop.lastgroup):
        start, end = stop.span(group)
        if group == "field":
            quote = data.rfind(b'"', start - 40 if start > 40 else 0, start - 3)
            if quote >= 0 and _names_another_thing(data[quote + 1 : start - 3]):
                continue
        elif group == "iban":
            if iban := ibans.match(data, start):
                end = iban[1]
                found.append(iban)
                continue
            end = run.end() if (run := _RUN.match(shape, start)) else end
        if end - start >= _SHORTEST:
            _judge_run(view, shape, start, end, found)
    return found


def unbroken(data: bytes) -> Iterator[tuple[int, int, int]]:
    for run in _UNBROKEN.finditer(data.translate(_SHAPES)):
        yield run.start(), phones.extended(data, run.end()), cues.LOOKAHEAD
