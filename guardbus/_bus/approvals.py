"""`bus.approvals`: lists and decides queued requests, from any process that has the store."""

from __future__ import annotations

import re
from collections.abc import Mapping
from contextlib import aclosing
from typing import Any

from guardbus._engine.request_store import RequestStore, Stored, closed, decided
from guardbus._types.approvals import ApprovalRequest, approval_from
from guardbus._types.arguments import checked_tags, require_session
from guardbus._types.errors import ConfigError
from guardbus._types.schemas import require_fit


class Approvals:
    """The requests that an `ApprovalQueue` has stored. Get it from `Bus.approvals`.

    guardbus does not check who calls these methods, so your application must. If a method raises
    `ConfigError`, it has changed nothing.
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
        """List the requests that wait for a decision.

        :param tags: List only the requests that have all of these tags.
        :param session: List only the requests of this session.
        :param limit: The largest number of requests to return.
        :param after: To get the next page, pass the last request of the previous page, or its id.
        :return: The requests, oldest first.
        :raises ConfigError: If an argument is invalid.
        """
        if isinstance(limit, bool) or not isinstance(limit, int) or limit < 1:
            raise ConfigError("limit= takes a number of requests, 1 or more.")
        require_session(session)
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
        """Look up one request.

        A request is closed when its run resumes, or when it is withdrawn or expires. A closed
        request can be looked up for a week, but its call has no arguments.

        :param id: The request, or its id.
        :return: The request, with its current `status` and `decision`.
        :raises ConfigError: If no request has this id.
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
        """Approve or reject a request. A request can be decided only once.

        A run that is still waiting continues by itself. To resume a run that has paused, pass the
        returned request to your adapter's `answer`.

        :param id: The request, or its id.
        :param approved: Whether the call may run.
        :param by: Who decided, for the record.
        :param args: With an approval, new arguments that replace all of the call's arguments.
        :param note: With a rejection, an explanation for the model.
        :return: The request, with its `decision`.
        :raises ConfigError: If the request is unknown or is not pending, or if `args` do not fit
            the tool.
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
        """Cancel a request, so that its call never runs, even if it has been approved.

        :param id: The request, or its id.
        :param by: Who withdrew the request, for the record.
        :return: The request, with the status `"withdrawn"`.
        :raises ConfigError: If the request is unknown or has expired, or its run has already
            resumed.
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
        raise ConfigError("Pass a request from bus.approvals.pending(), or its id.")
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
