"""Gets to the few places where a rule can match, with as few passes over the text as can be."""

from __future__ import annotations

import re

_SPARSE = 1000  # characters between two hops, from which hopping is faster than a search
_COLON_SIGN = ord(":")

# How the name of a secret may end. A test of its last three letters, one by one, comes first.
_ENDINGS = b"sword passwd pass pwd _pw phrase sscode psk secret key token auth zation tials".split()
_LAST_LETTERS = b"".join(
    b"[%s]"
    % bytes(sorted({case(ending)[at] for ending in _ENDINGS for case in (bytes, bytes.upper)}))
    for at in (-3, -2, -1)
)


def _after_name(rest: bytes) -> bytes:
    endings = b"|".join(b"(?<=%s%s)" % (ending, rest) for ending in _ENDINGS)
    return b"(?<=%s%s)(?i:%s)" % (_LAST_LETTERS, rest, endings)


# Two rules start at a colon. One search serves both, as most texts have many and few that count.
_COLON = re.compile(
    rb""": (?<!(?<!%s)":) (?:
        (?<![\d:]:) (?: %s | %s | (?<=[\ *"'][\ *]:) )
      | ( : | [0-9a-fA-F]{1,4}+:[0-9a-fA-F]{0,4}+: ) [0-9a-fA-F:]*+
    )"""
    % (_LAST_LETTERS, _after_name(b":"), _after_name(rb"""["'\ *`?]:""")),
    re.VERBOSE,
)


def colons(data: bytes) -> list[re.Match[bytes]]:
    """Those that may follow a secret's label, and, with a group, those of IPv6 addresses."""
    return list(_COLON.finditer(data)) if _COLON_SIGN in data else []


def matches(pattern: re.Pattern[bytes], data: bytes, sign: int) -> list[re.Match[bytes]]:
    """For a pattern that starts with a rare `sign`. Finding one byte is 20 times as fast."""
    found: list[re.Match[bytes]] = []
    at = data.find(sign)
    for _ in range(len(data) // _SPARSE):
        if at < 0:
            break
        if match := pattern.match(data, at):
            found.append(match)
        at = data.find(sign, match.end() if match else at + 1)
    return [*found, *pattern.finditer(data, at)] if at >= 0 else found
