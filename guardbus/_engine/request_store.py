"""Stores the requests of an `ApprovalQueue`.

- `approval/<id>` holds the request, with `"version": 1`. Its `content` (the arguments, the schema,
  and an approver's edit and note) is deleted when the request is closed. The whole key is deleted
  when it expires.
- `approvals/pending/<scope>/<id>` is an index entry for a request that waits. There is one for each
  scope: `all`, the session and each tag. The entry under `all` outlives the request, so that the
  expiry can be recorded.
- `approvals/held/<scope>/<id>` is an index entry for every stored request. Erasure uses it.

Ids sort by age. Only `approval/<id>` is authoritative, and a reader removes stale index entries.
"""

from __future__ import annotations

import time
from collections.abc import AsyncGenerator, Callable, Mapping
from typing import Any, TypeAlias

from guardbus._engine.config import Config
from guardbus._engine.context import RunContext
from guardbus._types.approvals import Approval, ApprovalRequest
from guardbus._types.errors import ConfigError
from guardbus._types.messages import ToolCall
from guardbus._types.records import Hop, new_id
from guardbus._types.values import freeze
from guardbus._types.verdicts import Ask
from guardbus.stores import Store
from guardbus.stores._views import key_part, keys_after, narrowest

Stored: TypeAlias = dict[str, Any]

_VERSION = 1
_AFTERLIFE = 7 * 24 * 3600  # seconds for which a closed request can still be looked up
_PAGE = 200


def sortable_id(now: float) -> str:
    # The real time keeps ids in order if the bus's clock stands still, as in a test.
    return f"{max(0, int(now * 1000)):011x}{time.time_ns():016x}{new_id()[:13]}"


class RequestStore:
    def __init__(self, config: Config, store: Store) -> None:
        self._config = config
        self._store = store

    async def add(self, request: ApprovalRequest) -> None:
        from pydantic_core import to_jsonable_python

        about: Stored = {
            "version": _VERSION,
            "status": "pending",
            "tool": request.call.name,
            "call_id": request.call.id,
            "session": request.session_id,
            "tags": dict(request.tags),
            "created_at": request.created_at,
            "expires_at": request.expires_at,
        }
        content = {
            "args": request.call.args,
            "parameters": request.parameters,
            "reasons": [[ask.code, ask.message, ask.details] for ask in request.reasons],
        }
        plain = to_jsonable_python(
            content, fallback=str, inf_nan_mode="strings", bytes_mode="base64"
        )
        ttl, update = self._config.approval_ttl, self._store.update
        for scope in _scopes(about["session"], about["tags"]):
            await update(f"approvals/held/{scope}/{request.id}", lambda _: 1, ttl=ttl + _AFTERLIFE)
        await update(f"approval/{request.id}", lambda _: {**about, "content": plain}, ttl=ttl)
        for key in _pending_keys(request.id, about):
            await update(key, lambda _: about, ttl=ttl + _AFTERLIFE)

    async def get(self, id: str) -> ApprovalRequest | None:
        return await self.change(id, lambda stored: stored)

    async def change(self, id: str, change: Callable[[Stored], Stored]) -> ApprovalRequest | None:
        """Apply `change` atomically, unless the request has expired. Return None if unknown."""
        before: list[Stored | None] = [None]

        def apply(stored: Stored | None) -> Stored | None:
            if stored is not None and stored.get("version") != _VERSION:
                raise ConfigError("This request was stored by a newer guardbus. Upgrade to it.")
            before[0] = stored
            if stored is None:
                return None
            if "content" in stored and stored["expires_at"] <= self._config.clock():
                return closed(stored, "expired")
            return change(stored)

        stored: Stored | None = await self._store.update(f"approval/{id}", apply)
        if stored is None:
            return await self._lapsed(id)
        if before[0] is not None and stored != before[0]:
            await self._tidy(id, stored, was=before[0]["status"])
        return _request_of(id, stored)

    async def pending(
        self, session: str | None, tags: Mapping[str, str], after: str
    ) -> AsyncGenerator[ApprovalRequest]:
        prefix = await self._shortest_list("pending", session, tags)
        key = prefix + after
        while page := await keys_after(self._store, prefix, key, _PAGE):
            for key in page:
                request = await self.get(key.rpartition("/")[2])
                if request is None or request.status != "pending":
                    await self._store.update(key, lambda _: None)
                elif _matches(request, session, tags):
                    yield request

    async def erase(self, session: str | None, tags: Mapping[str, str]) -> int:
        """Delete the requests that match `session` and all `tags`, and return their number."""
        erased = 0
        for key in await self._store.keys(await self._shortest_list("held", session, tags)):
            id = key.rpartition("/")[2]
            request = await self.get(id)
            if request is not None and not _matches(request, session, tags):
                continue
            keys = [f"grant/{id}", f"approval/{id}", key]
            if request is not None:
                erased += 1
                keys += _pending_keys(id, {"session": request.session_id, "tags": request.tags})
                scopes = _scopes(request.session_id, request.tags)
                keys += [f"approvals/held/{scope}/{id}" for scope in scopes]
            for each in keys:
                await self._store.update(each, lambda _: None)
        return erased

    async def _shortest_list(self, kind: str, session: str | None, tags: Mapping[str, str]) -> str:
        """Return the prefix of the shortest index. Each candidate index lists every match."""
        scopes = _scopes(session, tags) or ["all"]
        return await narrowest(self._store, [f"approvals/{kind}/{scope}/" for scope in scopes])

    async def _lapsed(self, id: str) -> ApprovalRequest | None:
        """Handle a request that the store has expired.

        Only the caller that deletes the entry under `all` records the expiry, so it is recorded
        once.
        """
        taken: list[Stored | None] = [None]
        await self._store.update(f"approvals/pending/all/{id}", lambda a: taken.__setitem__(0, a))
        if taken[0] is None:
            return None
        stored = closed(taken[0], "expired")
        await self._store.update(f"approval/{id}", lambda _: stored, ttl=_AFTERLIFE)
        await self._tidy(id, stored, was="pending")
        return _request_of(id, stored)

    async def _tidy(self, id: str, stored: Stored, *, was: str) -> None:
        """After a change, record an expiry or a withdrawal, and update the indexes."""
        status = stored["status"]
        if status != was and status in ("expired", "withdrawn"):
            details = {"by": stored["by"]} if status == "withdrawn" and stored.get("by") else None
            hop = Hop("approver", "deny", 0, f"approval_{status}", details)
            call = ToolCall(stored["tool"], id=stored["call_id"])
            RunContext(self._config, stored["session"], stored["tags"]).record(
                "approval", call, [hop]
            )
        if was == "pending":
            for key in _pending_keys(id, stored):
                await self._store.update(key, lambda _: None)
        if "content" not in stored:
            await self._store.update(f"approval/{id}", lambda kept: kept, ttl=_AFTERLIFE)


def decided(stored: Stored, answer: Approval) -> Stored:
    content = {**stored["content"], "edit": answer.args, "note": answer.note}
    status = "approved" if answer.approved else "rejected"
    return {**stored, "status": status, "by": answer.by, "content": content}


def closed(stored: Stored, status: str | None = None) -> Stored:
    """Return `stored` without its content. A request without content can no longer change."""
    kept = {name: value for name, value in stored.items() if name != "content"}
    return {**kept, "status": status or stored["status"]}


def decision_in(stored: Stored) -> Approval | None:
    if stored["status"] not in ("approved", "rejected"):
        return None
    content = stored.get("content", {})
    args, note = freeze(content.get("edit")), content.get("note")
    return Approval(stored["status"] == "approved", by=stored.get("by"), args=args, note=note)


def _request_of(id: str, stored: Stored) -> ApprovalRequest:
    content = stored.get("content", {})
    return ApprovalRequest(
        id,
        ToolCall(stored["tool"], content.get("args", {}), stored["call_id"]),
        tuple(Ask(code, text, details=d) for code, text, d in content.get("reasons", ())),
        stored["session"],
        freeze(stored["tags"]),
        created_at=stored["created_at"],
        expires_at=stored["expires_at"],
        parameters=freeze(content.get("parameters", {})),
        status=stored["status"],
        decision=decision_in(stored),
    )


def _matches(request: ApprovalRequest, session: str | None, tags: Mapping[str, str]) -> bool:
    return session in (None, request.session_id) and tags.items() <= request.tags.items()


def _scopes(session: str | None, tags: Mapping[str, str]) -> list[str]:
    scopes = [f"session/{key_part(session)}"] if session else []
    return scopes + [f"tag/{key_part(name)}={key_part(value)}" for name, value in tags.items()]


def _pending_keys(id: str, about: Mapping[str, Any]) -> list[str]:
    scopes = ["all", *_scopes(about["session"], about["tags"])]
    return [f"approvals/pending/{scope}/{id}" for scope in scopes]
