"""Finds the edits for many texts at once: from the memo, or by the scanner and the detectors."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Iterable, Sequence
from inspect import isawaitable
from typing import Any, TypeAlias

from anyio import to_thread

from guardbus import GuardFailed
from guardbus_guards.pii import _json
from guardbus_guards.pii._config import is_async
from guardbus_guards.pii._json import Edit
from guardbus_guards.pii._memo import Memo, fingerprint
from guardbus_guards.pii._scanner import Scanner
from guardbus_guards.pii._spans import Match, is_kind
from guardbus_guards.pii._view import View

Detector: TypeAlias = Callable[[str], Iterable[Match] | Awaitable[Iterable[Match]]]
Field: TypeAlias = tuple[str, str]  # the name of the field that holds a text, or "", and the text

_INLINE = 100_000  # more characters than this are scanned in a thread, so that other runs go on
_PRODUCED = b"+"
_SHORTEST_BUILT_IN = 3


class Finder:
    def __init__(self, scanner: Scanner, detectors: Sequence[Detector]) -> None:
        self._scanner = scanner
        self._detectors = detectors
        self._memo = Memo()
        self._only_built_in = not (scanner.patterns or detectors)

    async def edits(self, fields: Iterable[Field], *, history: bool) -> dict[Field, Sequence[Edit]]:
        """The fields that hold something. In `history`, this guard's own output is left alone."""
        found: dict[Field, Sequence[Edit]] = {}
        unseen: dict[Field, bytes] = {}
        for field in fields:
            if self._only_built_in and len(field[1]) < _SHORTEST_BUILT_IN:
                continue
            key = fingerprint(*field)
            edits = self._memo.get(key)
            if edits == () or (history and self._memo.get(_PRODUCED + key) is not None):
                continue
            if edits is None:
                unseen[field] = key
            found[field] = edits or ()
        if unseen:
            for field, edits in (await self._scan(list(unseen))).items():
                self._memo.put(unseen[field], edits)
                found[field] = edits
        return {field: edits for field, edits in found.items() if edits}

    def produced(self, field: Field) -> None:
        """Note that this is redacted text, which will come back as history."""
        self._memo.put(_PRODUCED + fingerprint(*field), ())

    def may_find(self, kind: str) -> bool:
        custom = (pattern.kind for pattern in self._scanner.patterns)
        return bool(self._detectors) or kind in self._scanner.kinds or kind in custom

    async def _scan(self, fields: list[Field]) -> dict[Field, list[Edit]]:
        detected = {text: await self._detect(text) for _, text in fields if self._detectors}

        def scan() -> dict[Field, list[Edit]]:
            return {
                (label, text): _json.edits(
                    text, self._scanner.find(text, label=label, detected=detected.get(text, ()))
                )
                for label, text in fields
            }

        if sum(len(text) + 200 for _, text in fields) <= _INLINE:
            return scan()
        return await to_thread.run_sync(scan, abandon_on_cancel=True)

    async def _detect(self, text: str) -> list[Match]:
        view = View(text, exact=True) if _json.is_json(text) else None
        shown = view.text if view else text
        matches = [
            _checked(span, len(shown))
            for detector in self._detectors
            for span in await _call(detector, shown)
        ]
        if view is None:
            return matches
        return [(view.raw_start(start), view.raw_end(end), kind) for start, end, kind in matches]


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
        'a detector gave a bad span. Give (start, end, "KIND"), with offsets inside the text, and '
        "a kind of letters, digits and underscores."
    )
