"""Tells random characters from the names that programs use, by how often their spelling is odd."""

from __future__ import annotations

import re
from itertools import pairwise
from string import ascii_lowercase

# The letters that follow each letter in 98% of the pairs in the names of Python's own library.
_FOLLOWERS = """a:bcdfgiklmnprstuvwxyz b:aceijloprsuy c:acefhiklmorstuv d:abdefgilorstuy
    e:abcdefgiklmnopqrstuvwxy f:adefgilorstuy g:aeghilnorsu h:aeiortu i:abcdefglmnoprstvxz j:eow
    k:aeilsw l:abdefilopstuy m:abdeilmopstu n:acdefgiklnopstuv o:abcdfgiklmnoprstuvwx
    p:acdeiloprstuwy q:u r:acdefgiklmnoprstuvwy s:acefghiklnopstuwy t:abcdefhiklmnoprstuvwy
    u:abcdefgilmnprst v:aei w:adehinorst x:ceipty y:mnpst z:eiu"""
_ODD_PAIRS = frozenset(
    tuple(case(entry[0] + letter).encode())
    for entry in _FOLLOWERS.split()
    for letter in set(ascii_lowercase).difference(entry[2:])
    for case in (str.lower, str.upper, str.title)
)
# A change of case that starts no word, and a digit that is not the end of one.
_ODD_TURN = re.compile(
    rb"[a-z](?=[A-Z](?![a-z]{2}))|[A-Z](?=[A-Z][a-z](?![a-z]))|\d(?![A-Z][a-z]{2})(?=[A-Za-z])"
)
_NUMBERED = b"sha aes hs es rs rsa argon pbkdf oauth utf int uint crc".split()
_SHORT = (b"s3", b"ec2", rb"v\d\d?", b"2fa", b"i18n")
_TERMS = rb"""base(?:16|32|58|64|85) | b(?:16|32|58|64|85|2[ab]) | a(?:85|2[ab]|ws4|uth0)
    | md5 | x509 | ed25519 | x25519 | k8s | %s | %s""" % (
    b"|".join(b"%s[_-]?\\d+" % term for term in _NUMBERED),
    b"|".join(b"%c(?<![a-z0-9].)%s(?![a-z0-9])" % (term[0], term[1:]) for term in _SHORT),
)
_TERM = re.compile(_TERMS, re.VERBOSE)  # on lower-case text, it is five times as fast
_TERM_IN_ANY_CASE = re.compile(_TERMS, re.VERBOSE | re.IGNORECASE)
_SAMPLE = 48
_ALTERNATING = re.compile(rb"[\w-]{0,4}?(?:[A-Za-z]{1,8}+\d++){3}")
_MIXED = re.compile(rb"[A-Za-z]\d+[A-Za-z]|\d[A-Za-z]+\d|[a-z]\d{3}|\d{6}[A-Za-z]{4}")
_SLUG = re.compile(rb"(?:(?:[A-Za-z][a-z]*+|[A-Z]++|\d{1,8}+)(?:[\W_]|\Z)){2,}+")
# Words that are joined as a program joins them. Each may have a number, as in `pw2` or `row_1`.
_NAME = re.compile(
    rb"""[*&!@$-]{0,2} _*+ (?![A-Z][a-z]++(?:\d|_[A-Z\d]))
    (?: (?:[A-Za-z]++(?:(?:16|32|64|256)\Z|\d)?|(?<=_)\d\d?)
        (?:(?:[._/]|->|::|\?\.)_*+|[!?]?\Z|(?=[A-Z][a-z]{2})) )++""",
    re.VERBOSE,
)
_PATH = re.compile(
    rb"(?=.*?(?:[./]|_.*_|[A-Z][a-z]{2}\w*?[A-Z][a-z]{2}|[a-z][A-Z]))[A-Za-z_/][\w./-]*+"
)
_WORD = re.compile(rb"[A-Za-z][a-z]{2,11}+(?![a-z])")
_SYLLABLES = re.compile(rb"[A-Za-z][a-z]{2,}|[A-Z]{3,}|[._/]")


def without_terms(value: bytes) -> bytes:
    """With a letter in place of each term such as "sha256", whose digits are no sign of chance."""
    return _TERM_IN_ANY_CASE.sub(b"x", value) if _TERM.search(value.lower()) else value


def is_gibberish(value: bytes) -> bool:
    """Whether the spelling is odd. True for 99% of random 12-character strings, 0.2% of names."""
    value = value[:_SAMPLE]
    lacking = 2 + len(value) / 12 - sum(map(_ODD_PAIRS.__contains__, pairwise(value)))
    return lacking <= 0 or len(_ODD_TURN.findall(value)) >= lacking


def is_alternating(value: bytes) -> bool:
    """Whether letters and digits take turns from the start, as they do in no name."""
    return bool(_ALTERNATING.match(value))


def is_slug(value: bytes) -> bool:
    """Whether this is whole words and numbers with signs between them, as in "tls-cert-2024"."""
    return bool(_SLUG.fullmatch(without_terms(value)))


def is_random(value: bytes) -> bool:
    if _ALTERNATING.match(value):
        return True
    value = without_terms(value[:64])
    if _SLUG.fullmatch(value):
        return False
    return is_gibberish(value) or bool(_MIXED.search(value) and not _NAME.fullmatch(value))


def is_name(value: bytes) -> bool:
    """Whether this could be a variable, or a path of attributes."""
    value = without_terms(value)
    if not _NAME.fullmatch(value):
        return False
    return len(value) < 6 or (len(value) < 24 and b"." in value) or not is_gibberish(value)


def is_path(value: bytes) -> bool:
    """As `is_name`, for a long value: one made mostly of words may have digits anywhere."""
    if _ALTERNATING.match(value):
        return False
    value = without_terms(value[:128])
    words, least = (_WORD, 0.85) if is_gibberish(value) else (_SYLLABLES, 0.6)
    if len(b"".join(words.findall(value))) > least * len(value) and _PATH.fullmatch(value):
        return True
    return (words is _SYLLABLES or b"." in value) and is_name(value)
