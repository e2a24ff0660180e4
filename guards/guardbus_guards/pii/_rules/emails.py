"""E-mail addresses, told apart from `logo@2x.png`, `pkg@1.2.rc` and `git@host:repo`."""

from __future__ import annotations

import re
from collections.abc import Set
from string import ascii_letters, digits

from guardbus_guards.pii._spans import Match

_LOCAL = (ascii_letters + digits).encode() + b"._%+-'\xe0"
_PUNCTUATION = b"._%+-'"
_LONGEST_LOCAL = 128
# Chinese or Thai letters beside an address are the sentence, unless the address has no others.
UNSPACED_REACH = 10
_DOMAIN = re.compile(
    rb"""
      (?:[a-z0-9\xe0][a-z0-9\xe0_-]{0,62}+\.){1,8}
      (xn--[a-z0-9-]{2,59}|[a-z]{2,24}+|[a-z]?\xe0[a-z\xe0]{1,23})
    | \xe1{1,%d}+\. ([a-z]{2,6}+(?:\.[a-z]{2}\b)?|\xe1{2,3})
    """
    % UNSPACED_REACH,
    re.VERBOSE | re.IGNORECASE,
)
_FILE_ENDINGS = frozenset(
    b"""png jpg jpeg gif svg webp avif ico pdf js mjs ts tsx jsx css scss json yaml yml toml html
    txt log tgz gz whl jar exe dll service socket timer target mount""".split()
)
_VERSION = re.compile(rb"v?\d+\.(?:\d+|x)\b")
_LOGIN = re.compile(rb"git@|(?<=ssh |scp )|(?<=://)(?<!mailto://)(?<!http://)(?<!https://)")


def _start(data: bytes, at: int) -> int:
    low = at - _LONGEST_LOCAL if at > _LONGEST_LOCAL else 0
    before = data[low:at]
    local = before[len(before.rstrip(_LOCAL)) :]
    if not local:
        return at - min(len(before) - len(before.rstrip(b"\xe1")), UNSPACED_REACH)
    return at - len(local.rpartition(b"...")[2].lstrip(_PUNCTUATION))


def _is_look_alike(data: bytes, start: int, domain: re.Match[bytes]) -> bool:
    if _LOGIN.match(data, start) or data.startswith((b":/", b":~"), domain.end()):
        return True
    if domain[1] == b"com":
        return False
    ending = (domain[1] or domain[2]).lower()
    if ending in _FILE_ENDINGS or _VERSION.match(domain[0]):
        return True
    # Matrix products: `x@self.weight`, `a@b.transpose()`
    is_call = len(ending) > 3 and data.startswith(b"(", domain.end())
    return is_call or domain[0].startswith(b"self.")


def find(data: bytes, not_at: Set[int]) -> list[Match]:
    """`not_at` holds the offsets of each `@` that ends a password."""
    found: list[Match] = []
    at = data.find(b"@")
    while at >= 0:
        if (domain := _DOMAIN.match(data, at + 1)) and at not in not_at:
            start = _start(data, at)
            if start < at and not _is_look_alike(data, start, domain):
                found.append((start, domain.end(), "EMAIL"))
        at = data.find(b"@", at + 1)
    return found
