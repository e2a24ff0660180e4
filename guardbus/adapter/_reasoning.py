"""Removes signed reasoning from a request when a guard's change has made the signature invalid.

Anthropic signs reasoning together with its prefix: the instructions, tools and messages before it.
Anthropic rejects a request in which that prefix differs, but allows the reasoning to be left out.

If no guard changed the request that produced some reasoning, the reasoning is valid as long as
nothing before it changes. If a guard did change that request, we note a digest of the changed
request, and the reasoning is valid whenever its prefix has that digest. A session's notes are
stored under `state/<session>//reasoning`, as
`{"version": 1, "prefixes": [[digest of a signature, digest of its prefix]]}`.
"""

from __future__ import annotations

import hashlib
import json
from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

import anyio

from guardbus._engine.context import RunContext
from guardbus._types.comparison import identical
from guardbus._types.events import ModelCall
from guardbus._types.messages import Message
from guardbus.adapter._codec import Codec, View
from guardbus.stores._views import key_part

_VERSION = 1
_PER_SESSION = 500
_PER_PROCESS = 20_000
_STORE_SECONDS = 2
_REWRITERS = ("on_input", "on_memory", "before_model", "around_model", "after_model", "on_output")

#: The notes for runs with no store or no session. They belong to the process, because an
#: application may build a new bus for each request.
_noted: OrderedDict[str, str] = OrderedDict()


class SignedReasoning:
    """Tracks which signed reasoning in one run's conversation is still valid."""

    def __init__(self, context: RunContext) -> None:
        self._context = context
        self._disturbed: set[str] = set()  # signatures after a change to the input or memory
        self._memory_changed = False
        self._stored: dict[str, str] | None = None

    def checked(self, view: View[Any], checked: Sequence[Message], *, is_memory: bool) -> None:
        """Note which signatures follow a guard's change to the input or the memory."""
        if (first := _first_change(view, checked)) is not None:
            self._memory_changed |= is_memory
            self._disturbed |= _behind(first, view, checked)

    def may_be_voided(self) -> bool:
        """Whether a request could hold invalid reasoning although no guard changed the request."""
        context = self._context
        stores = context.config.store is not None and context.session_id is not None
        return bool(stores or self._disturbed or _noted)

    async def fitted(self, offered: ModelCall, call: ModelCall) -> ModelCall:
        """Return `call` without its invalid reasoning. `offered` is the call before the guards."""
        view = offered.messages
        if not (isinstance(view, View) and any(map(self._context.links.get, _REWRITERS))):
            return call
        # Gemini's signatures look the same, but are bound to no prefix and must be sent back.
        if not (signed := _signed(view.codec, call.messages)) or "gemini" in (call.model or ""):
            return call
        first = _first_change(view, call.messages) if _same_head(offered, call) else -1
        voided = self._disturbed | (set() if first is None else _behind(first, view, call.messages))
        notes = await self._notes([signatures[0] for signatures in signed.values()])
        if not (voided or notes):
            return call
        prefix, sent, kept, dropped = _Prefix(call, view.codec), [], 0, 0
        for index, message in enumerate(call.messages):
            messages = [message]
            if signatures := signed.get(index):
                if signatures[0] in notes:
                    holds = notes[signatures[0]] == prefix.digest
                else:
                    holds = not dropped and voided.isdisjoint(signatures)
                if holds and kept >= 0:
                    kept += 1
                else:  # Anthropic allows omissions at the start or the end, but not in between
                    kept, dropped = -1 if kept else 0, dropped + 1
                    messages = _unsigned(view, message)
            prefix.add(messages if notes else ())
            sent += messages
        return replace(call, messages=sent) if dropped else call

    async def answered(
        self, offered: ModelCall, sent: ModelCall, signatures: Sequence[str]
    ) -> None:
        """Note the request that a reply's `signatures` are bound to, if a guard changed it."""
        view = offered.messages
        if not isinstance(view, View):
            return
        same = _same_head(offered, sent) and _first_change(view, sent.messages) is None
        if same and not self._memory_changed:
            return
        prefix = _Prefix(sent, view.codec)
        prefix.add(sent.messages)
        new = {_digest(signature): prefix.digest for signature in signatures}
        _noted.update(new)
        while len(_noted) > _PER_PROCESS:
            _noted.popitem(last=False)

        def add(stored: Any) -> Any:
            pairs = [*_pairs(stored), *map(list, new.items())]
            return {"version": _VERSION, "prefixes": pairs[-_PER_SESSION:]}

        await self._update(add)

    async def _notes(self, signatures: Sequence[str]) -> dict[str, str]:
        if self._stored is None:
            self._stored = dict(_pairs(await self._update(lambda stored: stored)))
        keys = {signature: _digest(signature) for signature in signatures}
        found = {each: _noted.get(key) or self._stored.get(key) for each, key in keys.items()}
        return {signature: prefix for signature, prefix in found.items() if prefix}

    async def _update(self, change: Callable[[Any], Any]) -> Any:
        """Update the stored notes. No guard depends on them, so a store failure is only logged."""
        config, session = self._context.config, self._context.session_id
        if config.store is None or session is None:
            return None
        try:
            with anyio.fail_after(_STORE_SECONDS):
                key = f"state/{key_part(session)}//reasoning"
                return await config.store.update(key, change, ttl=config.session_ttl)
        except Exception as error:
            import logging

            logging.getLogger("guardbus").warning(
                "The store raised %s, so the provider may refuse this session's signed reasoning.",
                type(error).__name__,
            )


class _Prefix:
    """A digest of a request, up to the last message that is not part of a reply."""

    def __init__(self, call: ModelCall, codec: Codec[Any]) -> None:
        self._codec = codec
        self._hash = hashlib.sha256()
        self._update(call.instructions, [(t, t.description, t.parameters) for t in call.tools])
        self.digest = self._hash.hexdigest()[:24]

    def add(self, messages: Sequence[Message]) -> None:
        for one in messages:
            calls = [(call.name, call.id, call.args) for call in one.tool_calls]
            signatures = () if one.source is None else self._codec.signatures(one.source)
            self._update(one.role, one.text, calls, one.extras, one.media, signatures)
            if one.role != "assistant":  # a reply may be several messages
                self.digest = self._hash.hexdigest()[:24]

    def _update(self, *values: object) -> None:
        self._hash.update(json.dumps(values, default=repr, skipkeys=True).encode())


def _signed(codec: Codec[Any], messages: Sequence[Message]) -> dict[int, Sequence[str]]:
    """The signatures in `messages`, by index. A view's messages are not translated for this."""
    sources = messages.sources if isinstance(messages, View) else [m.source for m in messages]
    return {
        index: signatures
        for index, source in enumerate(sources)
        if source is not None and (signatures := codec.signatures(source))
    }


def _behind(first: int, view: View[Any], messages: Sequence[Message]) -> set[str]:
    """Return the signatures that come after the first change, which is at index `first`."""
    found: set[str] = set()
    for index, signatures in _signed(view.codec, messages).items():
        if index >= first:
            # Reasoning comes first in its message, so a change to that message leaves it valid.
            in_place = index == first < len(view) and messages[index].source is view[index].source
            found.update(signatures[in_place:])
    return found


def _unsigned(view: View[Any], message: Message) -> list[Message]:
    sources = map(view.codec.unsigned, view.codec.restore(view, [message]))
    return [view.codec.read(source) for source in sources if source is not None]


def _first_change(before: Sequence[Message], after: Sequence[Message]) -> int | None:
    if after is before:
        return None
    pairs = enumerate(zip_longest(before, after))
    return next((index for index, (old, new) in pairs if not identical(old, new)), None)


def _same_head(before: ModelCall, after: ModelCall) -> bool:
    def tools(call: ModelCall) -> list[object]:
        return [(str(tool), tool.description, tool.parameters) for tool in call.tools]

    return before.instructions == after.instructions and (
        before.tools is after.tools or tools(before) == tools(after)
    )


def _pairs(stored: Any) -> list[list[str]]:
    return stored["prefixes"] if stored and stored.get("version") == _VERSION else []


def _digest(signature: str) -> str:
    return hashlib.sha256(signature.encode(errors="replace")).hexdigest()[:24]
