"""Shortens the conversation that is sent to the model. The stored history is not changed.

A summary is stored under `summaries/<session>/<digest>` as `{"version": 1, "count": ..., "digest":
..., "text": ...}`. `count` and `digest` identify the messages that it covers. Version 0.1 used the
key `summary/<digest>`, which `bus.forget` cannot link to a session, so such entries are moved.
"""

from __future__ import annotations

import hashlib
import json
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from inspect import isawaitable
from typing import Any, TypeAlias
from urllib.parse import quote

from guardbus import (
    ConfigError,
    Guard,
    GuardFailed,
    GuardOptions,
    Message,
    ModelCall,
    Rewrite,
    Run,
    Store,
)
from guardbus.stores import open_store

from . import _options as options

__all__ = ["TrimHistory"]

_Summarize: TypeAlias = Callable[[Sequence[Message]], str | Awaitable[str]]

_STANDING_ROLES = ("system", "developer")
_VERSION = 1
_DAY = 24 * 3600


class TrimHistory(Guard):
    """Sends the model only the most recent exchanges of a conversation.

    An exchange is a user's message and everything that follows it. System and developer messages
    are always sent, and a tool call is never separated from its result. The stored history is not
    changed.

    :param keep: How many exchanges to send, including the current exchange.
    :param step: How many exchanges to drop at a time. A larger step needs fewer summaries.
    :param summarize: A function that takes the dropped messages and returns a summary, which is
        sent in their place as a user message. It may be async, and has 60 seconds. Summaries are
        cached in the bus's store, or in memory if there is no store.
    :raises ConfigError: If an option is invalid.
    """

    def __init__(
        self, keep: int = 20, *, step: int = 1, summarize: _Summarize | None = None
    ) -> None:
        self._keep = options.count(keep, "keep")
        self._step = options.count(step, "step")
        self._summaries = None
        if summarize is not None:
            self._summaries = _Summaries(summarize)
            self.guard_options = GuardOptions(timeout=60)  # a summary is often a model call

    def describe_settings(self) -> Mapping[str, object]:
        return {"keep": self._keep, "step": self._step, "summarize": self._summaries is not None}

    async def before_model(self, call: ModelCall, run: Run, /) -> Rewrite | None:
        messages = call.messages
        if len(messages) <= self._keep:
            return None
        starts = _exchange_starts(messages)
        exchanges = (len(starts) - self._keep) // self._step * self._step
        if exchanges <= 0:
            return None
        older, recent = messages[: starts[exchanges]], messages[starts[exchanges] :]
        kept = [message for message in older if message.role in _STANDING_ROLES]
        dropped = [message for message in older if message.role not in _STANDING_ROLES]
        if self._summaries:
            kept.append(await self._summaries.of(dropped, run, self.guard_options.name))
        details = {"exchanges": exchanges, "messages": len(dropped)}
        return Rewrite(replace(call, messages=(*kept, *recent)), code="trimmed", details=details)


def _exchange_starts(messages: Iterable[Message]) -> list[int]:
    """The index of each exchange's first message. None starts between a call and its result."""
    starts: list[int] = []
    called_at: dict[str, int] = {}
    answered = True
    for index, message in enumerate(messages):
        for reply in message.tool_replies:
            while starts and starts[-1] > called_at.get(reply.call_id, index):
                starts.pop()
        for call in message.tool_calls:
            called_at[call.id] = index
        if message.role == "user" and not message.tool_replies:
            if answered:
                starts.append(index)
            answered = False
        elif message.role not in _STANDING_ROLES:
            answered = True
    return starts


class _Summaries:
    """Summarises each message once, by folding the new ones into the last summary.

    A cached summary is used only if the messages that it covers are unchanged.
    """

    def __init__(self, summarize: _Summarize) -> None:
        if not callable(summarize):
            raise ConfigError("summarize= takes a function from a list of messages to a string.")
        self._summarize = summarize
        self._name = getattr(summarize, "__qualname__", type(summarize).__qualname__)
        self._in_memory = open_store(":memory:")

    async def of(self, messages: list[Message], run: Run, guard: str | None) -> Message:
        store, ttl = self._store_for(run)
        digest = _digest([run.session_id, guard, self._name, _digest_of(messages[:1])])
        key = f"summaries/{quote(run.session_id or '', safe='')}/{digest}"
        cached = await store.update(key, lambda stored: stored)
        if cached is None and (old := await store.update(f"summary/{digest}", lambda kept: kept)):
            cached = await store.update(key, lambda _: old, ttl=ttl)
            await store.update(f"summary/{digest}", lambda _: None)
        unread = messages
        if cached and cached.get("version") == _VERSION:
            count = cached["count"]
            if cached["digest"] == _digest_of(messages[:count]):
                unread = [_as_message(cached["text"]), *messages[count:]]
                if count == len(messages):
                    return unread[0]
        text = await self._text_of(unread)
        entry = {
            "version": _VERSION,
            "count": len(messages),
            "digest": _digest_of(messages),
            "text": text,
        }
        await store.update(key, lambda _: entry, ttl=ttl)
        return _as_message(text)

    async def _text_of(self, messages: list[Message]) -> str:
        answer = self._summarize(messages)
        text = await answer if isawaitable(answer) else answer
        if not isinstance(text, str):
            raise GuardFailed(
                f"summarize returned {type(text).__name__}. Return the summary as a str."
            )
        return text

    def _store_for(self, run: Run) -> tuple[Store, float]:
        try:
            return run.store, 30 * _DAY
        except ConfigError:  # the bus has no store
            return self._in_memory, _DAY


def _as_message(summary: str) -> Message:
    # Not a system message: it retells what users and tools said, and must not outrank them.
    return Message("user", f"Summary of the earlier conversation:\n{summary}")


def _digest_of(messages: Iterable[Message]) -> str:
    return _digest(
        [
            [message.role, message.text, [[call.name, call.args] for call in message.tool_calls]]
            for message in messages
        ]
    )


def _digest(value: Any) -> str:
    return hashlib.sha256(json.dumps(value, default=repr, skipkeys=True).encode()).hexdigest()
