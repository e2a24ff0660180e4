"""Results and prompts that enter a run past its hooks.

The application supplies results for deferred calls, another capability may answer for a tool, and
`enqueue` adds prompts.
"""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from typing import Any

import pydantic_ai as ai

from guardbus import Approval, Denied, GuardFailed

from ._answers import note_of
from ._codec import MESSAGES, read_call
from ._context import RunContext
from ._history import History, edit, last_reply, open_calls
from ._pause import reject
from ._results import read_result, write_result


async def checked_results(run: RunContext, given: ai.DeferredToolResults) -> ai.DeferredToolResults:
    """`given`, with the results that came from outside the run as `after_tool` leaves them."""
    calls, results = open_calls(run.graph.state.message_history), dict(given.calls)
    for id in results.keys() & calls.keys():
        value = results[id]
        if isinstance(value, ai.ModelRetry | ai.ToolFailed):
            if (text := await _checked(run, calls[id], value.message)) is not value.message:
                results[id] = type(value)(str(text))
        elif not isinstance(value, ai.RetryPromptPart):  # `check_arrivals` checks that kind
            results[id] = await _checked(run, calls[id], value)
    approvals = dict(given.approvals)
    for id in approvals.keys() & calls.keys() - run.seen_results:
        if note := note_of(getattr(approvals[id], "message", None)):
            approvals[id] = ai.ToolDenied(str(await _checked(run, calls[id], note)))
    return replace(given, calls=results, approvals=approvals)


def note_prompts(run: RunContext, request: ai.ModelMessage, *, first: bool = False) -> None:
    """Mark prompts as checked: those of the `first` request, and those beside checked results."""
    ids = [part.tool_call_id for part in request.parts if isinstance(part, ai.ToolReturnPart)]
    if first or (ids and run.seen_results.issuperset(ids)):
        run.seen_prompts += request.parts


async def check_arrivals(run: RunContext, sent: History) -> History:
    """Check what is new since the last reply. The history and `sent` get what the guards leave."""
    history = run.graph.state.message_history
    at = last_reply(history)
    calls, changed = open_calls(history[: at + 1]), dict[int, list[Any]]()
    own = [each for each in history[at + 1 :] if each.run_id == run.graph.state.run_id]
    for part in [part for request in own for part in request.parts]:
        new: list[Any] = []  # what is denied, or left unchecked by a stop, is not stored
        if isinstance(part, ai.UserPromptPart) and not any(part is p for p in run.seen_prompts):
            with suppress(Denied, GuardFailed):
                checked = await run.turn.check_input([ai.ModelRequest([part])], MESSAGES)
                new = [part for request in checked for part in request.parts]
            run.seen_prompts += new
        elif isinstance(part, ai.ToolReturnPart) and _is_foreign(run, part, calls):
            new = [await _checked_part(run, calls[part.tool_call_id], part)]
        else:
            continue
        if len(new) != 1 or new[0] is not part:
            changed[id(part)] = new

    def rewritten(messages: History) -> History:
        return [
            replace(each, parts=[new for old in each.parts for new in changed.get(id(old), [old])])
            if isinstance(each, ai.ModelRequest) and changed.keys() & map(id, each.parts)
            else each
            for each in messages
        ]

    if not changed:
        return sent
    sent = rewritten(sent)
    edit(run, rewritten)
    return sent


def _is_foreign(run: RunContext, part: ai.ToolReturnPart, calls: dict[str, Any]) -> bool:
    is_new = part.tool_call_id in calls and part.tool_call_id not in run.seen_results
    # The framework writes any other retry itself, about the model's own call.
    is_told = part.retry is None or part.retry.cause == "model_retry"
    return is_new and is_told and part.tool_name not in run.output_tools


async def _checked_part(run: RunContext, call: ai.ToolCallPart, part: Any) -> Any:
    if part.outcome == "denied" and call.tool_call_id in run.requests:
        answer = Approval(False, by=part.answered_by, note=note_of(part.content))
        return replace(part, content=await reject(run, call, answer))
    if part.outcome == "denied" and note_of(part.content) is None:
        return part
    whole = ai.ToolReturn(part.content, metadata=part.metadata)
    if (checked := await _checked(run, call, whole)) is whole:
        return part
    if not isinstance(checked, ai.ToolReturn):
        return replace(part, content=checked, metadata=None)
    return replace(part, content=checked.return_value, metadata=checked.metadata)


async def _checked(run: RunContext, part: ai.ToolCallPart, value: Any) -> Any:
    run.seen_results.add(part.tool_call_id)
    result = await run.turn.check_result(
        read_call(part), lambda call: read_result(run, call, value)
    )
    written = write_result(run, value, result)
    return written.message if isinstance(written, ai.ToolDenied) else written
