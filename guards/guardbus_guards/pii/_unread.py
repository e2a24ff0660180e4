"""The verdicts on content that no guard can read, such as an image or a generator."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

from guardbus import Deny, Flag, Rewrite, Verdict


def denial(unread: Sequence[str]) -> Deny:
    counts = dict(Counter(unread))
    message = (
        f"This was blocked because it contains content that cannot be checked: {', '.join(counts)}."
    )
    return Deny("unread", message, details={"unread": counts})


def noted(verdict: Rewrite | Flag | None, unread: Sequence[str]) -> Verdict:
    """`verdict`, with the unread parts on its record."""
    if not unread:
        return verdict
    verdict = verdict or Flag("unread")
    return replace(verdict, details={**(verdict.details or {}), "unread": dict(Counter(unread))})
