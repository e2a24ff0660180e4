"""Calling codes, and how long each country's phone numbers are."""

from __future__ import annotations

import re
from functools import cache

# Digits after the calling code, for subscriber numbers. Smaller countries get the last range.
_CODES_BY_LENGTH = {
    (8, 8): "45 47 65 216 230 356 357 370 371 502 503 504 505 506 591 852 853 965 968 973 974",
    (8, 9): "32 36 56 51 212 233 254 255 256 359 380 381 385 386 420 421 886 966 971 972",
    (9, 9): "27 33 34 40 41 48 61 94 351 998",
    (8, 10): "31 60 63 64 66 82",
    (7, 10): "46 353",
    (9, 10): "20 44 81 84 92",
    (10, 10): "1 7 30 57 58 90 91 98",
    (10, 11): "52 54 55",
    (8, 12): "39 62 86",
    (7, 13): "43 49",
}
_LENGTHS = {
    code: lengths for lengths, codes in _CODES_BY_LENGTH.items() for code in codes.encode().split()
}
_OTHER_LENGTHS = (6, 10)
_CALLING_CODE = re.compile(
    rb"""[17] | 2[07] | 3[0-469] | 4[013-9] | 5[1-8] | 6[0-6] | 8[1246] | 9[0-58]
    | 21[12368] | 2[2-6]\d | 29[017-9] | 3[578]\d | 42[013] | 5[09]\d | 6[78]\d | 69[0-2]
    | 80[08] | 85[02356] | 8[78]\d | 9[679]\d""",
    re.VERBOSE,
)


def fit(digits: bytes) -> int | None:
    """By how many digits a number with its calling code is too long (or, below 0, too short)."""
    if (country := _country(digits[:3])) is None:
        return None
    code, shortest, longest = country
    length = len(digits) - code - (digits[code : code + 1] == b"0")  # as in +44 (0)20
    return length - longest if length > longest else min(length - shortest, 0)


@cache
def _country(head: bytes) -> tuple[int, int, int] | None:
    """The length of the calling code, and the fewest and most digits after it."""
    code = _CALLING_CODE.match(head)
    return (code.end(), *_LENGTHS.get(code[0], _OTHER_LENGTHS)) if code else None
