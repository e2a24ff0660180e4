"""Payment cards: an issuer's range, its length, and the Luhn checksum."""

from __future__ import annotations

import re

from guardbus_guards.pii._rules import cues
from guardbus_guards.pii._view import View

_BRANDS = re.compile(
    rb"""
      4\d{12}(?:\d{3}){0,2}                                  # Visa
    | (?:5[1-5]\d\d|222[1-9]|22[3-9]\d|2[3-6]\d\d|27[01]\d|2720)\d{12}  # Mastercard
    | 3[47]\d{13}                                            # American Express
    | 3(?:0[0-59]|[689]\d)\d{11}(?:\d\d)?                    # Diners Club
    | 35\d{14}(?:\d{3})? | (?:2131|1800)\d{11}               # JCB
    | 6[0-5]\d{14}(?:\d{3})?                                 # Discover, UnionPay, RuPay, Elo
    | (?:50|5[6-8]|6[67])\d{14}                              # Maestro, Dankort, Verve
    | (?:50(?:18|20|38)|5[6-8]\d\d|6304|6390|6759|676[1-3])\d{8}  # Maestro, at its shortest
    | (?:220[0-5]|9792|8600|9860)\d{12}                      # Mir, Troy, Uzcard, Humo
    """,
    re.VERBOSE,
)
# Any number that could be a card. Those that start with 1 are mostly timestamps.
_POSSIBLE = re.compile(rb"[2-6]\d{11,18}|[189]\d{14}|[7-9]\d{15}|0604\d{8,15}")
_DOUBLED = bytes.maketrans(b"0123456789", b"0246813579")


def luhn(digits: bytes) -> bool:
    return (
        sum(digits[::-2]) + sum(digits[-2::-2].translate(_DOUBLED)) - 48 * len(digits)
    ) % 10 == 0


def _is_barcode(digits: bytes) -> bool:
    """An EAN-13, which is far commoner than the old Visa cards of that length."""
    return len(digits) == 13 and (sum(digits[::2]) + 3 * sum(digits[1::2])) % 10 == 0


def judge_float(view: View, start: int, end: int) -> str | None:
    """Judge a card number that a spreadsheet turned into a float, so that it ends in ".0"."""
    return judge(view, start, end - 2) if view.data[end - 1] == ord("0") else None


def _counts_up(groups: list[bytes]) -> bool:
    """Ports, years and other series, such as 5001 5002 5003 5004."""
    if len(groups) != 4:
        return False
    first, second, third, fourth = map(int, groups)
    return 0 < second - first == third - second == fourth - third <= 100


def judge(view: View, start: int, end: int) -> str | None:
    value = view.data[start:end]
    digits = value.translate(None, b" .-\x96")
    branded = _BRANDS.fullmatch(digits)
    if not (branded or _POSSIBLE.fullmatch(digits)) or not luhn(digits):
        return None
    if branded and digits == value:
        if cues.nearest(view, start) not in ("thing", "id") and not _is_barcode(digits):
            return "CREDIT_CARD"
        return "CREDIT_CARD" if "card" in cues.around(view, start, end) else None
    if branded and not _counts_up(value.split()):
        return "CREDIT_CARD"
    near = cues.around(view, start, end)
    other = min(near.get("thing", cues.FAR), near.get("id", cues.FAR), 5)
    return "CREDIT_CARD" if near.get("card", cues.FAR) < other else None
