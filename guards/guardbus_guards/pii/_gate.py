"""Redacts a stream as it arrives. What it releases is a prefix of the whole text's redaction."""

from __future__ import annotations

from collections.abc import Awaitable
from itertools import pairwise, takewhile

from anyio import to_thread

from guardbus_guards.pii import _edits
from guardbus_guards.pii._actions import Actions
from guardbus_guards.pii._edits import Edit
from guardbus_guards.pii._json import Beginning
from guardbus_guards.pii._name_finder import NameFinder
from guardbus_guards.pii._names import sentences
from guardbus_guards.pii._scanner import Scanner
from guardbus_guards.pii._settler import Settled, Settler
from guardbus_guards.pii._vault import Vault

_EAGER = 1000  # up to this many held characters, every chunk is worth a look


class RedactingGate:
    """Redacts a stream. It releases nothing after a blocked value, which the check then denies."""

    def __init__(self, scanner: Scanner, actions: Actions, vault: Vault | None) -> None:
        self._settler = Settler(scanner)
        self._actions = actions
        self._vault = vault
        self._shut = False

    def feed(self, text: str, /) -> str | Awaitable[str]:
        if self._shut:
            return ""
        if self._settler.is_slow_for(text):
            return self._feed_in_thread(text)
        return self._take(text)

    async def _feed_in_thread(self, text: str) -> str:
        # In a list, as trio refuses a coroutine for a thread's result.
        [released] = await to_thread.run_sync(lambda: [self._take(text)])
        return released if isinstance(released, str) else await released

    def _take(self, text: str) -> str | Awaitable[str]:
        return self._released(self._settler.feed(text))

    def _released(self, settled: Settled) -> str | Awaitable[str]:
        if not settled.edits:
            return settled.text
        if any(self._actions.of(edit.kind) == "block" for edit in settled.edits):
            self._shut = True
            return ""
        if self._vault is not None:
            return self._pseudonymized(settled, self._vault)
        return self._actions.apply(*settled, {})

    async def _pseudonymized(self, settled: Settled, vault: Vault) -> str:
        pseudonyms = await vault.pseudonyms(self._actions.to_pseudonymize(*settled))
        return await self._actions.apply_gently(*settled, pseudonyms)


class SentenceGate(RedactingGate):
    """Releases whole passages, once the patterns have settled them and `Names` has read them."""

    def __init__(
        self, scanner: Scanner, actions: Actions, vault: Vault | None, names: NameFinder
    ) -> None:
        super().__init__(scanner, actions, vault)
        self._names = names
        self._held: list[str] = []  # from the start of a passage
        self._length = 0
        self._settled = 0
        self._edits: list[Edit] = []  # of the patterns, in what is held
        self._next_look = 0
        self._may_be_json = True

    def _take(self, text: str) -> str | Awaitable[str]:
        settled = self._settler.feed(text)
        self._edits += _shifted(settled.edits, self._settled)
        self._settled += len(settled.text)
        self._held.append(text)
        self._length += len(text)
        if self._length < self._next_look:
            return ""
        held = "".join(self._held)
        ends = self._ends(held)
        if not ends:
            # Looking again only after a long stretch has grown by an eighth keeps the cost linear.
            self._next_look = self._length * 9 // 8 if self._length > _EAGER else 0
            return ""
        cut = ends[-1]
        edits = [edit for edit in self._edits if edit.end <= cut]
        self._edits = _shifted(self._edits[len(edits) :], -cut)
        self._held, self._length, self._next_look = [held[cut:]], len(held) - cut, 0
        self._settled -= cut
        self._may_be_json = False
        return self._read(held[:cut], ends, edits)

    def _ends(self, held: str) -> list[int]:
        """The end of each passage that can be released."""
        ends = list(takewhile(lambda end: end <= self._settled, sentences.ends(held)))
        for edit in reversed(self._edits):  # a private key, say, spans several
            while ends and edit.start < ends[-1] < edit.end:
                ends.pop()
        # JSON is read with its escapes decoded, and only its end shows that it is JSON.
        if ends and self._may_be_json and Beginning().followed_by(held[: ends[-1]]).may_be_json:
            return []
        return ends

    async def _read(self, text: str, ends: list[int], edits: list[Edit]) -> str:
        parts = [(start, text[start:end]) for start, end in pairwise([0, *ends])]
        matches = await self._names.in_passages(parts)
        edits = self._names.added(edits, text, matches, _edits.plain_edits)
        released = self._released(Settled(text, edits))
        return released if isinstance(released, str) else await released


def _shifted(edits: list[Edit], by: int) -> list[Edit]:
    return [Edit(start + by, end + by, *rest) for start, end, *rest in edits]
