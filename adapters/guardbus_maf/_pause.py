"""A guard's ask as MAF's own approval request, and the answer on its way back."""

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
    """Show the approver `final`, and keep what the model `asked` for, to check it again."""
    assert run.session is not None
    occurrence = context.metadata.get("function_call_occurrence_id") or asked.id
    call = Content.from_function_call(
        asked.id, asked.name, arguments=_as_json(final.args), id=occurrence
    )
    fields = request_fields(request) if request else {}
    fields.pop("args", None)  # they are in the call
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
    """The model's own arguments if the approver saw others, and the answer that has come back."""
    if not (response := context.metadata.get("approval_response")):
        return None, None
    entry = take(run.session, "paused", response.id) or {}
    args = take(run.session, "edits", response.id)
    approval = Approval(True, by=response.additional_properties.get(BY), args=args)
    ours = entry.get("request") or args is not None
    return entry.get("arguments"), (entry.get("request"), approval) if ours else None


def keep_snapshot(run: RunContext, reply: Sequence[Message]) -> None:
    """MAF may pause on a `reply` before any middleware sees its calls. Their ids find it again."""
    restricted = run.turn.snapshot() is not None
    for message in reply:
        for call in filter(is_local_call, message.contents):
            call.call_id = call.call_id or f"call_{token_hex(12)}"
            if restricted and run.session is not None and run.turn.refuses(bare_call(call)):
                put(run.session, "snapshots", call.call_id, run.turn.snapshot())


def restore_snapshot(run: RunContext, call: ToolCall) -> Deny | None:
    """Apply what `keep_snapshot` kept, and give the refusal that an older session has instead."""
    if run.session is None:
        return None
    snapshot, refusal = (
        take(run.session, "snapshots", call.id),
        take(run.session, "refused", call.id),
    )
    if run.replies:  # MAF did not pause, so the turn still knows
        return None
    run.turn.restore(snapshot)
    return Deny(**refusal) if refusal else None


def still_waiting(run: RunContext) -> list[Content]:
    """The other requests of a batch that was answered in part. The model waits for them all."""
    if run.replies or run.turn.stop:
        return []
    return [Content.from_dict(entry["shown"]) for entry in _unanswered(run)]


async def void_unanswered(run: RunContext) -> None:
    """An answered call has stopped the run, so the rest of its batch can no longer be approved."""
    for entry in _unanswered(run):
        call = Content.from_dict(entry["shown"]).function_call
        if call and entry["request"]:
            await run.turn.reject(bare_call(call), entry["request"])


def _unanswered(run: RunContext) -> list[dict[str, Any]]:
    entries = kept(run.session, "paused").values()
    return [entry for entry in entries if entry["batch"] in run.answered_batches]


def withdraw_requests(run: RunContext, messages: list[Message]) -> None:
    """A sibling has stopped the run, so a call that had paused gets a result instead."""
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
