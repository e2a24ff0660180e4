"""Runs the built-in rules and the user's patterns over a text, and drops the allowed values."""

from __future__ import annotations

import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

from guardbus_guards.pii import _json, _rules
from guardbus_guards.pii._patterns import Pattern
from guardbus_guards.pii._spans import Match, merge
from guardbus_guards.pii._values import canonical, decoded
from guardbus_guards.pii._view import View

#: More characters than this are scanned in a thread. The slowest text takes 1 ms for 1,000.
INLINE = 5_000


class AllowList:
    """Values, however they are spelt, and patterns that match a whole value."""

    def __init__(self, entries: Iterable[str | re.Pattern[str]], kinds: Iterable[str]) -> None:
        entries = list(entries)
        literals = [entry for entry in entries if isinstance(entry, str)]
        self._literals = frozenset(literals)
        self._spellings = {(kind, canonical(kind, value)) for kind in kinds for value in literals}
        self._patterns = [entry for entry in entries if not isinstance(entry, str)]

    def __bool__(self) -> bool:
        return bool(self._literals or self._patterns)

    def allows(self, kind: str, value: str) -> bool:
        return (
            value in self._literals
            or (kind, canonical(kind, value)) in self._spellings
            or any(pattern.fullmatch(value) for pattern in self._patterns)
        )


@dataclass(frozen=True, slots=True, repr=False)
class Scanner:
    kinds: frozenset[str]  # the built-in ones
    patterns: Sequence[Pattern]
    allowed: AllowList
    validators: Mapping[str, Callable[[str], bool]]
    strictness: Mapping[str, int]

    def find(self, text: str, *, label: str = "", detected: Iterable[Match] = ()) -> list[Match]:
        """Sorted, disjoint matches. `label` is the name of the field that holds the text."""
        matches = self._labelled(text, label) if label else self.built_in(View(text))
        if self.patterns:
            matches += self._in_json(text) if _json.is_json(text) else self.custom(text)
        matches += detected
        return self.settle(text, matches) if matches else matches

    def built_in(self, view: View) -> list[Match]:
        """The built-in rules' matches, in the raw text's offsets and before `settle`."""
        return view.in_raw(_rules.find(view, self.kinds))

    def custom(self, text: str, start: int = 0) -> list[Match]:
        """The user's patterns' matches in a text that is not JSON, before `settle`."""
        return [
            (*span, pattern.kind)
            for pattern in self.patterns
            for span in pattern.spans(text, start)
        ]

    def settle(self, text: str, matches: list[Match]) -> list[Match]:
        """Drop what is allowed or invalid, and join what overlaps."""
        if self.allowed or self.validators:
            matches = [m for m in matches if self._counts(m[2], text[m[0] : m[1]])]
        return merge(matches, self.strictness)

    def _counts(self, kind: str, written: str) -> bool:
        value = decoded(kind, written)
        if self.allowed.allows(kind, value):
            return False
        return kind not in self.validators or bool(self.validators[kind](value))

    def _labelled(self, text: str, label: str) -> list[Match]:
        lead = f'"{label[-40:]}": "'
        skip = len(lead)
        if _rules.names_password(label[-40:]):  # its own quotes do not end it
            text = text.replace('"', "*")
        return [
            (start - skip, min(end - skip, len(text)), kind)
            for start, end, kind in self.built_in(View(f'{lead}{text}"'))
            if start >= skip
        ]

    def _in_json(self, text: str) -> Iterator[Match]:
        """Each decoded value stands alone, so `^` and `\\S+` mean what they would without JSON."""
        for low, high, _ in _json.scalars(text):
            written = text[low:high]
            if "\\" not in written:
                yield from ((low + s, low + e, kind) for s, e, kind in self.custom(written))
                continue
            for view in (View(written, exact=True), View(written)):  # the second, for nested JSON
                for start, end, kind in view.in_raw(self.custom(view.text)):
                    yield low + start, low + end, kind
