"""`bus.approvals`: the queue as an operator sees it, from any process that has the store."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from guardbus._engine.request_store import RequestStore, Stored, closed, decided
from guardbus._types.approvals import ApprovalRequest, approval_from
from guardbus._types.arguments import checked_tags
from guardbus._types.errors import ConfigError
from guardbus._types.schemas import require_fit


class Approvals:
    """The requests that an `ApprovalQueue` has stored.

    guardbus does not check who calls these: your application must. A `ConfigError` from any of them
    means that nothing was changed.
    """

    def __init__(self, requests: RequestStore) -> None:
        self._requests = requests

    async def pending(
        self,
        *,
        tags: Mapping[str, str | int] | None = None,
        session: str | None = None,
        limit: int = 100,
        after: ApprovalRequest | str | None = None,
    ) -> list[ApprovalRequest]:
        """The requests that wait for a decision, oldest first, with all of `tags` and in `session`.

        For the next page, pass the last request of this one, or its id, as `after`.
        """
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
            raise ConfigError("limit= takes a number of requests, 1 or more.")
        if session is not None and not (isinstance(session, str) and session):
            raise ConfigError("session= takes the conversation's id, as a string.")
        start = "" if after is None else _id_of(after)
        if after is not None and not re.match("[0-9a-f]{40}-", start):
            raise ConfigError("after= takes the last request of the page before, or its id.")
        wanted = checked_tags({} if tags is None else tags)
        page = []
        async with aclosing(self._requests.pending(session, wanted, start)) as requests:
            async for request in requests:
                page.append(request)
                if len(page) == limit:
                    break
        return page

    async def get(self, id: ApprovalRequest | str) -> ApprovalRequest:
        """One request, with its `status` and `decision`. Raises `ConfigError` if it is unknown.

        Once its run has resumed, or it is withdrawn or has expired, it has no arguments any more.
        What became of it can be looked up for a week.
        """
        return _known(await self._requests.get(_id_of(id)))

    async def decide(
        self,
        id: ApprovalRequest | str,
        approved: bool,
        *,
        by: str | None = None,
        args: Mapping[str, Any] | None = None,
        note: str | None = None,
    ) -> ApprovalRequest:
        """Record the one decision of a request, and give the request for an adapter's `answer`.

        `by`, `args` and `note` are as in `Approval`. Raises `ConfigError` if the request is unknown
        or no longer pending, or if `args` do not fit the tool.
        """
        answer = approval_from(approved, by=by, args=args, note=note)
        if answer.args is not None:
            request = await self.get(id)
            require_fit(request.call.name, answer.args, request.parameters)

        def decide(stored: Stored) -> Stored:
            if stored["status"] != "pending":
                raise _too_late(stored["status"])
            return decided(stored, answer)

        request = _known(await self._requests.change(_id_of(id), decide))
        if request.decision is None:
            raise _too_late(request.status)
        return request

    async def withdraw(
        self, id: ApprovalRequest | str, *, by: str | None = None
    ) -> ApprovalRequest:
        """Take a request back, so that its call never runs, even if it has been approved.

        Raises `ConfigError` if it is unknown or has expired, or if its run has already resumed.
        """
        approval_from(False, by=by)

        def withdraw(stored: Stored) -> Stored:
            if "content" not in stored:
                raise _too_late(stored["status"])
            return closed({**stored, "by": by}, "withdrawn")

        request = _known(await self._requests.change(_id_of(id), withdraw))
        if request.status != "withdrawn":
            raise _too_late(request.status)
        return request


def _id_of(request: object) -> str:
    id = request.id if isinstance(request, ApprovalRequest) else request
    if not (isinstance(id, str) and id):
        raise ConfigError("This takes a request from bus.approvals.pending(), or its id.")
    return id


def _known(request: ApprovalRequest | None) -> ApprovalRequest:
    if request is None:
        raise ConfigError(
            "No request has this id: it is unknown, has expired, or is in another store or "
            "namespace. List the requests that wait with bus.approvals.pending()."
        )
    return request


def _too_late(status: str) -> ConfigError:
    state = "has expired" if status == "expired" else f"is already {status}"
    return ConfigError(f"This request {state}, so it cannot be changed. The run must ask again.")
