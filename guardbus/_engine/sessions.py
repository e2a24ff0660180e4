"""Indexes sessions by their tags, and erases what the store holds about a session.

`session/<id>` is `{"version": 1, "tags": [[name, value]], "until": ...}`, with every tag that any
run of the session has had. `sessions/<name>=<value>/<id>` is the index entry for each of those
tags.
"""

from __future__ import annotations

import time
from collections import Counter
from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from typing import Any
from urllib.parse import unquote

import anyio

from guardbus._engine.config import Config
from guardbus._engine.request_store import RequestStore
from guardbus._types.errors import ConfigError
from guardbus.stores import Store
from guardbus.stores._views import key_part, narrowest

_VERSION = 1
_DAY = 24 * 3600
_OUTLIVES = 365 * _DAY  # the index outlives session state, as a vault or a request may too
_PATIENCE = 2  # seconds
_TICKS = 4

# How many updates each store has completed for `note_tags`, by the store's `id`.
_answers: Counter[int] = Counter()


@dataclass(frozen=True, slots=True, kw_only=True)
class Forgotten:
    """What `Bus.forget` erased.

    :ivar sessions: The ids of the sessions that were erased.
    :ivar vaults: The number of erased `PII` vaults.
    :ivar states: The number of erased session state values.
    :ivar summaries: The number of erased history summaries.
    :ivar requests: The number of erased requests for approval.
    """

    sessions: tuple[str, ...]
    vaults: int
    states: int
    summaries: int
    requests: int


async def note_tags(config: Config, store: Store, session: str, tags: Mapping[str, str]) -> None:
    """Index `session` under `tags`. Usually it is already indexed, which costs one read.

    A failure of the store is only logged here, because the guards decide what an outage means for a
    run.
    """
    part, lasts = key_part(session), config.session_ttl
    key = f"session/{part}"
    due = None if lasts is None else time.time() + lasts + _OUTLIVES

    def is_listed(stored: Any) -> bool:
        if stored is None or not all([*tag] in _pairs(stored) for tag in tags.items()):
            return False
        return stored["until"] is None or (due is not None and stored["until"] > due - _DAY)

    def add(stored: Any) -> Any:
        pairs = {*map(tuple, _pairs(stored)), *tags.items()}
        return {"version": _VERSION, "tags": sorted(map(list, pairs)), "until": due}

    async def at_once(key: str, change: Callable[[Any], Any], ttl: float | None) -> Any:
        if (nowait := getattr(type(store), "update_nowait", None)) is None:
            raise anyio.WouldBlock
        return nowait(store, key, change, ttl=ttl)

    async def waiting(key: str, change: Callable[[Any], Any], ttl: float | None) -> Any:
        value = await store.update(key, change, ttl=ttl)
        _answers[id(store)] += 1
        return value

    async def make_listed(update: Callable[..., Awaitable[Any]]) -> None:
        if is_listed(stored := await update(key, _unchanged, None)):
            return
        # Write the index entries first, so that a session marked as indexed can always be found.
        ttl = None if lasts is None else lasts + _OUTLIVES
        if ttl is None and stored is not None and stored["until"] is not None:
            ttl = 100 * _OUTLIVES  # a store cannot remove an expiry
        for name, value in add(stored)["tags"]:
            await update(_listing(name, value) + part, lambda _: 1, ttl)
        await update(key, add, ttl)

    try:
        try:
            await make_listed(at_once)  # this never waits, so it needs no time limit
        except anyio.WouldBlock:  # each step is safe to repeat
            await _unless_silent(store, lambda: make_listed(waiting))
    except Exception as error:
        import logging

        logging.getLogger("guardbus").warning(
            "The store raised %s, so bus.forget(tags=) misses this session until its next run.",
            type(error).__name__,
        )


async def _unless_silent(store: Store, work: Callable[[], Awaitable[None]]) -> None:
    """Run `work`, but raise `TimeoutError` if `store` answers no run at all for a while.

    A plain time limit would mistake a busy store for an outage.
    """

    async def watch() -> None:
        quiet = 0  # counted in ticks, so that a stalled event loop counts only once
        while quiet < _TICKS:
            seen = _answers[id(store)]
            await anyio.sleep(_PATIENCE / _TICKS)
            quiet = quiet + 1 if _answers[id(store)] == seen else 0
        tasks.cancel_scope.cancel()

    error: Exception | None = TimeoutError()
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(watch)
        try:
            await work()
            error = None
        except Exception as raised:  # the task group would wrap it
            error = raised
        tasks.cancel_scope.cancel()
    if error is not None:
        raise error


async def forget(
    config: Config, store: Store, session: str | None, tags: Mapping[str, str]
) -> Forgotten:
    requests = RequestStore(config, store)
    sessions = await _tagged(store, session, tags) if tags else [session or ""]
    counts = dict.fromkeys(("vaults", "states", "summaries", "requests"), 0)
    found = []
    for each in sessions:
        part, before = key_part(each), sum(counts.values())
        # These keys belong to the built-in guards. They are listed here so that a bus without those
        # guards can erase them too.
        await _delete(store, await store.keys(f"pii/values/{part}/"))  # a large vault's later pages
        counts["vaults"] += await _delete(store, [f"pii/values/{part}"])
        counts["summaries"] += await _delete(store, await store.keys(f"summaries/{part}/"))
        counts["states"] += await _delete(store, await store.keys(f"state/{part}/"))
        counts["requests"] += await requests.erase(each, {})
        # Delete the index last, so that an interrupted erasure can be repeated.
        pairs = _pairs(await store.update(f"session/{part}", _unchanged))
        await _delete(store, [*(_listing(*pair) + part for pair in pairs), f"session/{part}"])
        if pairs or sum(counts.values()) > before:
            found.append(each)
    if session is None:  # requests from runs that had no session
        counts["requests"] += await requests.erase(None, tags)
    return Forgotten(sessions=tuple(found), **counts)


async def _tagged(store: Store, session: str | None, tags: Mapping[str, str]) -> list[str]:
    listings = [_listing(name, value) for name, value in tags.items()]
    if session is None:
        keys = await store.keys(await narrowest(store, listings))
        parts = sorted(key.rpartition("/")[2] for key in keys)
    else:
        parts = [key_part(session)]
    return [
        unquote(part, errors="surrogatepass")
        for part in parts
        if all([await store.update(each + part, _unchanged) for each in listings])
    ]


async def _delete(store: Store, keys: list[str]) -> int:
    """Delete `keys`, and return how many of them existed."""
    held: dict[str, Any] = {}
    for key in keys:
        await store.update(key, lambda value, key=key: held.__setitem__(key, value))  # type: ignore[misc]
    return sum(value is not None for value in held.values())


def _pairs(stored: Any) -> list[list[str]]:
    if stored is not None and stored.get("version") != _VERSION:
        raise ConfigError("This session was stored by a newer guardbus. Upgrade to it.")
    return stored["tags"] if stored else []


def _listing(name: str, value: str) -> str:
    return f"sessions/{key_part(name)}={key_part(value)}/"


def _unchanged(stored: Any) -> Any:
    return stored
