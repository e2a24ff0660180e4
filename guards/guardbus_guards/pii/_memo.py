"""Remembers what a scan found, so that a long history is scanned once."""

from __future__ import annotations

from collections.abc import Sequence
from hashlib import blake2b

from guardbus_guards.pii._edits import Edit

_CAPACITY = 25_000  # texts plus matches, in each generation: about 3 MB
_HASH = blake2b(digest_size=16)  # copying one is quicker than making one


def fingerprint(label: str, text: str) -> bytes:
    digest = _HASH.copy()
    digest.update(f"{len(label)}:{label}{text}".encode("utf-8", "surrogatepass"))
    return digest.digest()


class Memo:
    """Holds digests and offsets, never text. What goes unused for a generation is dropped."""

    def __init__(self) -> None:
        self._young: dict[bytes, Sequence[Edit]] = {}
        self._old: dict[bytes, Sequence[Edit]] = {}
        self._weight = 0

    def get(self, key: bytes) -> Sequence[Edit] | None:
        edits = self._young.get(key)
        if edits is None and (edits := self._old.get(key)) is not None:
            self.put(key, edits)
        return edits

    def put(self, key: bytes, edits: Sequence[Edit]) -> None:
        weight = 1 + len(edits)
        if weight > _CAPACITY:
            return
        if self._weight + weight > _CAPACITY:
            self._old, self._young, self._weight = self._young, {}, 0
        self._young[key] = edits or ()
        self._weight += weight
