"""Redacts a stream as it arrives. What it releases is a prefix of the whole text's redaction."""

from __future__ import annotations

from collections.abc import Awaitable

from anyio import to_thread

from guardbus_guards.pii._actions import Actions
from guardbus_guards.pii._scanner import Scanner
from guardbus_guards.pii._settler import Settled, Settler
from guardbus_guards.pii._vault import Vault


class RedactingGate:
    """It shuts for good at a blocked value, and the check then denies the reply."""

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
        return self._released(self._settler.feed(text))

    async def _feed_in_thread(self, text: str) -> str:
        released = await to_thread.run_sync(lambda: self._released(self._settler.feed(text)))
        return released if isinstance(released, str) else await released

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
