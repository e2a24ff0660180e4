"""Pauses a run with MAF's own request for approval when a guard asks, and resumes the call."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any, NoReturn

from agent_framework import Content, FunctionInvocationContext, Message, MiddlewareTermination
from pydantic_core import to_jsonable_python

from guardbus import Approval, ApprovalRequest, Deny, ToolCall
from guardbus.adapter import identical, request_fields

from ._contents import is_local_call
from ._context import RunContext
from ._history import note_incomplete
from ._session import kept, put, take

BY = "guardbus_answered_by"
BATCH = "guardbus_batch"
REQUEST = "guardbus_request"


def pause(
    run: RunContext,
    context: FunctionInvocationContext,
    asked: ToolCall,
    final: ToolCall,
    request: ApprovalRequest | None = None,
) -> NoReturn:
    """Pause the run. The approver sees `final`, and `asked` is saved to be checked on resuming."""
    assert run.session is not None
    occurrence = context.metadata.get("function_call_occurrence_id") or asked.id
    call = Content.from_function_call(
        asked.id, asked.name, arguments=_as_json(final.args), id=occurrence
    )
    fields = request_fields(request) if request else {}
    fields.pop("args", None)  # `call` already holds the arguments
    batch = run.turn.run.id if run.replies else min(run.answered_batches or [occurrence])
    about = {"reasons": fields.pop("reasons", []), BATCH: batch, REQUEST: fields}
    context.result = Content.from_function_approval_request(
        occurrence, call, additional_properties=about
    )
    entry = {
        "request": request and request.id,
        "arguments": None if identical(final.args, asked.args) else _as_json(asked.args),
        "shown": context.result.to_dict(),
        "batch": batch,
    }
    put(run.session, "paused", occurrence, entry)
    note_incomplete(run.session)
    run.paused = True
    raise MiddlewareTermination


def resume(
    run: RunContext, context: FunctionInvocationContext
) -> tuple[dict[str, Any] | None, tuple[str | None, Approval] | None]:
    """Return the model's arguments if the approver saw different ones, and the answer if any."""
    if not (response := context.metadata.get("approval_response")):
        return None, None
    entry = take(run.session, "paused", response.id) or {}
    args = take(run.session, "edits", response.id)
    approval = Approval(True, by=response.additional_properties.get(BY), args=args)
    ours = entry.get("request") or args is not None
    return entry.get("arguments"), (entry.get("request"), approval) if ours else None


def keep_snapshot(run: RunContext, reply: Sequence[Message]) -> None:
    """Save a snapshot under the id of each refused call in `reply`.

    MAF may pause the run before any middleware sees those calls.
    """
    snapshot = run.turn.snapshot()
    for message in reply:
        for call in filter(is_local_call, message.contents):
            call.call_id = call.call_id or f"call_{token_hex(12)}"
            if snapshot and run.session is not None and run.turn.refuses(bare_call(call)):
                put(run.session, "snapshots", call.call_id, snapshot)
                if deny := run.turn.refusal:  # for a process on 0.1, in a rolling deploy
                    fields = {"code": deny.code, "message": deny.message}
                    put(run.session, "refused", call.call_id, fields)


def restore_snapshot(run: RunContext, call: ToolCall) -> Deny | None:
    """Restore the call's snapshot. Return its batch's refusal, which is all that 0.1 saved."""
    if run.session is None:
        return None
    snapshot, refusal = (
        take(run.session, "snapshots", call.id),
        take(run.session, "refused", call.id),
    )
    if run.replies:  # MAF did not pause, so the turn still has this state
        return None
    run.turn.restore(snapshot)
    return Deny(**refusal) if refusal else None


def still_waiting(run: RunContext) -> list[Content]:
    """Return the unanswered requests of a partly answered batch. The model must wait for them."""
    if run.replies or run.turn.stop:
        return []
    return [Content.from_dict(entry["shown"]) for entry in _unanswered(run)]


async def void_unanswered(run: RunContext) -> None:
    """Reject the unanswered requests of a batch, because the resumed run has stopped."""
    for entry in _unanswered(run):
        call = Content.from_dict(entry["shown"]).function_call
        if call and entry["request"]:
            await run.turn.reject(bare_call(call), entry["request"])


def _unanswered(run: RunContext) -> list[dict[str, Any]]:
    entries = kept(run.session, "paused").values()
    return [entry for entry in entries if entry["batch"] in run.answered_batches]


def withdraw_requests(run: RunContext, messages: list[Message]) -> None:
    """Replace each request for approval with a result, because another call stopped the run."""
    results = []
    for message in messages:
        for request in [c for c in message.contents if c.type == "function_approval_request"]:
            message.contents.remove(request)
            call = request.function_call
            assert call is not None
            take(run.session, "paused", request.id)
            call_id = call.call_id or ""
            not_run = run.turn.closing([call_id]).results[call_id]
            results.append(Content.from_function_result(call_id, id=call.id, result=not_run))
    messages[:] = [*(message for message in messages if message.contents), Message("tool", results)]


def bare_call(call: Content) -> ToolCall:
    """`call` without its arguments."""
    return ToolCall(call.name or "", id=call.call_id or "")


def _as_json(arguments: Mapping[str, Any]) -> Any:
    return to_jsonable_python(dict(arguments), fallback=str)
