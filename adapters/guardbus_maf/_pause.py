"""A guard's ask as MAF's own approval request, and the answer on its way back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from secrets import token_hex
from typing import Any, NoReturn

from agent_framework import Content, FunctionInvocationContext, Message, MiddlewareTermination
from pydantic_core import to_jsonable_python

from guardbus import Approval, ApprovalRequest, ConfigError, Deny, ToolCall
from guardbus.adapter import identical

from ._contents import is_local_call
from ._context import RunContext
from ._history import note_incomplete
from ._session import kept, put, take

_BY = "guardbus_answered_by"
_BATCH = "guardbus_batch"


def answer(
    request: Content | Mapping[str, Any], approved: bool, *, by: str | None = None
) -> Content:
    """The input that resumes a paused run or workflow. `by` puts who answered on the record.

    `request` is one of the response's `user_input_requests`, or its `to_dict()`.
    """
    if isinstance(request, Mapping) and "type" in request:
        request = Content.from_dict(request)
    if not isinstance(request, Content) or request.type != "function_approval_request":
        raise ConfigError("answer() takes one of response.user_input_requests first.")
    if not isinstance(approved, bool) or not isinstance(by, str | None):
        raise ConfigError("answer() takes True or False after the request, and by= takes a name.")
    response = request.to_function_approval_response(approved)
    if by is not None:
        response.additional_properties[_BY] = by
    return response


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
    reasons = [{"code": r.code, "message": r.message} for r in request.reasons] if request else []
    batch = run.turn.run.id if run.replies else min(run.answered_batches or [occurrence])
    context.result = Content.from_function_approval_request(
        occurrence, call, additional_properties={"reasons": reasons, _BATCH: batch}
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
) -> tuple[dict[str, Any] | None, tuple[str, Approval] | None]:
    """The model's own arguments if the approver saw others, and the grant that has come back."""
    response = context.metadata.get("approval_response")
    entry = take(run.session, "paused", response.id) if response else None
    if response is None or entry is None:
        return None, None
    approval = Approval(True, by=response.additional_properties.get(_BY))
    return entry["arguments"], (entry["request"], approval) if entry["request"] else None


def keep_snapshot(run: RunContext, reply: Sequence[Message]) -> None:
    """MAF may pause on a `reply` before any middleware sees its calls. Their ids find it again."""
    for call in (c for message in reply for c in message.contents if is_local_call(c)):
        call.call_id = call.call_id or f"call_{token_hex(12)}"
        if run.session is not None and run.turn.refuses(_bare(call)):
            put(run.session, "snapshots", call.call_id, run.turn.snapshot())


def restore_snapshot(run: RunContext, call: ToolCall) -> Deny | None:
    """Apply what `keep_snapshot` kept, and give the refusal that an older session has instead."""
    snapshot, refusal = (
        take(run.session, "snapshots", call.id),
        take(run.session, "refused", call.id),
    )
    if run.replies:  # MAF did not pause, so the turn still knows
        return None
    run.turn.restore(snapshot)
    return Deny(**refusal) if refusal else None


def resumes(messages: Sequence[Message]) -> bool:
    """Whether this input answers the calls of an earlier run."""
    return bool(messages and messages[-1].role == "tool") or any(
        content.type == "function_approval_response" for m in messages for content in m.contents
    )


async def note_answers(run: RunContext, messages: Sequence[Message]) -> None:
    """Void the grants of rejected calls, which MAF settles without asking any middleware."""
    contents = [content for message in messages for content in message.contents]
    answers = [content for content in contents if content.type == "function_approval_response"]
    for response in answers:
        entry = kept(run.session, "paused").get(response.id or "", {})
        if batch := entry.get("batch") or response.additional_properties.get(_BATCH):
            if not kept(run.session, "history"):  # every pause leaves a note there
                raise ConfigError(
                    "An answer needs the session that paused. Pass session=, with that one."
                )
            if len(answers) == len(contents):  # with more to say, the user expects a reply
                run.answered_batches.add(batch)
        if response.approved is not True and response.function_call:
            await _reject(run, response, response.function_call)


def still_waiting(run: RunContext) -> list[Content]:
    """The other requests of a batch that was answered in part. The model waits for them all."""
    if run.replies or run.turn.stop or not run.answered_batches:
        return []
    return [Content.from_dict(entry["shown"]) for entry in _unanswered(run)]


async def void_unanswered(run: RunContext) -> None:
    """An answered call has stopped the run, so the rest of its batch can no longer be approved."""
    for entry in _unanswered(run):
        call = Content.from_dict(entry["shown"]).function_call
        if call and entry["request"]:
            await run.turn.reject(_bare(call), entry["request"])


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


async def _reject(run: RunContext, response: Content, call: Content) -> None:
    for section in ("snapshots", "refused"):
        take(run.session, section, call.call_id)
    entry = take(run.session, "paused", response.id)
    if entry and entry["request"]:
        by = response.additional_properties.get(_BY)
        await run.turn.reject(_bare(call), entry["request"], by=by)


def _bare(call: Content) -> ToolCall:
    return ToolCall(call.name or "", id=call.call_id or "")


def _as_json(arguments: Mapping[str, Any]) -> Any:
    return to_jsonable_python(dict(arguments), fallback=str)
