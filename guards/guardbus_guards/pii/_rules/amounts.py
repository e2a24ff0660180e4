"""Tells amounts and counts from other numbers, by the sign before or the word after them."""

from __future__ import annotations

import re

from guardbus_guards.pii._view import View

_SIGNS = tuple(sign + space for sign in (*"$€£¥₹₩", "Rp") for space in ("", " "))
_CURRENCIES = frozenset(
    b"usd eur euro euros gbp chf jpy inr rub sek pln vnd idr kr dollars".split()
)
_UNITS = _CURRENCIES | frozenset(
    b"""% kb mb gb tb kib mib gib tib bytes ms ns hz khz mhz ghz km mm kg sq tonnes times units
    points people users rows records tokens views requests downloads items results followers shares
    """.split()
)
_NEXT_WORD = re.compile(rb" ?+(%|[A-Za-z]{2,9}+\b)")


def is_money(view: View, start: int, end: int) -> bool:
    return has_unit(view, start, end, _CURRENCIES)


def has_unit(view: View, start: int, end: int, units: frozenset[bytes] = _UNITS) -> bool:
    word = _NEXT_WORD.match(view.data, end)
    if word and word[1].lower() in units:
        return True
    return view.text.endswith(_SIGNS, 0, start)
