"""A guard's ask as MAF's own approval request, and the answer on its way back."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NoReturn

from agent_framework import Content, FunctionInvocationContext, Message, MiddlewareTermination
from pydantic_core import to_jsonable_python

from guardbus import Approval, ApprovalRequest, ConfigError, Deny, ToolCall

from ._arguments import arguments_of, coerced
from ._gaps import note_gaps
from ._session import kept, put, take
from ._visit import Visit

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
    visit: Visit,
    context: FunctionInvocationContext,
    asked: ToolCall,
    final: ToolCall,
    request: ApprovalRequest | None = None,
) -> NoReturn:
    """Show the approver `final`, and keep what the model `asked` for, to check it again."""
    assert visit.session is not None
    occurrence = context.metadata.get("function_call_occurrence_id") or asked.id
    call = Content.from_function_call(
        asked.id, asked.name, arguments=_as_json(final.args), id=occurrence
    )
    reasons = [{"code": r.code, "message": r.message} for r in request.reasons] if request else []
    batch = visit.turn.run.id if visit.replies else min(visit.answered_batches or [occurrence])
    context.result = Content.from_function_approval_request(
        occurrence, call, additional_properties={"reasons": reasons, _BATCH: batch}
    )
    entry = {
        "request": request and request.id,
        "arguments": _as_json(asked.args) if final.args != asked.args else None,
        "shown": context.result.to_dict(),
        "batch": batch,
    }
    put(visit.session, "paused", occurrence, entry)
    note_gaps(visit.session)
    visit.paused = True
    raise MiddlewareTermination


def resume(
    visit: Visit, context: FunctionInvocationContext
) -> tuple[Mapping[str, Any], tuple[str, Approval] | None]:
    """The model's own arguments for this call, and the grant that it has come back with."""
    response = context.metadata.get("approval_response")
    entry = take(visit.session, "paused", response.id) if response else None
    if response is None or entry is None:
        return arguments_of(context), None
    arguments = entry["arguments"]
    if arguments is None:
        arguments = arguments_of(context)
    else:
        arguments = coerced(context.function, arguments) or arguments
    approval = Approval(True, by=response.additional_properties.get(_BY))
    return arguments, (entry["request"], approval) if entry["request"] else None


async def note_answers(visit: Visit, messages: Sequence[Message]) -> None:
    """Void the grants of rejected calls, which MAF settles without asking any middleware."""
    contents = [content for message in messages for content in message.contents]
    answers = [content for content in contents if content.type == "function_approval_response"]
    visit.resumed |= bool(answers or (messages and messages[-1].role == "tool"))
    for response in answers:
        entry = kept(visit.session, "paused").get(response.id or "", {})
        if batch := entry.get("batch") or response.additional_properties.get(_BATCH):
            if not kept(visit.session, "history"):  # every pause leaves a note there
                raise ConfigError(
                    "An answer needs the session that paused. Pass session=, with that one."
                )
            if len(answers) == len(contents):  # with more to say, the user expects a reply
                visit.answered_batches.add(batch)
        if response.approved is not True and response.function_call:
            await _reject(visit, response, response.function_call)


def still_waiting(visit: Visit) -> list[Content]:
    """The other requests of a batch that was answered in part. The model waits for them all."""
    if visit.replies or visit.turn.stop or not visit.answered_batches:
        return []
    return [Content.from_dict(entry["shown"]) for entry in _unanswered(visit)]


async def void_unanswered(visit: Visit) -> None:
    """An answered call has stopped the run, so the rest of its batch can no longer be approved."""
    for entry in _unanswered(visit):
        call = Content.from_dict(entry["shown"]).function_call
        if call and entry["request"]:
            await visit.turn.reject(_bare(call), entry["request"])


def _unanswered(visit: Visit) -> list[dict[str, Any]]:
    entries = kept(visit.session, "paused").values()
    return [entry for entry in entries if entry["batch"] in visit.answered_batches]


def withdraw_requests(visit: Visit, messages: list[Message]) -> None:
    """A sibling has stopped the run, so a call that had paused gets a result instead."""
    refusal = Deny("run_stopped", visit.turn.last_words).to_dict()
    results = []
    for message in messages:
        for request in [c for c in message.contents if c.type == "function_approval_request"]:
            message.contents.remove(request)
            call = request.function_call
            assert call is not None
            take(visit.session, "paused", request.id)
            results.append(
                Content.from_function_result(call.call_id or "", id=call.id, result=refusal)
            )
    messages[:] = [*(message for message in messages if message.contents), Message("tool", results)]


async def _reject(visit: Visit, response: Content, call: Content) -> None:
    take(visit.session, "refused", call.call_id)
    entry = take(visit.session, "paused", response.id)
    if entry and entry["request"]:
        by = response.additional_properties.get(_BY)
        await visit.turn.reject(_bare(call), entry["request"], by=by)


def _bare(call: Content) -> ToolCall:
    return ToolCall(call.name or "", id=call.call_id or "")


def _as_json(arguments: Mapping[str, Any]) -> Any:
    return to_jsonable_python(dict(arguments), fallback=str)
