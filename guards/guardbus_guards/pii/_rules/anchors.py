"""Gets to the few places where a rule can match, with as few passes over the text as can be."""

from __future__ import annotations

import re
from collections.abc import Container, Iterable
from itertools import chain, count, product
from string import ascii_lowercase

_SPARSE = 300  # characters between two hops, from which hopping is faster than a search
_HEAD_START = (0,) * 8  # hops that need not be so long
_SHORT = 2000

# How the name of a secret may end. A test of its last three letters comes first.
_ENDINGS = b"""sword passwd pass pwd _pw phrase sscode psk secret key token auth zation tials
    passe senha woord nwort""".split()
_LAST_LETTERS = b"".join(
    b"[%s]"
    % bytes(sorted({case(ending)[at] for ending in _ENDINGS for case in (bytes, bytes.upper)}))
    for at in (-3, -2, -1)
)


def _after_name(rest: bytes) -> bytes:
    endings = b"|".join(b"(?<=%s%s)" % (ending, rest) for ending in _ENDINGS)
    return b"(?<=%s%s)(?i:%s)" % (_LAST_LETTERS, rest, endings)


# Two rules start at a colon. One search serves both, as most texts have many and few that count.
# It first rules out the commonest: those after a key of JSON, and those in a time.
_COLON = re.compile(
    rb""": (?<!(?<!%s)":) (?!\d\d(?::\d\d)?+[Z\ .,+]) (?:
        (?<![\d:]:) (?!\n\n) (?: %s | %s | (?<=\ value:)
                            | (?<=[\ *"'\xe0][\ *ao]:|.[\xe0\xe1]:|[Pp]w:) )
      | ( : | [0-9a-fA-F]{1,4}+:[0-9a-fA-F]{0,4}+: ) [0-9a-fA-F:]*+
    )"""
    % (_LAST_LETTERS, _after_name(b":"), _after_name(rb"""["'\ *`?]:""")),
    re.VERBOSE,
)


# The commonest in prose: after a word that names no secret, and before white space.
_PAIRS = {*map(bytes, product(ascii_lowercase.encode(), repeat=2))}
_PAIRS -= {ending[-2:] for ending in (*_ENDINGS, b"value")}
_IN_PROSE = frozenset(pair + rest for pair in _PAIRS for rest in (b": ", b":\n"))


def colons(data: bytes) -> tuple[list[int], list[int]]:
    """The offsets of colons that may follow a secret's label, and of those in IPv6 addresses."""
    found: tuple[list[int], list[int]] = [], []
    for colon in matches(_COLON, data, b":", _IN_PROSE):
        found[bool(colon.lastindex)].append(colon.start())
    return found


def matches(
    pattern: re.Pattern[bytes], data: bytes, mark: bytes, unless: Container[bytes] = ()
) -> Iterable[re.Match[bytes]]:
    """Find the matches of a pattern that starts at the last byte of `mark`, of one or two bytes.

    Finding one byte is 20 times as fast as a search, so it hops for as long as that byte is rare.
    `unless` holds surroundings, two bytes before it and one after, in which nothing can match.
    """
    sign = mark[-1]
    if len(data) < _SHORT:
        return pattern.finditer(data) if sign in data else ()
    found, at, find, before = [], -1, data.find, mark[0] if len(mark) > 1 else None
    for pace in chain(_HEAD_START, count(0, _SPARSE)):
        if (at := find(sign, at + 1)) < pace:
            break
        if (before and data[at - 1] != before) or data[at - 2 : at + 2] in unless:
            continue
        if match := pattern.match(data, at):
            found.append(match)
            at = match.end() - 1
    return chain(found, pattern.finditer(data, at)) if at >= 0 else found
