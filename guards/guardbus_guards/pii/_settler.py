"""Cuts a stream into pieces of raw text that no later text can change."""

from __future__ import annotations

import re
from typing import NamedTuple

from guardbus_guards.pii import _edits
from guardbus_guards.pii._cuts import cuts
from guardbus_guards.pii._edits import Edit
from guardbus_guards.pii._json import Beginning
from guardbus_guards.pii._rules import ANCHOR, labelled
from guardbus_guards.pii._rules.cues import LOOKBACK
from guardbus_guards.pii._scanner import INLINE, Scanner
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._tables import Above
from guardbus_guards.pii._view import View

_EAGER = 256  # up to this many held characters, every chunk is worth a look
_WORD = 24  # and below this many, only one that may end a word
# Words that hold no value and no part of one, unless a label stands before them. The group is
# all but the last, which may yet grow.
_PLAIN = re.compile(r"((?:[A-Za-z]?(?:(?!ssw)[a-z']){0,16}+[,.!?]?[ \n])*+)[A-Za-z]{0,16}[,.!?]?")


class Settled(NamedTuple):
    """Raw text that no later text can change, and the edits that it needs."""

    text: str
    edits: list[Edit]


_NOTHING = Settled("", [])


class Settler:
    """Splits a stream into settled pieces, in time that is linear in the stream's length."""

    def __init__(self, scanner: Scanner) -> None:
        self._scanner = scanner
        self._reach = max((pattern.reach or 0 for pattern in scanner.patterns), default=0)
        self._context = ""  # the end of what was released, for cue words and lookbehinds
        self._held: list[str] = []
        self._length = 0
        self._next_look = 0
        self._beginning = Beginning()
        self._above = Above()
        self._is_calm = False  # whether nothing in the context can make a value of plain words
        self._plain = 0  # how many characters at the end of the context are such words

    def is_slow_for(self, chunk: str) -> bool:
        """Whether feeding this chunk may take too long for the event loop."""
        length = self._length + len(chunk)
        return length > INLINE // 2 and length >= self._next_look

    def feed(self, chunk: str) -> Settled:
        self._held.append(chunk)
        self._length += len(chunk)
        if self._length < self._next_look or (self._length < _WORD and chunk.isalnum()):
            return _NOTHING
        held = "".join(self._held)
        if self._is_calm and (plain := _PLAIN.fullmatch(held)):
            return self._pass(held, plain.end(1))
        settled = self._settle(self._context + held)
        # Looking again only after a long stretch has grown by half keeps the cost linear.
        self._next_look = self._length * 3 // 2 if self._length > _EAGER else 0
        return settled

    def _pass(self, held: str, end: int) -> Settled:
        """Most of a reply is plain words, which need no view."""
        words = held[:end]
        self._above.add(words.encode())
        self._held, self._length, self._next_look = [held[end:]], len(held) - end, 0
        self._context += words
        self._plain += end
        self._above.overlap += end
        if self._plain >= LOOKBACK:
            self._context, self._above.overlap = self._context[-LOOKBACK:], LOOKBACK
        return Settled(words, [])

    def _settle(self, text: str) -> Settled:
        start = len(self._context)
        view = View(text, above=self._above)
        custom = self._scanner.custom(text, start)
        cut = self._cut(text, view, custom)
        if cut is None:
            return _NOTHING
        end = view.raw_end(cut)
        matches = custom
        is_labelled = labelled.may_follow(view, self._above.overlap, cut)
        if is_labelled or ANCHOR.search(view.data, self._above.overlap, cut):
            matches = self._scanner.built_in(view) + custom
        matches = [match for match in matches if start <= match[0] < end]
        matches = self._scanner.settle(text, matches)
        beginning = self._beginning.followed_by(text[start:end])
        if beginning.may_be_json and self._waits_for_json(text, start, matches):
            return _NOTHING

        self._above.add(view.data[self._above.overlap : cut])
        kept = max(cut - LOOKBACK - self._reach, 0)
        self._context, self._above.overlap = text[view.raw_start(kept) : end], cut - kept
        self._held, self._length = [text[end:]], len(text) - end
        self._beginning = beginning
        self._plain = 0
        self._is_calm = not (beginning.may_be_json or self._scanner.patterns or is_labelled)
        edits = _edits.plain_edits(text, matches)
        return Settled(
            text[start:end], [Edit(low - start, high - start, *rest) for low, high, *rest in edits]
        )

    def _cut(self, text: str, view: View, custom: list[Match]) -> int | None:
        candidates = cuts(view, self._above.overlap)
        if not self._scanner.patterns:
            return next(candidates, None)
        limit = len(text) - self._reach - 1
        custom = sorted(custom, key=lambda match: match[1])
        for cut in candidates:
            end = view.raw_end(cut)
            while custom and custom[-1][1] > end:
                limit = min(limit, custom.pop()[0])
            if end <= limit and text[end - 1] in " \t\n\r":
                return cut
        return None

    def _waits_for_json(self, text: str, start: int, matches: list[Match]) -> bool:
        """Whether an edit depends on the whole text being JSON, which only its end can show."""
        if self._scanner.patterns:
            return True
        before = self._beginning
        for match in matches:
            before = before.followed_by(text[start : match[0]])
            start = match[0]
            if _edits.differs_in_json(text, match, before):
                return True
        return False
