"""A conversation's pseudonyms, in the bus's store.

`pii/values/<session>` is `{"version": 1, "values": {"[EMAIL_1]": "..."}}`, and expires.
`pii/counts/<session>` is `{"version": 1, "counts": {"EMAIL": 1}}`. It outlives the values, so
that a placeholder which is still in an old history never comes to mean another value.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Iterable, Mapping
from itertools import islice
from typing import Any
from urllib.parse import quote

from guardbus import ConfigError, Store
from guardbus_guards.pii._spans import Match, merge
from guardbus_guards.pii._values import canonical, decoded

PLACEHOLDER = re.compile(r"\[([A-Za-z_][A-Za-z0-9_]{0,39})_[0-9]{1,12}\]")
LONGEST_PLACEHOLDER = 55
MAX_VALUES = 10_000
_VERSION = 1
_COUNTS_OUTLIVE = 365 * 24 * 3600.0
_FOUND_ANYWHERE = ("EMAIL", "IBAN")  # these need no cue word
_RECALLED = 200


def _content(stored: Any, name: str) -> dict[str, Any]:
    if stored is None:
        return {}
    if stored.get("version") != _VERSION:
        raise ConfigError("These pseudonyms were stored by a newer guardbus. Upgrade to it.")
    return dict(stored[name])


def kind_of(placeholder: str) -> str:
    return placeholder[1 : placeholder.rindex("_")]


def _identity(kind: str, value: str) -> tuple[str, str]:
    return kind, canonical(kind, value)


class Vault:
    """One run's access to them. A placeholder never changes its value, so they can be cached."""

    def __init__(self, store: Store, session_id: str, ttl: float) -> None:
        self._store = store
        self._values_key = f"pii/values/{quote(session_id, safe='')}"
        self._counts_key = f"pii/counts/{quote(session_id, safe='')}"
        self._ttl = ttl
        self._values: dict[str, str] = {}
        self._placeholders: dict[tuple[str, str], str] = {}
        self._recent: dict[str, str] = {}

    async def open(self) -> None:
        """Load the values, and restart their expiry."""
        self._cache(await self._store.update(self._values_key, lambda same: same, ttl=self._ttl))
        if self._values:
            ttl = self._ttl + _COUNTS_OUTLIVE
            await self._store.update(self._counts_key, lambda same: same, ttl=ttl)

    async def read(self) -> dict[str, str]:
        """The values by placeholder, as they are in the store now."""
        return _content(await self._store.update(self._values_key, lambda same: same), "values")

    async def forget(self) -> None:
        await self._store.update(self._values_key, lambda _: None)

    async def pseudonyms(self, found: Iterable[tuple[str, str]]) -> dict[tuple[str, str], str]:
        """A placeholder for each kind and value as written, as long as the vault has room."""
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

    def recall(self, text: str) -> list[Match]:
        """Recent values that stand in `text` again, where no cue word may give them away."""
        return merge(
            [
                (*found.span(), kind)
                for value, kind in self._recent.items()
                if value in text
                for found in re.finditer(_standing_alone(value), text)
            ],
            {},
        )

    async def _add(self, new: Mapping[tuple[str, str], str]) -> None:
        wanted = Counter(kind for kind, _ in new)

        def count(stored: Any) -> Any:
            return {
                "version": _VERSION,
                "counts": dict(Counter(_content(stored, "counts")) + wanted),
            }

        stored = await self._store.update(self._counts_key, count, ttl=self._ttl + _COUNTS_OUTLIVE)
        numbers = Counter(stored["counts"]) - wanted
        named = {}
        for identity in new:
            numbers[identity[0]] += 1
            named[identity] = f"[{identity[0]}_{numbers[identity[0]]}]"

        def add(stored: Any) -> Any:
            values = _content(stored, "values")
            # Another run may have named the same value meanwhile. The first name stands.
            taken = {_identity(kind_of(p), v) for p, v in values.items() if p not in self._values}
            taken |= self._placeholders.keys()
            values.update((named[key], value) for key, value in new.items() if key not in taken)
            return {"version": _VERSION, "values": values}

        self._cache(await self._store.update(self._values_key, add, ttl=self._ttl))

    def _cache(self, stored: Any) -> None:
        added = {p: v for p, v in _content(stored, "values").items() if p not in self._values}
        self._placeholders = self._placeholders | {
            _identity(kind_of(placeholder), value): placeholder
            for placeholder, value in added.items()
        }
        self._values = self._values | added
        recent = ((value, kind_of(p)) for p, value in reversed(self._values.items()))
        self._recent = dict(
            islice(
                ((v, k) for v, k in recent if k not in _FOUND_ANYWHERE and len(v) > 2), _RECALLED
            )
        )


def _standing_alone(value: str) -> str:
    return rf"(?:(?<![A-Za-z0-9\\])|(?<=\\[nrt])){re.escape(value)}(?![A-Za-z0-9]|_[0-9]+\])"
