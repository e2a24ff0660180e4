"""Finds the edits for many texts at once: from the memo, or by the scanner and the detectors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from functools import partial
from inspect import isawaitable
from typing import Any, TypeAlias

from anyio import to_thread

from guardbus import GuardFailed
from guardbus_guards.pii import _edits, _json
from guardbus_guards.pii._config import is_async
from guardbus_guards.pii._edits import Edit
from guardbus_guards.pii._memo import Memo, fingerprint
from guardbus_guards.pii._name_finder import NameFinder
from guardbus_guards.pii._scanner import INLINE, Scanner
from guardbus_guards.pii._spans import Match, is_kind
from guardbus_guards.pii._view import View

Detector: TypeAlias = Callable[[str], Iterable[Match] | Awaitable[Iterable[Match]]]
Field: TypeAlias = tuple[str, str]  # the name of the field that holds a text, or "", and the text
Found: TypeAlias = dict[Field, Sequence[Edit]]
Unseen: TypeAlias = dict[Field, bytes]  # with each one's key in the memo

_PER_FIELD = 20  # the cost of starting a scan, in characters of the slowest text
_PRODUCED = b"+"
_SHORTEST_BUILT_IN = 3


class Finder:
    def __init__(
        self, scanner: Scanner, detectors: Sequence[Detector], names: NameFinder | None
    ) -> None:
        self._scanner = scanner
        self._detectors = detectors
        self._names = names
        self._waits = bool(detectors or names)
        self._memo = Memo()
        self._shortest = 1 if scanner.patterns or self._waits else _SHORTEST_BUILT_IN

    def look_up(self, fields: Iterable[Field], *, history: bool) -> tuple[Found, Unseen]:
        """The edits that can be had without waiting, and the fields that are left for `scan`.

        In `history`, this guard's own output is left alone.
        """
        found: Found = {}
        unseen: Unseen = {}
        size = 0
        for field in fields:
            if len(field[1]) < self._shortest:
                continue
            key = fingerprint(*field)
            edits = self._memo.get(key)
            if edits == () or (history and self._memo.get(_PRODUCED + key) is not None):
                continue
            found[field] = edits or ()  # keeps its place, as pseudonyms are numbered in order
            if edits is None:
                unseen[field] = key
                size += len(field[1]) + _PER_FIELD
        if unseen and size <= INLINE and not self._waits:
            return self._with(found, unseen, self._scanned(unseen, {})), {}
        return found, unseen

    async def scan(self, found: Found, unseen: Unseen) -> Found:
        """Finish what `look_up` began."""
        detected = {
            text: await _decoded(self._detect, text) for _, text in unseen if self._detectors
        }
        if sum(len(text) + _PER_FIELD for _, text in unseen) <= INLINE:
            scanned = self._scanned(unseen, detected)
        else:
            scanned = await to_thread.run_sync(
                self._scanned, unseen, detected, abandon_on_cancel=True
            )
        if names := self._names:
            scanned = [
                names.added(edits, text, await _decoded(partial(names.in_field, label), text))
                for (label, text), edits in zip(unseen, scanned, strict=True)
            ]
        return self._with(found, unseen, scanned)

    def produced(self, field: Field) -> None:
        """Note that this is redacted text, which will come back as history."""
        self._memo.put(_PRODUCED + fingerprint(*field), ())

    def may_find(self, kind: str) -> bool:
        custom = (pattern.kind for pattern in self._scanner.patterns)
        return self._waits or kind in self._scanner.kinds or kind in custom

    def _scanned(self, unseen: Unseen, detected: Mapping[str, list[Match]]) -> list[list[Edit]]:
        find = self._scanner.find
        return [
            _edits.edits(text, find(text, label=label, detected=detected.get(text, ())))
            for label, text in unseen
        ]

    def _with(self, found: Found, unseen: Unseen, scanned: list[list[Edit]]) -> Found:
        for (field, key), edits in zip(unseen.items(), scanned, strict=True):
            self._memo.put(key, edits)
            if edits:
                found[field] = edits
            else:
                del found[field]
        return found

    async def _detect(self, text: str) -> list[Match]:
        return [
            _checked(span, len(text))
            for detector in self._detectors
            for span in await _call(detector, text)
        ]


async def _decoded(find: Callable[[str], Awaitable[list[Match]]], text: str) -> list[Match]:
    """Call `find` on the text. JSON is decoded first, and the offsets are mapped back."""
    if not _json.is_json(text):
        return await find(text)
    view = View(text, exact=True)
    return view.in_raw(await find(view.text))


async def _call(detector: Detector, text: str) -> list[Any]:
    def in_thread() -> Any:
        spans = detector(text)
        return list(spans) if isinstance(spans, Iterable) else spans

    if is_async(detector):
        spans = detector(text)
    else:  # it may be a model, and slow
        spans = await to_thread.run_sync(in_thread, abandon_on_cancel=True)
    if isawaitable(spans):
        spans = await spans
    if not isinstance(spans, Iterable):
        raise GuardFailed("a detector must return a list of spans, which may be empty.")
    return list(spans)


def _checked(span: object, length: int) -> Match:
    match span:
        case (int(start), int(end), str(kind)) if 0 <= start < end <= length and is_kind(kind):
            return start, end, kind
    raise GuardFailed(
        'a detector returned a bad span. Return (start, end, "KIND"), with offsets inside the '
        "text, and a kind of letters, digits and underscores."
    )
