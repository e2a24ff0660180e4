"""Gets approval for one tool call: from a function, from the queue, or by pausing the run."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from inspect import isawaitable
from time import perf_counter_ns
from typing import Any

import anyio

from guardbus._engine.chain import Link
from guardbus._engine.context import RunContext
from guardbus._engine.grants import Grant, Grants
from guardbus._engine.interpret import describe
from guardbus._engine.request_store import sortable_id
from guardbus._types.approvals import (
    Approval,
    ApprovalQueue,
    ApprovalRequest,
    Approver,
    Paused,
    approval_from,
)
from guardbus._types.comparison import identical
from guardbus._types.error_summary import failure_of
from guardbus._types.errors import ConfigError, Denied, GuardFailed
from guardbus._types.messages import ToolCall
from guardbus._types.records import Hop, new_id
from guardbus._types.schemas import require_fit
from guardbus._types.verdicts import Ask, Deny

_UNANSWERED = Approval(False)
REJECTED = Deny("approval_rejected", "The request for approval was rejected.")
_EXPIRED = Deny("approval_expired", "The approval has expired, or the call has already run.")
_MISMATCHED = Deny(
    "approval_mismatch",
    "The approval was given for a different call. The tool, the arguments, the session and the "
    "run's tags must all be the same. The call needs a new approval.",
)
_PENDING = Deny("approval_pending", "The call needs an approval, and none came in time.")
_WITHDRAWN = Deny("approval_withdrawn", "The request for approval was withdrawn.")
_CHANGED = Ask("arguments_changed", "A guard has changed the arguments that you gave.")
_POLL_SECONDS = (0.02, 1.0)  # the first and the longest wait between polls of the queue


class Edited(Exception):
    """The approver changed the arguments, so the checks restart from `ApprovalProcess.start`."""


class ApprovalProcess:
    """Tracks the guards' asks about one tool call, and which of those asks are approved.

    `accepts` says whether the tool can take arguments that an approver has edited.
    """

    def __init__(
        self, context: RunContext, call: ToolCall, accepts: Callable[[ToolCall], bool] | None = None
    ) -> None:
        self._context = context
        self._accepts = accepts
        self._reasons: dict[tuple[str, str], Ask] = {}
        self._grant: Grant | None = None  # used up, but not yet compared with the checked call
        self._answer = _UNANSWERED
        #: True if `start` is an approver's edit that `seek` has not yet compared with the checked
        #: call.
        self.edited = False
        #: The call that the checks start from: the model's call, or an approver's edit of it.
        self.start = call
        #: The (guard, code) pair of each approved ask.
        self.approved: set[tuple[str, str]] = set()

    @property
    def note(self) -> str | None:
        """The approver's note, if the answer was a rejection."""
        return None if self._answer.approved else self._answer.note

    async def resume(self, request_id: str | None, answer: Approval) -> None:
        """Use up the grant of a paused call, and raise `Denied` unless the call is approved.

        If the framework asked for the approval, there is no request id and no grant. Such an
        approval does not satisfy any guard's ask.
        """
        self._require_fit(answer)  # before the grant is used up, so that the approver can retry
        if request_id is None:
            self._answer = answer
            if answer.approved is not True:
                raise self._refuse(self.start, REJECTED)
            self._accept(self.start)
            return
        grants = Grants(self._context)
        grant = await grants.spend(request_id, answer)
        self._answer = grant.answer if grant else answer
        queued = None if grant else await grants.look_up(request_id)
        if queued and queued.status in ("withdrawn", "expired"):
            raise self._refuse(self.start, _EXPIRED if queued.status == "expired" else _WITHDRAWN)
        if self._answer.approved is not True:
            raise self._refuse(self.start, REJECTED)
        if grant is None:
            raise self._refuse(self.start, _EXPIRED)
        self._grant, self.approved = grant, set(grant.asks)
        if grant.answer.args is not None and grant.subject is not None:
            if grant.subject != grants.digest_of(ToolCall(self.start.name)):
                raise self._refuse(self.start, _MISMATCHED)
            self._accept(self.start)

    def confirm(self, call: ToolCall) -> None:
        """Raise if the grant was issued for a different call than the checked `call`."""
        if self._grant is None:
            return
        if self._grant.digest != Grants(self._context).digest_of(call):
            raise self._refuse(call, _MISMATCHED)
        if self._accept(call):
            raise Edited

    async def seek(self, call: ToolCall, asks: Sequence[tuple[Link, Ask]]) -> None:
        """Return once all of `asks` are approved. Raises `Denied`, `Paused` or `Edited`."""
        context, approver = self._context, self._context.config.approver
        changed, self.edited = self.edited and not identical(call, self.start), False
        self._reasons.update(((link.key, ask.code), ask) for link, ask in asks)
        if not changed and self._reasons.keys() <= self.approved:
            return
        reasons = (*self._reasons.values(), *[_CHANGED] * changed)
        if approver is None:
            first = asks[0][1] if asks else reasons[0]
            raise self._refuse(call, Deny(first.code, first.message, details=first.details))
        context.require_running()
        now, self._answer = context.config.clock(), Approval(False)
        request = ApprovalRequest(
            sortable_id(now) if isinstance(approver, ApprovalQueue) else new_id(),
            call,
            reasons,
            context.session_id,
            context.tags,
            created_at=now,
            expires_at=now + context.config.approval_ttl,
            parameters=context.parameters_of(call.name),
        )
        started = perf_counter_ns()
        if isinstance(approver, str):
            self._require_pause(call)
            raise self._pause(await self._issue(request, queued=False))
        if isinstance(approver, ApprovalQueue):
            outcome = await self._from_queue(await self._issue(request, queued=True), approver.wait)
        else:
            outcome = await self._from_function(approver, request)
        elapsed = perf_counter_ns() - started
        if isinstance(outcome, Deny):
            raise self._refuse(call, outcome, elapsed)
        self._answer = outcome
        if not outcome.approved:
            raise self._refuse(call, REJECTED, elapsed)
        self._require_fit(outcome)
        self.approved.update(self._reasons)
        if self._accept(call, elapsed):
            raise Edited

    async def _from_function(self, approver: Approver, request: ApprovalRequest) -> Approval | Deny:
        started = perf_counter_ns()
        try:
            with anyio.move_on_after(self._context.config.approval_ttl) as waiting:
                answer: Any = approver(request)
                answer = await answer if isawaitable(answer) else answer
            if waiting.cancel_called:
                return _EXPIRED
            given = answer if isinstance(answer, Approval) else Approval(answer)
            if not isinstance(given.approved, bool):
                raise GuardFailed(f"it returned {describe(given.approved)}. Return True or False.")
            checked = approval_from(given.approved, args=given.args, note=given.note)
            return replace(checked, by=given.by)
        except ConfigError as error:
            failure: GuardFailed = GuardFailed(str(error), guard="approver", hook="approval")
        except Exception as error:
            failure = failure_of(error, "approver", "approval")
        self._record(request.call, "failed", elapsed=perf_counter_ns() - started)
        raise self._context.failed(failure)

    async def _from_queue(self, request: ApprovalRequest, wait: float) -> Approval | Deny:
        grants = Grants(self._context)
        current: ApprovalRequest | None = request
        deadline, pause = anyio.current_time() + wait, _POLL_SECONDS[0]
        try:
            while current and current.status == "pending" and anyio.current_time() < deadline:
                await anyio.sleep(min(pause, max(0, deadline - anyio.current_time())))
                current, pause = (
                    await grants.look_up(request.id),
                    min(pause * 1.5, _POLL_SECONDS[1]),
                )
        except anyio.get_cancelled_exc_class():
            await grants.void(request.id)
            raise
        if current and current.status == "pending":
            if self._context.can_pause:
                raise self._pause(request)
            current = await grants.void(request.id, unless_decided=True)
            if current is None or current.decision is None:
                return _PENDING
        if current is None or current.decision is None:
            return _EXPIRED if current and current.status == "expired" else _WITHDRAWN
        grant = await grants.spend(request.id, current.decision)
        return grant.answer if grant else _EXPIRED

    async def _issue(self, request: ApprovalRequest, *, queued: bool) -> ApprovalRequest:
        asks = self.approved | self._reasons.keys()
        return await Grants(self._context).issue(request, asks, queued=queued)

    def _require_pause(self, call: ToolCall) -> None:
        context = self._context
        if context.can_pause:
            return
        if context.parent is not None:
            where, fix = "in a sub-agent", "Give the sub-agent a bus with"
        elif context.no_pause:
            where, fix = context.no_pause
        else:
            where = "outside a framework's top-level run that has a session"
            fix = "Pass a session if the framework can pause, or else use"
        self._record(call, "failed", "ConfigError")
        raise context.failed(
            ConfigError(
                f'{call.name} needs approval, but approver="pause" does not work {where}. {fix} '
                "an inline approver or ApprovalQueue(wait=...)."
            )
        )

    def _pause(self, request: ApprovalRequest) -> Paused:
        self._record(request.call, "ask", request.reasons[0].code)
        self._context.grants.append(request.id)
        return Paused(request, self.start)

    def _require_fit(self, answer: Approval) -> None:
        if answer.args is None or answer.approved is not True:
            return
        context, name = self._context, self.start.name
        try:
            require_fit(name, answer.args, context.parameters_of(name))
            if self._accepts and not self._accepts(replace(self.start, args=answer.args)):
                raise ConfigError(f"These args do not fit {name}. Pass all of its arguments.")
        except ConfigError as error:
            context.failed(error)
            raise

    def _accept(self, call: ToolCall, elapsed: int = 0) -> bool:
        """Record the approval. If the approver edited the arguments, adopt them and return True."""
        self._grant = None
        self._record(call, "allow", elapsed=elapsed)
        if (args := self._answer.args) is not None:
            self.start, self.edited = replace(self.start, args=args), True
        self._answer = Approval(True)
        return args is not None

    def _refuse(self, call: ToolCall, verdict: Deny, elapsed: int = 0) -> Denied:
        self._record(call, "deny", verdict.code, elapsed)
        return self._context.denied(verdict, "approver", "approval")

    def _record(
        self, call: ToolCall, verdict: Any, code: str | None = None, elapsed: int = 0
    ) -> None:
        details: dict[str, object] = {"by": self._answer.by} if self._answer.by else {}
        if self._answer.args is not None:
            details["edited"] = True
        hop = Hop("approver", verdict, elapsed, code, details or None)
        self._context.record("approval", call, [hop])
