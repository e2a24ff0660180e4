"""IBANs: a country, the length that it uses, and the mod-97 checksum."""

from __future__ import annotations

import re
from collections.abc import Iterator
from functools import cache
from string import ascii_lowercase, ascii_uppercase, digits

from guardbus_guards.pii._spans import Match

# The IBAN registry's countries, the territories that share a format, and national formats.
_COUNTRIES_BY_LENGTH = {
    15: "NO",
    16: "BE",
    18: "AX DK FI FK FO GL NL SD",
    19: "MK SI",
    20: "AT BA EE KZ LT LU MN XK",
    21: "CH HR LI LV",
    22: "BG BH CR DE GB GE GG IE IM JE ME RS VA",
    23: "AE GI IL IQ OM SO TL",
    24: "AD CZ ES MD PK RO SA SE SK TN VG",
    25: "AO CV GW LY MZ PT ST",
    26: "DZ IR IS TR",
    27: "BI BL CF CG CM DJ FR GA GF GP GQ GR IT KM MC MF MG MQ MR NC PF PM RE SM TD TF WF YT",
    28: "AL AZ BF BJ BY CI CY DO GT HN HU LB MA ML NE NI PL SN SV TG",
    29: "BR EG PS QA UA",
    30: "JO KW MU YE",
    31: "MT SC",
    32: "LC",
    33: "RU",
}
_LENGTHS = {
    country: length
    for length, countries in _COUNTRIES_BY_LENGTH.items()
    for country in countries.encode().split()
}
_SEPARATORS = b" .-\x96"
# In hexadecimal, a letter then reads as its number from 10 to 35, and a digit as itself after an f.
_NUMERALS = bytes.maketrans(
    (digits + ascii_uppercase + ascii_lowercase).encode(),
    bytes.fromhex("".join(f"{value:f>2}" for value in [*range(36), *range(10, 36)])),
)
_LONGEST = 52  # as written, with separators
_UNLISTED = re.compile(rb"[A-Z]{2}\d\d[A-Z0-9]{10,30}\b")
_HEAD = re.compile(rb"(?:[A-Za-z]{2}|[A-Z]{2} )\d\d|[A-Z]{2} \d?\Z")


@cache
def _pattern(length: int) -> re.Pattern[bytes]:
    return re.compile(rb"(?:[ .\-\x96]{0,2}+[A-Za-z0-9]){%d}" % length)


def _checks_out(code: bytes) -> bool:
    return int((code[4:] + code[:4]).translate(_NUMERALS).hex().replace("f", "")) % 97 == 1


def _unlisted(data: bytes, start: int) -> Match | None:
    """An IBAN of a country or length that is not listed needs its label, and has no spaces."""
    code = _UNLISTED.match(data, start)
    if code and b"iban" in data[max(start - 24, 0) : start].lower() and _checks_out(code[0]):
        return start, code.end(), "IBAN"
    return None


def match(data: bytes, check_digits: int) -> Match | None:
    """The IBAN whose check digits stand at this offset, if there is one."""
    start = check_digits - (3 if data[check_digits - 1] == 32 else 2)
    length = _LENGTHS.get(data[start : start + 2].upper())
    if length is None:
        return _unlisted(data, start)
    end = start + length
    code = data[start:end]
    if not code.isalnum():
        grouped = _pattern(length).match(data, start, start + _LONGEST)
        if grouped is None:
            return _unlisted(data, start)
        code, end = grouped[0].translate(None, _SEPARATORS), grouped.end()
    if len(code) == length and not data[end : end + 1].isalnum() and _checks_out(code):
        return start, end, "IBAN"
    return _unlisted(data, start)


def unbroken(data: bytes) -> Iterator[tuple[int, int, int]]:
    for head in _HEAD.finditer(data):
        if (length := _LENGTHS.get(head[0][:2].upper())) is None:
            continue
        if head[0][-2:].isdigit() and (found := match(data, head.end() - 2)):
            is_listed = len(data[found[0] : found[1]].translate(None, _SEPARATORS)) == length
            yield found[0], found[1], 1 if is_listed else _LONGEST
        else:
            yield head.start(), head.end(), _LONGEST - 3
