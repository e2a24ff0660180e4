"""Adds up what the caps' records say was charged."""

from __future__ import annotations

from collections import Counter, defaultdict
from decimal import Decimal, DecimalException

from guardbus import Record

_DIGITS = 30  # a hand-edited 1e999999 would print as a megabyte


class Spending:
    def __init__(self) -> None:
        self._charged: defaultdict[tuple[str, str], Decimal] = defaultdict(Decimal)
        self._calls: Counter[tuple[str, str]] = Counter()

    def add(self, record: Record) -> None:
        for hop in record.hops if record.hook == "settle" else ():
            try:
                amount = Decimal(str((hop.details or {})["charged"]))
            except (KeyError, DecimalException):
                continue
            if amount.is_finite() and abs(amount.adjusted()) < _DIGITS:
                key = hop.name + " (shadow)" * hop.shadow, record.tool or "model calls"
                self._charged[key] += amount
                self._calls[key] += 1

    def rows(self) -> list[list[str]]:
        """For each cap and what it counted: the calls, and their sum in the cap's own unit."""
        return [
            [*key, f"{self._calls[key]:,}", f"{charged:,f}"]
            for key, charged in sorted(self._charged.items())
        ]
