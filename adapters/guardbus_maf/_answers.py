"""Builds the answer to a request for approval, and applies that answer when the run resumes."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

from agent_framework import AgentResponse, Content, Message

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


def approvals(result: AgentResponse[Any]) -> list[dict[str, Any]]:
    """List the guards' requests for approval that a paused run is waiting for.

    Each request is JSON data, which you can store or send to a browser and then pass to `answer`.
    Its keys include `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`. A request that
    comes only from a tool's own `approval_mode` is left out.

    :param result: The response of a run.
    :return: The requests. The list is empty if no guard has paused the run.
    :raises ConfigError: If `result` is not a response.
    """
    if not isinstance(result, AgentResponse):
        raise ConfigError(
            "approvals() takes the response of a run. For a stream, pass "
            "`await stream.get_final_response()`."
        )
    requests = []
    for request in result.user_input_requests:
        about, call = request.additional_properties, request.function_call
        if call is not None and about.get(REQUEST):
            shown = {"args": call.parse_arguments(), "reasons": about["reasons"]}
            requests.append(deepcopy({**about[REQUEST], **shown, "content": request.to_dict()}))
    return requests


def answer(
    request: Content | Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> Content:
    """Build the input that resumes a paused run or workflow.

    Send the result to the agent with the same session that paused.

    :param request: A request from `approvals(response)` or from `bus.approvals`. It can also be
        one of the response's `user_input_requests`, or the result of that one's `to_dict()`.
    :param approved: Whether the tool call may run. Leave this out for a request from
        `bus.approvals` that has been decided.
    :param by: Who decided. The name is put in the record.
    :param args: Arguments that replace all the arguments of an approved call. The guards check the
        new arguments.
    :param note: An explanation that the model reads with a rejection.
    :return: The approval response, as MAF content.
    :raises ConfigError: If `request` is not a request for approval, if there is no decision, if
        `args` do not fit the tool, or if the arguments in `request` were edited in place.
    """
    if isinstance(request, ApprovalRequest):
        approval = checked_answer(request, approved, by=by, args=args, note=note)
        call, id = Content.from_function_call(request.call.id, request.call.name), request.id
        about: dict[str, Any] = {_QUEUED: True}
    else:
        listed: Mapping[str, Any] = {}
        if isinstance(request, Mapping) and "content" in request:
            listed, request = request, request["content"]
        if isinstance(request, Mapping) and "type" in request:
            request = Content.from_dict(request)
        if not isinstance(request, Content) or request.type != "function_approval_request":
            raise ConfigError(
                "The first argument of answer() must be a request from approvals(response), "
                "response.user_input_requests or bus.approvals."
            )
        assert request.function_call is not None
        call, id = request.function_call, request.id or ""
        about = dict(request.additional_properties)
        fields = {**about.pop(REQUEST, {}), "args": call.parse_arguments(), **listed}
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
    """Move our part of each answer to the session, and return messages that MAF can store.

    MAF handles a rejection without calling any middleware, so its grant is used up here.
    """
    contents = [content for message in messages for content in message.contents]
    # Validate every answer before applying any, so that an invalid answer changes nothing.
    answers = {
        id(content): _read(run, content) for content in contents if content.type == _RESPONSE
    }
    for response, approval in answers.values():
        entry = kept(run.session, "paused").get(response.id or "", {})
        batch = entry.get("batch") or response.additional_properties.get(BATCH)
        if batch and len(answers) == len(contents):  # input besides answers needs a reply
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
    """Replace MAF's text for a rejection with ours, which has the approver's checked note."""
    if run.session is None or not kept(run.session, "notes"):
        return
    for content in (content for message in messages for content in message.contents):
        if content.type == "function_result" and (note := take(run.session, "notes", content.id)):
            replace_result(content, note["text"])


def _read(run: RunContext, response: Content) -> tuple[Content, Approval]:
    """Return the response without its unchecked note or edit, and the full answer."""
    about = dict(response.additional_properties)
    given = {"by": about.get(BY), **about.pop(_ANSWER, {})}
    approval = checked_answer({}, **{**given, "approved": response.approved is True})
    if about.pop(_QUEUED, False):
        response = _queued(run, response.id).to_function_approval_response(approval.approved)
    elif approval.approved and approval.args is None:
        _require_unedited(run, response)
    # Every pause writes this section.
    lacks_session = BATCH in about and not kept(run.session, "history")
    if lacks_session or (run.session is None and (approval.args is not None or approval.note)):
        raise ConfigError("An answer needs the session that paused. Pass that session as session=.")
    about.pop(REQUEST, None)
    about |= {BY: approval.by} if approval.by else {}
    return edited(response, additional_properties=about), approval


def _queued(run: RunContext, id: str | None) -> Content:
    for entry in kept(run.session, "paused").values():
        if entry["request"] == id:
            return Content.from_dict(entry["shown"])
    raise ConfigError(
        "This session is not waiting for this request. The run has already resumed, or the "
        "request belongs to another session. Pass the session that paused as session=."
    )


def _require_unedited(run: RunContext, response: Content) -> None:
    """Reject an edited answer: MAF would ignore the edit, and run its own copy of the call."""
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
