"""A person's answer to a request for approval, on its way back into the run.

It travels in the metadata of the deferred results, as `{"answer": ..., "id": ..., "args": ...}`:
the `Approval`, and if they are known, the request's id and the arguments that it showed.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import pydantic_ai as ai

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import checked_answer, require_unedited, thaw

from ._context import KEY

Request = ai.DeferredToolRequests | ai.ToolCallPart | ApprovalRequest


def answer(
    request: Request,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> ai.DeferredToolResults:
    """The `deferred_tool_results` that resume a paused run. `update()` merges several.

    `request` is the paused run's output, which answers all of its approvals, or one of them. It
    can also be a request from `bus.approvals`, and a decided one needs nothing more. `by` puts who
    answered on the record. `args` replace all of an approved call's arguments, and are checked
    again. The model reads the `note` of a rejection.

    `ConfigError` is raised, here or by the run before any tool starts, if `args` do not fit the
    tool, or if `request` was edited in place.
    """
    asked: dict[str, Any]
    if isinstance(request, ApprovalRequest):
        asked = {request.call.id: request}
    elif isinstance(request, ai.ToolCallPart):
        asked = {request.tool_call_id: {"args": request.args_as_dict()}}
    elif isinstance(request, ai.DeferredToolRequests):
        asked = {call.tool_call_id: _fields(request, call) for call in request.approvals}
    else:
        raise ConfigError("answer() takes the output of a paused run, or one of its approvals.")
    if args is not None and len(asked) != 1:
        raise ConfigError("args= are for one call. Pass that one of the output's approvals.")
    results = ai.DeferredToolResults()
    for call_id, each in asked.items():
        approval = checked_answer(each, approved, by=by, args=args, note=note)
        known = {"id": each.id} if isinstance(each, ApprovalRequest) else each
        about = {key: thaw(known[key]) for key in ("id", "args") if key in known}
        results.metadata[call_id] = {KEY: {"answer": approval.to_dict(), **about}}
        noted = approval.note and not approval.approved
        results.approvals[call_id] = (
            ai.ToolDenied(approval.note or "") if noted else approval.approved
        )
        if approval.by:
            results.answered_by[call_id] = approval.by
    return results


def read_answer(
    results: ai.DeferredToolResults, call: ai.ToolCallPart, request: Mapping[str, Any]
) -> Approval:
    """What `results` say about `call`, with or without `answer`. `request` is ours, or empty."""
    given, by = results.approvals[call.tool_call_id], results.answered_by.get(call.tool_call_id)
    about = results.metadata.get(call.tool_call_id, {}).get(KEY, {})
    if request and about.get("id", request["id"]) != request["id"]:
        raise ConfigError(
            "This request does not wait in this history: its run has resumed already, or it "
            "belongs to another. Pass the messages of the run that paused."
        )
    if not (given is True or isinstance(given, ai.ToolApproved)):
        return Approval(False, by=by, note=note_of(getattr(given, "message", None)))
    args = getattr(given, "override_args", None)
    args = about.get("answer", {}).get("args") if args is None else args
    if args is None and "args" in about:
        require_unedited(about["args"], request.get("digest") or call.args_as_dict())
    return checked_answer(request, True, by=by, args=args)


def note_of(message: object) -> str | None:
    """The message of a rejection, unless it is the framework's own."""
    return message if isinstance(message, str) and message != ai.ToolDenied().message else None


def _fields(requests: ai.DeferredToolRequests, call: ai.ToolCallPart) -> dict[str, Any]:
    return {
        "args": call.args_as_dict(),
        **requests.metadata.get(call.tool_call_id, {}).get(KEY, {}),
    }
