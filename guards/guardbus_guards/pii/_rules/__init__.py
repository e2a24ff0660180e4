"""The built-in rules, one module for each kind.

Rules read a `View`. They jump to anchors (an `@`, a digit, a long token) at C speed, and judge in
Python only what they find there. Every rule keeps these limits, on which the stream gate relies:

- It reads at most `cues.LOOKBACK` characters before the word in which a value starts, apart
  from a table's header, which the gate carries along (see `_tables`).
- A value crosses no break (see `_cuts.py`), unless the rule's module reports it as `unbroken`,
  together with how far past it the rule reads.
"""

from __future__ import annotations

import re
from collections.abc import Set

from guardbus_guards.pii._rules import anchors, digits, emails, ips, labelled, labels, secrets
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

KINDS = ("EMAIL", "PHONE", "CREDIT_CARD", "US_SSN", "IBAN", "IP_ADDRESS", "SECRET")
# Text between two breaks has no value unless this matches, or `labelled.may_follow` is true.
ANCHOR = re.compile(rb"[0-9@:=!#$%^&*+~-]|[^ \n]{16}|[a-z][A-Z]|\?\w")


def find(view: View, kinds: Set[str]) -> list[Match]:
    """Matches in the view's offsets, unsorted, and possibly overlapping."""
    found = digits.find(view)
    colons, in_addresses = anchors.colons(view.data)
    if in_addresses:
        found += ips.find_v6(view.data, max(in_addresses[0] - 5, 0))
    passwords = []
    if "SECRET" in kinds:
        passwords = secrets.find_in_urls(view.data)
        known, judged = labelled.find(view, colons)
        found += passwords + known + secrets.find_keys(view, known, judged)
    if "EMAIL" in kinds:
        found += emails.find(view.data, not_at={end for _, end, _ in passwords})
    return found if len(kinds) == len(KINDS) else [match for match in found if match[2] in kinds]


def names_password(name: str) -> bool:
    return labels.sort_of(name.encode("ascii", "replace")) == labels.PASSWORD
