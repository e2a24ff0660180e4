"""Pauses a call for approval, as one of Pydantic AI's deferred calls.

While a reply's calls wait, the reply's metadata holds `{"version": 1, "snapshot": ..., "requests":
...}`. The requests are `request_fields` by call id. The request for an edited call also has
`start`, the arguments from which the checks begin.
"""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from dataclasses import replace
from typing import Any

import pydantic_ai as ai

from guardbus import Approval, ConfigError, ToolCall
from guardbus.adapter import Paused, identical, request_fields, thaw

from ._answers import read_answer
from ._codec import read_call
from ._context import KEY, RunContext
from ._history import History, edit, last_reply, open_calls, with_results

_VERSION = 1


def pause(run: RunContext, call: ToolCall, paused: Paused | None = None) -> Exception:
    """What to raise for a new request, or for the one that `call` still waits on."""
    if paused is not None:
        run.requests[call.id] = request_fields(paused.request)
        if not identical(paused.call.args, call.args):
            run.requests[call.id]["start"] = thaw(paused.call.args)
    return ai.ApprovalRequired(metadata={KEY: deepcopy(run.requests[call.id])})


def noted(run: RunContext, reply: ai.ModelResponse) -> ai.ModelResponse:
    """`reply` with its metadata updated to what a resumed run needs."""
    kept = {"snapshot": run.turn.snapshot(), "requests": dict(run.requests)}
    metadata = {key: value for key, value in (reply.metadata or {}).items() if key != KEY}
    if any(kept.values()):
        metadata[KEY] = {"version": _VERSION, **kept}
    return (
        reply if metadata == (reply.metadata or {}) else replace(reply, metadata=metadata or None)
    )


def publish(run: RunContext, deferred: ai.DeferredToolRequests) -> None:
    """The run has paused. Store that, and show the approver each call as it would run."""
    _note_last_reply(run)
    for at, call in enumerate(deferred.approvals):
        if request := deferred.metadata.get(call.tool_call_id, {}).get(KEY):
            args = deferred.validated_args[call.tool_call_id] = request.pop("args")
            deferred.approvals[at] = replace(call, args=args)


async def resume(
    run: RunContext, given: ai.DeferredToolResults | None
) -> ai.DeferredToolResults | None:
    """Restore the pause from the history, and return the deferred results for the framework."""
    calls, kept = open_calls(run.graph.state.message_history), _kept(run)
    requests, answers = dict(kept.get("requests", {})), {}
    if given is not None:
        given.to_tool_call_results()  # raises for an invalid answer
        # All are read before any takes effect, so that a mistake in one changes nothing.
        for id in calls.keys() & given.approvals.keys():
            about = given.metadata.get(id, {}).get(KEY, {})
            if "id" in about:  # a front end may have dropped the history's metadata
                requests.setdefault(id, {"id": about["id"]})
            if about or id in requests:
                answers[id] = read_answer(given, calls[id], requests.get(id, {}))
    run.turn.restore(kept.get("snapshot"))
    if kept:
        _note_last_reply(run)  # the requests hold arguments that are not for the model
    run.requests = {id: requests[id] for id in calls if id in requests}
    # The framework wants every answer, so a request that has none is approved, and pauses again.
    run.answers = dict.fromkeys(run.requests) | dict(answers)
    if given is None:
        return None
    approvals = given.approvals | dict.fromkeys(run.answers.keys() - given.calls.keys(), True)
    for id, approval in answers.items():
        if not approval.approved:
            approvals[id] = ai.ToolDenied(await reject(run, calls[id], approval))
    return replace(given, approvals=approvals)


async def reject(run: RunContext, call: ai.ToolCallPart, answer: Approval) -> str:
    """Void the call's request. Gives what the model should read."""
    request = run.requests.pop(call.tool_call_id, {}).get("id")
    run.seen_results.add(call.tool_call_id)
    return await run.turn.reject(read_call(call), request, by=answer.by, note=answer.note)


async def move_on(run: RunContext) -> None:
    """New input withdraws our open requests. The framework would refuse it otherwise."""
    calls = open_calls(run.graph.state.message_history)
    if calls and (requests := _kept(run).get("requests")):
        for id in calls.keys() & requests.keys():
            await run.turn.reject(read_call(calls[id]), requests[id]["id"])
        results = run.turn.closing(calls).results
        _note_last_reply(run)
        edit(run, lambda messages: with_results(messages, results))


def _note_last_reply(run: RunContext) -> None:
    def with_note(messages: History) -> History:
        at = last_reply(messages)
        return [
            noted(run, each) if index == at and isinstance(each, ai.ModelResponse) else each
            for index, each in enumerate(messages)
        ]

    edit(run, with_note)


def _kept(run: RunContext) -> Mapping[str, Any]:
    messages = run.graph.state.message_history
    at = last_reply(messages)
    kept: Mapping[str, Any] = (messages[at].metadata or {}).get(KEY, {}) if at >= 0 else {}
    if kept and kept.get("version") != _VERSION:
        raise ConfigError("This run was paused by a newer guardbus. Upgrade guardbus.")
    return kept
