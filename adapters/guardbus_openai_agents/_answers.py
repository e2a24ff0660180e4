"""The requests for approval of a paused run, and the answers to them."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agents import RunState, ToolApprovalItem

from guardbus import ApprovalRequest, Ask, ConfigError, ToolCall
from guardbus.adapter import checked_answer, request_fields

from ._agent_copies import original_of
from ._arguments import decode
from ._codec import plain
from ._ending import Outcome
from ._function_tool import real_tool
from ._pause import GuardedState, require_guarded


def approvals(result: Any) -> list[dict[str, Any]]:
    """List the guards' requests for approval that a paused run is waiting for.

    Each request is JSON data, which you can store or send to a browser and then pass to `answer`.
    Its keys include `id`, `tool`, `call_id`, `args`, `reasons` and `parameters`. An interruption
    that comes only from a tool's own `needs_approval` is left out.

    :param result: What a `GuardedRunner` returned, or its state. Read a stream to its end first.
    :return: The requests. The list is empty if no guard has paused the run.
    :raises ConfigError: If `result` does not come from a guarded run.
    """
    if not isinstance(result, Outcome | RunState):
        raise ConfigError("approvals() takes what a GuardedRunner returned, or its to_state().")
    if not isinstance(result, RunState):
        paused: Any = result
        return approvals(paused.to_state()) if paused.interruptions else []
    requests = (approval_request(result, item) for item in result.get_interruptions())
    return [request_fields(request) for request in requests if request]


def answer(
    state: RunState[Any],
    interruption: ToolApprovalItem | Mapping[str, Any] | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> None:
    """Answer a request for approval.

    The answer is written into `state`. Resume the run by passing `state` to the runner.

    :param state: The state of the paused run, from `to_state()` or `GuardedRunner.load_state`.
    :param interruption: One of `approvals(result)`, one of `state.get_interruptions()`, or a
        request from `bus.approvals`.
    :param approved: True to approve the call, or False to reject it. Leave it out for a request
        that was already decided in `bus.approvals`.
    :param by: Who answered. The name goes into the record.
    :param args: Arguments that replace all of those of an approved call. The guards check them.
    :param note: The reason for a rejection. The guards check it, and the model then reads it.
    :raises ConfigError: If the request is not pending in `state`, if its arguments were edited in
        place, or if `args` do not fit the tool.
    """
    guarded = require_guarded(state)
    request: ApprovalRequest | Mapping[str, Any]
    if isinstance(interruption, ApprovalRequest):
        request, item = interruption, _interruption_for(guarded, interruption.id)
    elif isinstance(interruption, Mapping) and {"id", "digest"} <= interruption.keys():
        request, item = interruption, _interruption_for(guarded, interruption["id"])
    elif isinstance(interruption, ToolApprovalItem):
        item = interruption
        parameters = {} if args is None else _parameters(guarded, item)
        request = {"tool": item.name, "parameters": parameters}
    else:
        raise ConfigError(
            "The second argument of answer() must be one of approvals(result), one of "
            "state.get_interruptions(), or a request from bus.approvals."
        )
    approval = checked_answer(request, approved, by=by, args=args, note=note)
    if approval.args is not None:  # they replace the item's, so an edit in place does no harm
        item = guarded.interruption(item.call_id, item.name) or item
    (guarded.approve if approval.approved else guarded.reject)(item)
    guarded.note(item, approval)


def approval_request(
    state: RunState[Any], interruption: ToolApprovalItem
) -> ApprovalRequest | None:
    """Find the guards' request behind one of the SDK's interruptions.

    Show the approver this request. It has the arguments that the tool will get, whereas the
    interruption has those that the model sent.

    :param state: The state of the paused run.
    :param interruption: One of `state.get_interruptions()`.
    :return: The request, or None if only the tool's own `needs_approval` asks.
    :raises ConfigError: If `state` does not come from a guarded run.
    """
    guarded = require_guarded(state)
    if (pause := guarded.pause_of(interruption)) is None or pause.request is None:
        return None
    return ApprovalRequest(
        pause.request,
        ToolCall(pause.tool, decode(pause.arguments), interruption.call_id or ""),
        tuple(Ask(*reason) for reason in pause.reasons),
        guarded.notes.session,
        dict(guarded.notes.tags),
        created_at=pause.created_at,
        expires_at=pause.expires_at,
        parameters=pause.model_dump()["parameters"],
    )


def _interruption_for(state: GuardedState, request_id: str) -> ToolApprovalItem:
    for item in state.get_interruptions():
        if (pause := state.pause_of(item)) and pause.request == request_id:
            return item
    raise ConfigError(
        "This request is not pending in this state. Its run has already resumed, or the request "
        "belongs to another run. Pass the state of the run that paused."
    )


def _parameters(state: GuardedState, item: ToolApprovalItem) -> Mapping[str, Any]:
    """The schema of the item's tool. An MCP tool's may not be known until the run resumes."""
    pause, agent = state.pause_of(item), item.agent
    if pause and pause.parameters:
        return pause.parameters
    for tool in agent.tools:
        if tool.name == item.name and (real := real_tool(tool)):
            return real.original.params_json_schema
    is_call = plain(item.raw_item).get("type") == "function_call"
    if pause or (is_call and agent.mcp_servers and agent is not original_of(agent)):
        return {}
    raise ConfigError(
        f"The adapter does not run {item.name}, so args= cannot change its call. Approve the call "
        "as it is, or reject it."
    )
