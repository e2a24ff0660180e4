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
    rb"""@ (?<!(?<![\w.+-])git@) (?>
      (?:[\w\xe0][\w\xe0-]{0,62}+\.){1,8}
      ([xX][nN]--[a-zA-Z0-9-]{2,59} | [a-zA-Z]{2,24}+ | [a-zA-Z]?\xe0[a-zA-Z\xe0]{1,23})
    | \xe1{1,%d}+\. ([a-zA-Z]{2,6}+(?:\.[a-z]{2}\b)? | \xe1{2,3})
    ) (?!:[/~])  # as in `scp file user@host.example:/tmp`
    """
    % UNSPACED_REACH,
    re.VERBOSE,
)
_COMMONEST = frozenset([b"com", b"org", b"net"])
_FILE_ENDINGS = frozenset(
    b"""png jpg jpeg gif svg webp avif ico pdf js mjs ts tsx jsx css scss json yaml yml toml html
    txt log tgz gz whl jar exe dll service socket timer target mount""".split()
)
_NEXT_SENTENCE = re.compile(rb"\.(?<=\.com\.|\.org\.|\.net\.)[A-Z][a-z]{2,}\Z")  # ".com.Thanks"
_VERSION = re.compile(rb"@v?\d+\.(?:\d+|x)\b")
_LOGINS = (b"ssh ", b"scp ", b"://")
_LINKS = (b"mailto://", b"http://", b"https://")


def _is_code(data: bytes, domain: re.Match[bytes]) -> bool:
    ending = (domain[1] or domain[2]).lower()
    if ending in _FILE_ENDINGS or _VERSION.match(domain[0]):
        return True
    # Matrix products: `x@self.weight`, `a@b.transpose()`
    is_call = len(ending) > 3 and data.startswith(b"(", domain.end())
    return is_call or domain[0].startswith(b"@self.")


def _local_length(before: bytes) -> int:
    """How much of the text before an `@` belongs to the address."""
    local = before[len(before.rstrip(_LOCAL)) :]
    if local:
        return len(local.rpartition(b"...")[2].lstrip(_PUNCTUATION))
    return min(len(before) - len(before.rstrip(b"\xe1")), UNSPACED_REACH)


def find(data: bytes, not_at: Set[int]) -> list[Match]:
    """`not_at` holds the offsets of each `@` that ends a password."""
    found: list[Match] = []
    for domain in _DOMAIN.finditer(data) if data.find(b"@") >= 0 else ():
        at, end = domain.span()
        if domain[1] not in _COMMONEST:
            if sentence := _NEXT_SENTENCE.search(data, at, end):
                end = sentence.start()
            elif _is_code(data, domain):
                continue
        start = at - _local_length(data[at - _LONGEST_LOCAL if at > _LONGEST_LOCAL else 0 : at])
        if start == at or at in not_at:
            continue
        if not data.endswith(_LOGINS, 0, start) or data.endswith(_LINKS, 0, start):
            found.append((start, end, "EMAIL"))
    return found
