"""What the name of a column says about its cells."""

from __future__ import annotations

import re
from functools import lru_cache

UNNAMED = "unnamed"
WIDEST = 500  # characters of a header, and of a row before its cell

_PARTS = {
    b"phone": rb"""phone|mobile?|cell(?:ular)?|celular|m[o\xe0]vil|handy|fax|msisdn|whatsapp
        |t[e\xe0]l(?:[e\xe0](?:f[o\xe0]o?|pho)n[eo]?)?|contact(?=[ _]?n[ou])""",
    b"ssn": rb"ssn|social[ _]?security",
    b"card": rb"card|cc(?=[ _]?n[ou])",
    b"password": rb"(?-i:[Pp]assword|PASSWORD)",
    b"key": rb"api[ _-]?key|(?:access|secret)[ _]?key|secret|token",
    b"ending": rb"""s?(?:[ _-]?\(?(?:numbers?|nummer|num|no|nr|\#|\d|e164|raw
        |home|work|office|mobile|cell|primary|alt)(?![a-z])\)?){0,2}""",
    b"initial": rb"(?=[acfhmpstw])",  # of those: a quick first test
}
_STEM = (
    rb"""%(initial)s (?:(?<![a-z])|(?=phone)|(?-i:(?<=[a-z])(?=[A-Z])))  # "homeTel", not "hotel"
    (?: (?P<phone>%(phone)s) | (?P<ssn>%(ssn)s) | (?P<card>%(card)s)
      | (?P<password>%(password)s) | (?P<key>%(key)s) )"""
    % _PARTS
)
_NAME = rb"(?i: %s %s (?![a-z_]) )" % (_STEM, _PARTS[b"ending"])
#: For verbose patterns, with no groups: a name, and the start of what may be one.
NAME, STEM = (re.sub(rb"\?P<\w+>", b"?:", source) for source in (_NAME, b"(?i: %s )" % _STEM))
WORD = re.compile(_NAME, re.VERBOSE)
_PADDING = b" \t\r\n\"'*`.:]"


@lru_cache(maxsize=1024)
def cue(name: bytes) -> str:
    """One of "phone", "ssn", "card", "password" and "key" if the name ends so, or `UNNAMED`."""
    name = name.rstrip(_PADDING)
    for word in WORD.finditer(name):
        if word.end() == len(name):
            return word.lastgroup or UNNAMED
    return UNNAMED


def sought(name: bytes) -> bytes:
    """For verbose patterns: a line up to the first match of `name`, which is tried once a word."""
    skipped = rb"[^acfhmpstwACFHMPSTW\n]*+"
    return rb"%s (?: (?!%s) [^\n] [a-oq-z]*+ %s )*+ (?=[^\n])" % (skipped, name, skipped)
