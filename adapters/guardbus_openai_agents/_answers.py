"""What an approver is shown of a paused run, and their answer."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agents import RunState, ToolApprovalItem

from guardbus import ApprovalRequest, Ask, ConfigError, ToolCall
from guardbus.adapter import checked_answer

from ._agent_copies import original_of
from ._arguments import decode
from ._codec import plain
from ._function_tool import real_tool
from ._pause import GuardedState, require_guarded


def answer(
    state: RunState[Any],
    interruption: ToolApprovalItem | ApprovalRequest,
    approved: bool | None = None,
    *,
    by: str | None = None,
    args: Mapping[str, Any] | None = None,
    note: str | None = None,
) -> None:
    """Approve or reject a paused call. Then pass `state` to the runner to go on.

    `interruption` is one of the state's. It can also be a request from `bus.approvals`, and a
    decided one needs nothing more. `by` puts who answered on the record. `args` replace all of an
    approved call's arguments, and are checked again. The model reads the `note` of a rejection.

    Raises `ConfigError` if the request does not wait in `state`, if `args` do not fit the tool, or
    if `interruption` was edited in place.
    """
    guarded = require_guarded(state)
    request: ApprovalRequest | dict[str, Any]
    if isinstance(interruption, ApprovalRequest):
        request, item = interruption, _interruption_for(guarded, interruption)
    elif isinstance(interruption, ToolApprovalItem):
        item = interruption
        parameters = {} if args is None else _parameters(guarded, item)
        request = {"tool": item.name, "parameters": parameters}
    else:
        raise ConfigError("answer() takes one of state.get_interruptions() after the state.")
    approval = checked_answer(request, approved, by=by, args=args, note=note)
    if approval.args is not None:  # they replace the item's, so an edit in place does no harm
        item = guarded.interruption(item.call_id, item.name) or item
    (guarded.approve if approval.approved else guarded.reject)(item)
    guarded.note(item, approval)


def approval_request(
    state: RunState[Any], interruption: ToolApprovalItem
) -> ApprovalRequest | None:
    """What to show an approver: the call as it will run, and why the guards ask.

    None if only the tool's own `needs_approval` asks. Raises `ConfigError` unless `state` is that
    of a guarded run.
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


def _interruption_for(state: GuardedState, request: ApprovalRequest) -> ToolApprovalItem:
    for item in state.get_interruptions():
        if (pause := state.pause_of(item)) and pause.request == request.id:
            return item
    raise ConfigError(
        "This request does not wait in this state: its run has resumed already, or it belongs to "
        "another. Pass the state that paused with it."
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
        f"{item.name} runs out of the guards' reach, so args= cannot change its call. Approve it "
        "as it is, or reject it."
    )
