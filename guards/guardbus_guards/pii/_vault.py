"""A conversation's pseudonyms, in the bus's store.

`pii/values/<session>` is `{"version": 1, "values": {"[EMAIL_1]": "..."}}`, and expires. Once it is
full, values go to pages of the same form under `pii/values/<session>/1`, `/2` and so on. A full
page never changes, so adding a value costs the same however many there are.
`pii/counts/<session>` is `{"version": 1, "counts": {"EMAIL": 1}}`. It outlives the values, so
that a placeholder which is still in an old history never comes to mean another value.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from itertools import count, islice
from typing import Any
from urllib.parse import quote

from anyio import to_thread
from anyio.lowlevel import checkpoint

from guardbus import ConfigError, Store
from guardbus_guards.pii._edits import Edit, edits
from guardbus_guards.pii._scanner import INLINE
from guardbus_guards.pii._spans import Match, merge
from guardbus_guards.pii._values import canonical, decoded

PLACEHOLDER = re.compile(r"\[([A-Za-z_][A-Za-z0-9_]{0,39})_[0-9]{1,12}\]")
LONGEST_PLACEHOLDER = 55
MAX_VALUES = 10_000
_VERSION = 1
_BATCH = 200  # values that are named before other runs get a turn
_FULL = 128  # values on a page. One addition may overfill it.
_COUNTS_OUTLIVE = 365 * 24 * 3600.0
_FOUND_ANYWHERE = ("EMAIL", "IBAN")  # these need no cue word
_RECALLED = 200
_FREE_START = re.compile(r"(?<![A-Za-z0-9\\])|(?<=\\[nrt])")
_FREE_END = re.compile(r"(?![A-Za-z0-9]|_[0-9]+\])")


def _content(stored: Any, name: str) -> dict[str, Any]:
    if stored is None:
        return {}
    if stored.get("version") != _VERSION:
        raise ConfigError("These pseudonyms were stored by a newer guardbus. Upgrade to it.")
    return dict(stored[name])


def _same(stored: Any) -> Any:
    return stored


def kind_of(placeholder: str) -> str:
    return placeholder[1 : placeholder.rindex("_")]


def _identity(kind: str, value: str) -> tuple[str, str]:
    return kind, canonical(kind, value)


class Vault:
    """One run's access to a session's pseudonyms. They never change, so they are cached."""

    def __init__(self, store: Store, session_id: str, ttl: float) -> None:
        self._store = store
        self._values_key = f"pii/values/{quote(session_id, safe='')}"
        self._counts_key = f"pii/counts/{quote(session_id, safe='')}"
        self._ttl = ttl
        self._values: dict[str, str] = {}
        self._placeholders: dict[tuple[str, str], str] = {}
        self._recent: dict[str, str] = {}  # oldest first
        self._page = 0  # all earlier pages are full and cached

    async def open(self) -> None:
        """Load the values, and restart their expiry."""
        await self._catch_up(_same, self._ttl)
        if self._values:
            await self._store.update(self._counts_key, _same, ttl=self._ttl + _COUNTS_OUTLIVE)

    async def read(self, placeholders: Iterable[str]) -> dict[str, str]:
        """The values of those placeholders that have one."""
        wanted = dict.fromkeys(placeholders)
        if not all(map(self._values.__contains__, wanted)):
            await self._catch_up(_same, None)
        return {name: self._values[name] for name in wanted if name in self._values}

    async def forget(self) -> None:
        for key in (self._values_key, *await self._store.keys(f"{self._values_key}/")):
            await self._store.update(key, lambda _: None)

    async def pseudonyms(self, found: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """A placeholder for each kind and value as written, as long as the vault has room."""
        named: dict[tuple[str, str], str] = {}
        rest = iter(found)
        while batch := list(islice(rest, _BATCH)):
            if len(batch) == _BATCH:
                await checkpoint()
            named |= await self._named(batch)
        return named

    async def _named(self, found: list[tuple[str, str]]) -> dict[tuple[str, str], str]:
        identities: dict[tuple[str, str], tuple[str, str]] = {}
        new: dict[tuple[str, str], str] = {}
        for kind, written in dict.fromkeys(found):
            value = decoded(kind, written)
            identity = identities[kind, written] = _identity(kind, value)
            if identity not in self._placeholders and len(self._values) + len(new) < MAX_VALUES:
                new.setdefault(identity, value)
        if new:
            await self._add(new)
        known = self._placeholders
        return {key: known[identity] for key, identity in identities.items() if identity in known}

    async def recall(self, text: str) -> list[Edit]:
        """Find recent values that appear in `text` again, even without a cue word."""
        if not self._recent:
            return []
        if len(text) <= INLINE:
            return _recalled(text, self._recent)
        return await to_thread.run_sync(_recalled, text, {**self._recent}, abandon_on_cancel=True)

    async def _add(self, new: Mapping[tuple[str, str], str]) -> None:
        wanted = Counter(kind for kind, _ in new)

        def counted(stored: Any) -> Any:
            return {
                "version": _VERSION,
                "counts": dict(Counter(_content(stored, "counts")) + wanted),
            }

        stored = await self._store.update(
            self._counts_key, counted, ttl=self._ttl + _COUNTS_OUTLIVE
        )
        numbers = Counter(stored["counts"]) - wanted
        named = {}
        for identity in new:
            numbers[identity[0]] += 1
            named[identity] = f"[{identity[0]}_{numbers[identity[0]]}]"

        def add(stored: Any) -> Any:
            values = _content(stored, "values")
            if len(values) >= _FULL:
                return stored
            # Another run may have named the same value meanwhile. The first name stands.
            taken = {_identity(kind_of(p), v) for p, v in values.items() if p not in self._values}
            values.update(
                (named[key], value)
                for key, value in new.items()
                if key not in taken and key not in self._placeholders
            )
            return {"version": _VERSION, "values": values} if values else None

        await self._catch_up(add, self._ttl)

    async def _catch_up(self, change: Callable[[Any], Any], ttl: float | None) -> None:
        """Apply `change` to each page that is not known to be full, and cache what it holds."""
        for page in count(self._page):
            key = f"{self._values_key}/{page}" if page else self._values_key
            values = _content(await self._store.update(key, change, ttl=ttl), "values")
            for placeholder, value in values.items():
                if placeholder not in self._values:
                    self._cache(placeholder, value)
            if len(values) < _FULL:
                return
            self._page = max(self._page, page + 1)

    def _cache(self, placeholder: str, value: str) -> None:
        kind = kind_of(placeholder)
        self._values[placeholder] = value
        self._placeholders.setdefault(_identity(kind, value), placeholder)
        if kind not in _FOUND_ANYWHERE and len(value) > 2:
            self._recent[value] = kind
            if len(self._recent) > _RECALLED:
                del self._recent[next(iter(self._recent))]


def _recalled(text: str, kinds: Mapping[str, str]) -> list[Edit]:
    found: list[Match] = []
    for value, kind in kinds.items():
        start = text.find(value)
        while start >= 0:
            end = start + len(value)
            stands_alone = _FREE_START.match(text, start) and _FREE_END.match(text, end)
            if stands_alone:
                found.append((start, end, kind))
            start = text.find(value, end if stands_alone else start + 1)
    return edits(text, merge(found, {}))
