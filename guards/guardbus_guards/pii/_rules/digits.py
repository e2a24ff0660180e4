"""Finds runs of digit groups, trims them to what stands free, and has their pieces judged.

It reads the text's shape: `0` for a digit, `a` or `A` for an ASCII letter and `-` for any dash.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import lru_cache
from string import ascii_lowercase, ascii_uppercase, digits

from guardbus_guards.pii._rules import cues, ibans, ips, layouts, phones
from guardbus_guards.pii._rules.cues import AROUND_NUMBER
from guardbus_guards.pii._rules.layouts import SHORTEST
from guardbus_guards.pii._rules.vocabulary import meanings
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import DASH, View

_SHAPES = bytes.maketrans(
    (digits + ascii_lowercase + ascii_uppercase + DASH).encode("latin-1"),
    b"0" * 10 + b"a" * 26 + b"A" * 26 + b"-",
)
_PARTS = {
    b"run": rb"""(?>0[0./-]*(?<=0))
        (?:(?> (?:\ [/-]\ |\ \ ?|[ -]?\(|\)[ ./-]?|\)\ -\ |/\ ) 0[0./-]*(?<=0) ))*+""",
    b"iban": rb"""(?<=[aA ]) 00
        (?: (?<=[aA]{2}00) (?:(?<![aA0]{3}00)|(?<=[aA]{6}00)) | (?<=AA\ 00) (?<![aA0]AA\ 00) )
        [ .-]{0,2}(?![aA]{2}00\ [aA]{2}00)(?:[aA0]{4}|A\ 000)""",
    b"joined": rb"[aA%]|[_-][aA0]|(?<!0000)(?::00|,000)(?!0)",
}
# One match skips everything up to the next candidate, so most digits never reach Python. It cannot
# fail, and so never backtracks; the bound only gives other threads a turn.
_NEXT = re.compile(
    rb"""
    [^0]*+
    (?: (?!000000000)
        (?> (?<![aA+]) 0{1,6}+ (?:
              [^0aA ()./-] | \ a | \.[^0]                         # a short number
            | [aA][0aA-]*+                                        # a hash, or 10px
            | \.0++ (?![ .-]0)                                    # a decimal fraction
            | -00-00 (?<=0000-00-00) (?:A00:00:00|(?![ -]?0))     # dates
            | /00/0000 (?<=[^0]00/00/0000) (?![ ./-]?0)
            )
          | (?![0 ()./-]{9}) (?:
              0{1,6}+ [^0aA ()./-]
            | (?!%(iban)s) (?: 0{1,6}+[aA][0aA-]*+ | (?![0 ()./-]{7})0++ )
            )
          | [0aA]{1,8}+ -[0aA]{4}-[0aA]{4}-[0aA]{4}-[0aA]{12}     # a UUID
          | (?<=A-) 0{1,8}+ (?![ ./-]0)                           # TICKET-1234567
        ) [^0]*+
    ){0,256}+
    (?: (?<=":\ ) (?P<field>0++) (?=[,}])
      | (?=%(iban)s) (?P<iban>%(run)s) [aA0]*+
      | (?<![aA+(_.:-]) (?<!\+\ ) (?P<free>%(run)s) (?!%(joined)s)
      | (?P<run>%(run)s)
      |
    )
    """
    % _PARTS,
    re.VERBOSE,
)
# Where the first candidate may be. Over prose, a search for it is twice as fast as those skips.
_FIRST = re.compile(rb"0(?<!00)(?:[0 ()./-]{5}[ ()./-]{0,4}+0|0(?<=[aA]{2}00|A 00))")
_FIELD, _IBAN, _FREE = (_NEXT.groupindex[name] for name in ("field", "iban", "free"))
# A plus after a number is a sum.
_OPENING = re.compile(rb"(?:\(\+|(?<!0)\+\(?|(?<!0)(?<!0 )\+ \(?|\()\Z")
_JOINED_BEFORE = re.compile(rb"(?:[aA]|[aA0][_-]|0[.:])\Z")
_FIRST_WORD = re.compile(rb"0{1,3}\((?!0{1,5}\))|[^ ]*+ ")
_TYPE_SUFFIX = re.compile(rb"(?<=\d{7})(?:[Ln]|U?LL?|_?[iu]64)\b")  # of a number in code
_GAP = re.compile(rb" (?: |(?<=0{7} )|0{7})")
_JOINED_AFTER = re.compile(_PARTS[b"joined"])
_UNBROKEN = re.compile(rb"[+(][ +(]{0,2}+(?:%(run)s|\Z)|%(run)s" % _PARTS, re.VERBOSE)
_NAMED = frozenset({"phone", "card", "ssn", "social", "address"})
_DIGITS = digits.encode()
_REMEMBERED = 256
_CROWDED = 8  # characters between two runs
_PLUS, _COLON, _DOT, _DASH = f"+:.{DASH}".encode("latin-1")


def _names_another_thing(key: bytes) -> bool:
    """Whether a JSON key, such as "order_id" or "timestamp", labels a harmless number."""
    names = [name for word in key.split(b"_") if word.isalpha() for name in meanings(word)]
    return bool(names) and names[-1] in ("id", "thing") and _NAMED.isdisjoint(names)


@lru_cache(maxsize=4096)
def _opening(before: bytes) -> tuple[int, bool, bool]:
    """What the characters before a run say about it.

    How many of them are its opening plus or bracket, whether there is a plus, and whether they
    join it to something else.
    """
    found = _OPENING.search(before)
    opening = found[0] if found else b""
    return len(opening), b"+" in opening, bool(_JOINED_BEFORE.search(before))


def _free_start(view: View, shape: bytes, start: int, end: int) -> int:
    """Leave out a first word that belongs to something else, as in "INV-2041" or "int64(..."."""
    joint = view.data[start - 1]
    if joint == _COLON:
        is_free = shape.startswith((b"000", b"00-", b"0.0", b"00.0.", b"00.00.", b"00.000."), start)
    elif joint in b"_-" and ips.SURELY_V4.fullmatch(view.data, start, end):
        is_free = True
    else:  # "tel5550104477" is a phone number
        is_free = joint == _DASH or (joint != _DOT and cues.nearest(view, start) in _NAMED)
    if is_free:
        return start
    word = _FIRST_WORD.match(shape, start, end)
    return word.end() if word else end


def _free_end(view: View, shape: bytes, start: int, end: int) -> int:
    """Leave out a last word that belongs to something else, as in "9am" or "24-hour"."""
    data = view.data
    last_word = max(shape.rfind(b" ", start, end), start)
    if data[end] == _DASH or (shape[end] in b":," and end - last_word > 4):
        return end
    if phones.EXTENSION.match(data, end) or cues.TRAILING.match(data, end):
        return end
    if _TYPE_SUFFIX.match(data, end):
        return end
    if shape[end] in b":,_-" and shape.count(b".", start, end) == 3:  # an address and its port
        return end
    return last_word


def _judge_alike(view: View, shape: bytes, starts: Sequence[int], found: list[Match]) -> None:
    """Judge free-standing runs that have the same shape, splitting the shape only once."""
    for low, high, judges in layouts.PIECES[shape]:
        for start in starts:
            for judge in judges:
                if kind := judge(view, start + low, end := start + high):
                    end = phones.extended(view.data, end) if kind == "PHONE" else end
                    found.append((start + low, end, kind))
                    break


def _judge_run(view: View, shape: bytes, start: int, end: int, found: list[Match]) -> None:
    """Judge a run that may follow a plus or a bracket, or be joined to other text."""
    if shape[start - 1] == _PLUS:  # the commonest international format, in one step
        usual = phones.NORTH_AMERICAN.match(view.data, start - 1)
        if usual and usual.end() >= end:
            found.append((start - 1, usual.end(), "PHONE"))
            return
    if _JOINED_AFTER.match(shape[end : end + 5]):
        end = _free_end(view, shape, start, end)
        if end - start < SHORTEST:
            return
    opening, plus, joined_before = _opening(shape[start - 4 if start > 4 else 0 : start])
    if plus and (phone := phones.international(view, start - opening, end)):
        found.append(phone)
        start = phone[1]
    elif joined_before:
        start = _free_start(view, shape, start, end)
    elif not plus:
        start -= opening
    elif end - start < 11 and shape.count(b".", start, end) < 3:
        return  # a longer run or an address may just be on a line of a diff
    if end - start >= SHORTEST:
        _judge_alike(view, shape[start:end], (start,), found)


def _judge_cells(view: View, shape: bytes, start: int, end: int, found: list[Match]) -> bool:
    """Judge each cell of a run that crosses space-aligned columns. False if it crosses none."""
    gaps = view.tables().gaps(start, end)
    for gap, after in [*gaps, (end, end)] if gaps else ():
        if gap - start >= SHORTEST:
            _judge_run(view, shape, start, gap, found)
        start = shape.find(b"0", after, end)
    return bool(gaps)


def _judge_crowded_run(
    view: View, shape: bytes, start: int, end: int, seen: dict[str, list[Match]]
) -> list[Match]:
    """Judge each run once in its surroundings. A model in a loop can repeat one all day."""
    surroundings = view.text[start - AROUND_NUMBER : end + AROUND_NUMBER]
    if view.may_have_tables:
        surroundings += view.tables().column(start)
    if (matches := seen.get(surroundings)) is None:
        found: list[Match] = []
        _judge_run(view, shape, start, end, found)
        seen[surroundings] = [(low - start, high - start, kind) for low, high, kind in found]
        return found
    return [(start + low, start + high, kind) for low, high, kind in matches]


def find(view: View) -> list[Match]:
    """Phone numbers, cards, SSNs, IBANs and IPv4 addresses."""
    data = view.data
    found: list[Match] = []
    if not any(map(data.__contains__, _DIGITS)):
        return found
    translated = bytearray(data).translate(_SHAPES)  # in two thirds of the time that bytes take
    if not (first := _FIRST.search(translated)):
        return found
    shape = bytes(translated)
    done = previous = 0
    seen: dict[str, list[Match]] = {}
    free: defaultdict[bytes, list[int]] = defaultdict(list)
    other_keys: tuple[bytes, ...] = ()  # the rows of a table repeat their keys
    for stop in _NEXT.finditer(shape, shape.rfind(b" ", 0, first.start()) + 1):
        if (group := stop.lastindex) is None:
            continue
        start, end = stop.span(group)
        if group == _FIELD:
            if data.endswith(other_keys, 0, start):
                continue
            key = data[max(start - 32, 0) : start - 3].rpartition(b'"')[2]
            if _names_another_thing(key):
                other_keys = (b'"%s": ' % key, *other_keys[:7])
                continue
        elif group == _IBAN and start >= done and (iban := ibans.match(data, start)):
            found.append(iban)
            done = iban[1]
        if start < done:  # only what follows the IBAN is left to judge
            start, group = done + 1, _IBAN
        if end - start < SHORTEST:
            continue
        if (
            view.may_have_tables
            and _GAP.search(shape, start, end)
            and _judge_cells(view, shape, start, end, found)
        ):
            continue
        crowded = start - previous <= _CROWDED and len(seen) < _REMEMBERED
        if crowded and start > AROUND_NUMBER and end + AROUND_NUMBER < len(data):
            found += _judge_crowded_run(view, shape, start, end, seen)
        elif group == _FREE:
            free[shape[start:end]].append(start)
        else:
            _judge_run(view, shape, start, end, found)
        previous = end
    for run, starts in free.items():
        _judge_alike(view, run, starts, found)
    return found


def unbroken(data: bytes) -> Iterator[tuple[int, int, int]]:
    for run in _UNBROKEN.finditer(data.translate(_SHAPES)):
        start, end = run.span()
        if end - start < SHORTEST:  # no value yet, so it only matters whether more digits join it
            yield start, end, len(") - 0")
        else:
            yield start, phones.extended(data, end), cues.LOOKAHEAD
