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
# As in `ann@example.org_2026.pdf`, and unlike `logo@2x.en.png` and `worker@queue.js.log`.
_IN_FILE_NAME = re.compile(
    rb"@[^\W\d].*\.(?:com|org|net|edu|gov|(?!js|ts|gz)[a-z]{2})(?=[._-])", re.I
)
_NEXT_SENTENCE = re.compile(rb"\.(?<=\.com\.|\.org\.|\.net\.)[A-Z][a-z]{2,}\Z")  # ".com.Thanks"
_CODE = re.compile(rb"@(?:v?\d+\.(?:\d+|x)\b|self\.)")  # a version, or a matrix product
_CODE_STARTS = frozenset(b"0123456789sv")
_NOT_MAIL = (b"ssh ", b"scp ", b"://", b"Message-ID: <", b"Message-Id: <")
_STRING_PREFIXES = b"bfruN"  # as in b'ann@example.org', and unlike O'Neil
_LINKS = (b"mailto://", b"http://", b"https://")


def _checked_end(data: bytes, domain: re.Match[bytes]) -> int | None:
    """Where a domain with a rarer ending really ends, or None if it is code."""
    at, end = domain.span()
    ending = domain[1] or domain[2]
    if not ending.islower():
        if sentence := _NEXT_SENTENCE.search(data, at, end):
            return sentence.start()
        ending = ending.lower()
    if data[at + 1] in _CODE_STARTS and _CODE.match(data, at, end):
        return None
    if ending in _FILE_ENDINGS:
        inside = _IN_FILE_NAME.match(data, at, end)
        return inside.end() if inside else None
    return None if len(ending) > 3 and data.startswith(b"(", end) else end  # a@b.transpose()


def _odd_length(before: bytes) -> int:
    """How much of the text before an `@` belongs to the address, when that is not one word."""
    local = before[len(before.rstrip(_LOCAL)) :]
    if local in (b"%s", b"%d"):  # a template
        return 0
    if local:
        return len(local.rpartition(b"...")[2].lstrip(_PUNCTUATION))
    return min(len(before) - len(before.rstrip(b"\xe1")), UNSPACED_REACH)


def find(data: bytes, not_at: Set[int]) -> list[Match]:
    """`not_at` holds the offsets of each `@` that ends a password."""
    found: list[Match] = []
    for domain in _DOMAIN.finditer(data) if data.find(b"@") >= 0 else ():
        at = domain.start()
        end = domain.end() if domain[1] in _COMMONEST else _checked_end(data, domain)
        if end is None or at in not_at:
            continue
        before = data[at - _LONGEST_LOCAL if at > _LONGEST_LOCAL else 0 : at]
        lead = before.rstrip(_LOCAL)
        length = len(before) - len(lead)
        if (
            not length
            or data[at - length] in _PUNCTUATION
            or data.find(b"...", at - length, at) > 0
        ):
            length = _odd_length(before)
        elif (
            before[len(lead) + 1 : len(lead) + 2] == b"'" and data[at - length] in _STRING_PREFIXES
        ):
            length -= 2
        if length and (not lead.endswith(_NOT_MAIL) or lead.endswith(_LINKS)):
            found.append((at - length, end, "EMAIL"))
    return found
