"""Stores a conversation's known words, and the source of its taint.

Known text is stored as a salted digest of each word, in order. The newest digests are in a small
record that every check reads. Older digests move to an archive, which a process reads again only
when it has changed. So the cost of a check does not grow with the amount of known text.
"""

from __future__ import annotations

import secrets
from base64 import b64encode
from collections import OrderedDict
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from hashlib import blake2b
from typing import Protocol, TypeVar

T = TypeVar("T")

#: The most words that a conversation remembers.
CAPACITY = 16_384
_RECENT = 128
_WIDTH = 12  # characters of base64, which are 72 bits
_BREAK = "." * _WIDTH  # ends a passage, so that no value matches across two
_CACHED_ARCHIVES = 32


@dataclass(frozen=True)
class Head:
    __module__ = "guardbus_guards.provenance"  # part of its key in the store

    salt: str = ""
    tainted_by: str | None = None
    recent: str = ""
    revision: str = ""  # of the archive


@dataclass(frozen=True)
class Archive:
    __module__ = "guardbus_guards.provenance"

    digests: str = ""


class State(Protocol):
    """`run.session`, or something like it for a run that has no session."""

    async def get(self, kind: type[T]) -> T: ...
    async def update(self, kind: type[T], change: Callable[[T], T]) -> T: ...


_archives: OrderedDict[str, tuple[str, frozenset[str]]] = OrderedDict()  # by revision


class Knowledge:
    """A snapshot of one conversation's known words and taint."""

    def __init__(self, state: State, head: Head) -> None:
        self._state = state
        self._head = head

    @classmethod
    async def load(cls, state: State) -> Knowledge:
        return cls(state, await state.get(Head))

    @property
    def tainted_by(self) -> str | None:
        return self._head.tainted_by

    async def taint(self, source: str) -> None:
        if self.tainted_by is None:
            await self._change(lambda head: replace(head, tainted_by=head.tainted_by or source))

    async def clear(self) -> None:
        await self._change(lambda head: replace(head, tainted_by=None))

    async def vouch(self, passages: Iterable[Sequence[str]]) -> None:
        """Remember each passage, which is a sequence of words. The oldest words are forgotten."""
        words = [word for passage in passages if passage for word in (*passage, "")][-CAPACITY:]
        if not words:
            return
        if not self._head.salt:
            salt = secrets.token_hex(16)
            await self._change(lambda head: replace(head, salt=head.salt or salt))
        new, recent = "".join(self._digests(words)), self._head.recent
        if len(recent) + len(new) <= _RECENT * _WIDTH:
            await self._change(lambda head: replace(head, recent=head.recent + new))
            return
        most, revision = (CAPACITY - _RECENT) * _WIDTH, secrets.token_hex(12)
        await self._state.update(Archive, lambda old: Archive((old.digests + recent + new)[-most:]))
        await self._change(
            lambda head: replace(head, recent=head.recent.removeprefix(recent), revision=revision)
        )

    async def has(self, words: Sequence[str]) -> bool:
        """Whether `words` appeared consecutively in one passage."""
        if not self._head.salt or len(words) > CAPACITY:
            return False
        digests = self._digests(words)
        row = "".join(digests)
        if row in self._head.recent:
            return True
        archived, known = await self._archive()
        return known.issuperset(digests) and (len(digests) == 1 or row in archived)

    async def _archive(self) -> tuple[str, frozenset[str]]:
        if not (revision := self._head.revision):
            return "", frozenset()
        if (archive := _archives.pop(revision, None)) is None:
            text = (await self._state.get(Archive)).digests
            archive = text, frozenset(text[at : at + _WIDTH] for at in range(0, len(text), _WIDTH))
        _archives[revision] = archive
        while len(_archives) > _CACHED_ARCHIVES:
            _archives.popitem(last=False)
        return archive

    async def _change(self, change: Callable[[Head], Head]) -> None:
        self._head = await self._state.update(Head, change)

    def _digests(self, words: Iterable[str]) -> list[str]:
        key = self._head.salt.encode()

        def digest(word: str) -> str:
            data = word.encode(errors="surrogatepass")
            return b64encode(blake2b(data, key=key, digest_size=9).digest()).decode()

        return [digest(word) if word else _BREAK for word in words]
