"""The requests for approval of a paused run, and the answers to them.

An answer travels in the metadata of the deferred results, as `{"answer": ..., "id": ..., "args":
...}`. These are the `Approval` and, if known, the request's id and the arguments that it showed.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any

import pydantic_ai as ai

from guardbus import Approval, ApprovalRequest, ConfigError
from guardbus.adapter import checked_answer, require_unedited, thaw

from ._context import KEY

Request = ai.DeferredToolRequests | ai.ToolCallPart | Mapping[str, Any] | ApprovalRequest


def approvals(result: ai.AgentRunResult[Any] | ai.DeferredToolRequests) -> list[dict[str, Any]]:
    """List the guards' requests for approval that a paused run is waiting for.

    Each request is JSON data, which you can store or send to a browser and then pass to `answer`.
    Its keys include `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`. A request that
    comes only from a tool's own `requires_approval` is left out.

    :param result: The result of a run, or the `DeferredToolRequests` that is its output.
    :return: The requests. The list is empty if no guard has paused the run.
    :raises ConfigError: If `result` is neither of those.
    """
    if not isinstance(result, ai.AgentRunResult | ai.DeferredToolRequests):
        raise ConfigError(
            "approvals() takes the result of a run, or its DeferredToolRequests. After "
            "run_stream, pass the DeferredToolRequests that get_output() returns."
        )
    output = result.output if isinstance(result, ai.AgentRunResult) else result
    calls = output.approvals if isinstance(output, ai.DeferredToolRequests) else ()
    requests = (_fields(output, call) for call in calls)
    return [deepcopy(request) for request in requests if "digest" in request]


def answer(
    request: Request,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> ai.DeferredToolResults:
    """Answer a request for approval.

    Resume the run by passing the result as `deferred_tool_results`, with the messages of the paused
    run. Merge several answers with their `update()` method.

    :param request: One of `approvals(result)`, one of `result.output.approvals`, or a request from
        `bus.approvals`. Pass `result.output` itself to give all its requests the same answer.
    :param approved: True to approve the call, or False to reject it. Leave it out for a request
        that was already decided in `bus.approvals`.
    :param by: Who answered. The name goes into the record.
    :param args: Arguments that replace all of those of an approved call. The guards check them.
    :param note: The reason for a rejection. The guards check it, and the model then reads it.
    :return: The deferred results.
    :raises ConfigError: If the request's arguments were edited in place, or if `args` do not fit
        the tool. For one of `result.output.approvals`, the resumed run raises this before any tool
        starts.
    """
    asked: dict[str, Any]
    if isinstance(request, ApprovalRequest):
        asked = {request.call.id: request}
    elif isinstance(request, ai.ToolCallPart):
        asked = {request.tool_call_id: {"args": request.args_as_dict()}}
    elif isinstance(request, ai.DeferredToolRequests):
        asked = {call.tool_call_id: _fields(request, call) for call in request.approvals}
    elif isinstance(request, Mapping) and {"call_id", "digest"} <= request.keys():
        asked = {request["call_id"]: request}
    else:
        raise ConfigError(
            "answer() takes one of approvals(result), the output of a paused run, one of that "
            "output's approvals, or a request from bus.approvals."
        )
    if args is not None and len(asked) != 1:
        raise ConfigError("args= can change only one call. Pass one request, not the whole output.")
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
    """The answer to `call` in `results`. `request` is the guards' request, or empty if none."""
    given, by = results.approvals[call.tool_call_id], results.answered_by.get(call.tool_call_id)
    about = results.metadata.get(call.tool_call_id, {}).get(KEY, {})
    if request and about.get("id", request["id"]) != request["id"]:
        raise ConfigError(
            "This request is not pending in this history. Its run has already resumed, or the "
            "request belongs to another run. Pass the messages of the run that paused."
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
