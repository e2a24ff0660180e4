"""Asks `Names` about one passage at a time, in a worker thread, and remembers its answers.

A streamed reply and its final check thus share one reading by the model, and agree.
"""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterable, Sequence
from typing import TypeAlias

from anyio import CapacityLimiter, to_thread
from anyio.lowlevel import RunVar, checkpoint

from guardbus_guards.pii import _edits
from guardbus_guards.pii._edits import Edit
from guardbus_guards.pii._memo import Memo, fingerprint
from guardbus_guards.pii._names import Names
from guardbus_guards.pii._names.sentences import passages
from guardbus_guards.pii._scanner import INLINE, Scanner
from guardbus_guards.pii._spans import Match, merge

_Fit: TypeAlias = Callable[[str, list[Match]], list[Edit]]

_TELLING_LABEL = re.compile(r"name|address|street", re.IGNORECASE)
_LETTER = re.compile(r"[^\W\d_]")
_BETWEEN_TURNS = 200  # passages that are looked up before other tasks get a turn
_LIMITER = RunVar[CapacityLimiter]("guardbus.names")


def _limiter() -> CapacityLimiter:
    """Allow one thread for each core. More would be no faster, and would delay stores and tools."""
    limiter = _LIMITER.get(None)
    if limiter is None:
        _LIMITER.set(limiter := CapacityLimiter(os.cpu_count() or 1))
    return limiter


def _phrases(allowed: Iterable[object]) -> re.Pattern[str]:
    literals = [entry.split() for entry in allowed if isinstance(entry, str) and entry.strip()]
    spelt = (r"\s+".join(map(re.escape, words)) for words in literals)
    either = "|".join(sorted(spelt, key=len, reverse=True)) or "(?!)"
    return re.compile(rf"(?<!\w)(?:{either})(?!\w)", re.IGNORECASE)


class NameFinder:
    def __init__(
        self, detectors: Sequence[Names], allowed: Iterable[object], scanner: Scanner
    ) -> None:
        self._scanner = scanner
        self._detectors = detectors
        self._allowed = _phrases(allowed)
        self._memo = Memo()

    async def in_field(self, label: str, text: str) -> list[Match]:
        """The matches in one field. A label such as "last_name" is shown to the model too."""
        if not _LETTER.search(text):
            return []
        lead = f"{label[-40:]}: " if _TELLING_LABEL.search(label) else ""
        skip = len(lead)
        parts = passages(lead + text)
        if len(text) > INLINE:
            parts = iter(await to_thread.run_sync(list, parts, abandon_on_cancel=True))
        matches = await self.in_passages(parts)
        return [
            (max(low - skip, 0), high - skip, kind) for low, high, kind in matches if high > skip
        ]

    async def in_passages(self, parts: Iterable[tuple[int, str]]) -> list[Match]:
        matches = []
        for count, (offset, passage) in enumerate(parts, 1):
            if count % _BETWEEN_TURNS == 0:
                await checkpoint()
            key = fingerprint("", passage)
            found = self._memo.get(key)
            if found is None:
                found = await to_thread.run_sync(
                    self._read, passage, abandon_on_cancel=True, limiter=_limiter()
                )
                self._memo.put(key, found)
            matches += [(offset + edit.start, offset + edit.end, edit.kind) for edit in found]
        return matches

    def added(
        self, edits: list[Edit], text: str, matches: list[Match], fit: _Fit = _edits.edits
    ) -> list[Edit]:
        """`edits` and those for these matches. Where they overlap, the strictest action decides."""
        if not matches:
            return edits
        both = [*edits, *fit(text, self._scanner.settle(text, matches))]
        quotes = {(edit.start, edit.end): edit.quote for edit in both if edit.quote}
        merged = merge([edit[:3] for edit in both], self._scanner.strictness)
        return [Edit(*match, quotes.get(match[:2], "")) for match in merged]

    def _read(self, passage: str) -> list[Edit]:
        """Find the names in a passage, except inside an allowed phrase such as "Air Jordan"."""
        spans = [span for detector in self._detectors for span in detector(passage)]
        allowed = [found.span() for found in self._allowed.finditer(passage)] if spans else []
        return [
            Edit(start, end, kind)
            for start, end, kind in spans
            if not any(low <= start and end <= high for low, high in allowed)
        ]
