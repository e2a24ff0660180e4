"""A person's answer to a request for approval, on its way back into the run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any

from agent_framework import Content, Message

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import checked_answer, require_unedited

from ._contents import edited
from ._context import RunContext
from ._history import replace_result
from ._pause import BATCH, BY, REQUEST, bare_call
from ._session import kept, put, take

_ANSWER = "guardbus_answer"
_QUEUED = "guardbus_queued"
_RESPONSE = "function_approval_response"


def answer(
    request: Content | Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> Content:
    """The input that resumes a paused run or workflow.

    `request` is one of the response's `user_input_requests`, or its `to_dict()`. It can also be a
    request from `bus.approvals`, and a decided one needs nothing more. `by` puts who answered on
    the record. `args` replace all of an approved call's arguments, and are checked again. The
    model reads the `note` of a rejection.

    Raises `ConfigError` if `args` do not fit the tool, or if `request` was edited in place.
    """
    if isinstance(request, ApprovalRequest):
        approval = checked_answer(request, approved, by=by, args=args, note=note)
        call, id = Content.from_function_call(request.call.id, request.call.name), request.id
        about: dict[str, Any] = {_QUEUED: True}
    else:
        if isinstance(request, Mapping) and "type" in request:
            request = Content.from_dict(request)
        if not isinstance(request, Content) or request.type != "function_approval_request":
            raise ConfigError("answer() takes one of response.user_input_requests first.")
        assert request.function_call is not None
        call, id = request.function_call, request.id or ""
        about = dict(request.additional_properties)
        fields = {**about.pop(REQUEST, {}), "args": call.parse_arguments()}
        approval = checked_answer(fields, approved, by=by, args=args, note=note)
    return Content.from_function_approval_response(
        approval.approved, id, call, additional_properties={**about, _ANSWER: approval.to_dict()}
    )


def has_answers(messages: Sequence[Message]) -> bool:
    for message in messages:
        for content in message.contents:
            if content.type == _RESPONSE:
                return True
    return False


async def take_answers(run: RunContext, messages: list[Message]) -> list[Message]:
    """`messages` with answers that MAF can read and store, once the session has the rest of them.

    MAF settles a rejection without asking any middleware, so its grant is voided here.
    """
    contents = [content for message in messages for content in message.contents]
    # All are read before any takes effect, so that a mistake in one changes nothing.
    answers = {
        id(content): _read(run, content) for content in contents if content.type == _RESPONSE
    }
    for response, approval in answers.values():
        entry = kept(run.session, "paused").get(response.id or "", {})
        batch = entry.get("batch") or response.additional_properties.get(BATCH)
        if batch and len(answers) == len(contents):  # with more to say, the user expects a reply
            run.answered_batches.add(batch)
        if response.function_call is not None:
            await _apply(run, response.id, response.function_call, approval)
    return [
        edited(message, contents=[answers.get(id(c), (c,))[0] for c in message.contents])
        if has_answers([message])
        else message
        for message in messages
    ]


def explain_rejections(run: RunContext, messages: Sequence[Message]) -> None:
    """Put our own words, with the approver's checked note, in place of MAF's for a rejection."""
    if run.session is None or not kept(run.session, "notes"):
        return
    for content in (content for message in messages for content in message.contents):
        if content.type == "function_result" and (note := take(run.session, "notes", content.id)):
            replace_result(content, note["text"])


def _read(run: RunContext, response: Content) -> tuple[Content, Approval]:
    """The answer as MAF wants it, with no unchecked note or edit in it, and as it was given."""
    about = dict(response.additional_properties)
    given = {"by": about.get(BY), **about.pop(_ANSWER, {})}
    approval = checked_answer({}, **{**given, "approved": response.approved is True})
    if about.pop(_QUEUED, False):
        response = _queued(run, response.id).to_function_approval_response(approval.approved)
    elif approval.approved and approval.args is None:
        _require_unedited(run, response)
    lacks_session = BATCH in about and not kept(run.session, "history")  # a pause writes that
    if lacks_session or (run.session is None and (approval.args is not None or approval.note)):
        raise ConfigError("An answer needs the session that paused. Pass session=, with that one.")
    about.pop(REQUEST, None)
    about |= {BY: approval.by} if approval.by else {}
    return edited(response, additional_properties=about), approval


def _queued(run: RunContext, id: str | None) -> Content:
    for entry in kept(run.session, "paused").values():
        if entry["request"] == id:
            return Content.from_dict(entry["shown"])
    raise ConfigError(
        "This request does not wait in this session: its run has resumed already, or it belongs "
        "to another. Pass session=, with the one that paused."
    )


def _require_unedited(run: RunContext, response: Content) -> None:
    """MAF runs its own copy of an approved call, whatever arguments the answer has."""
    given = response.function_call and response.function_call.parse_arguments()
    state = run.session.state.get("tool_approval") if run.session else None
    waiting = state.get("pending_approval_requests", ()) if isinstance(state, dict) else ()
    for request in waiting:
        if given is not None and request.get("id") == response.id:
            shown = Content.from_dict(request["function_call"]).parse_arguments()
            require_unedited(given, shown or {})


async def _apply(run: RunContext, id: str | None, call: Content, approval: Approval) -> None:
    session, key = run.session, call.id or id or ""  # a provider may use a call's id again
    for section in ("edits", "notes"):
        take(session, section, key)
    if approval.approved:
        if session and approval.args is not None:
            put(session, "edits", key, approval.to_dict()["args"])
        return
    for section in ("snapshots", "refused"):
        take(session, section, call.call_id)
    request = (take(session, "paused", id) or {}).get("request")
    if request or approval.note:
        text = await run.turn.reject(bare_call(call), request, by=approval.by, note=approval.note)
        if session:
            put(session, "notes", key, {"text": text})
