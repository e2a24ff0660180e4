"""The run's history: what `on_memory` makes of it, and how a stopped run leaves it."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from pydantic_ai import AgentRunResult
from pydantic_ai import messages as ai
from pydantic_ai.result import StreamedRunResult, StreamedRunResultSync

from guardbus import ConfigError, Denied, Deny
from guardbus.adapter import deny_fields, same_or

from ._codec import MESSAGES, joined, split
from ._context import KEY, RunContext

History = list[ai.ModelMessage]


class _Unchanged(History):
    """The history of a run that was denied before it stored a message to carry the denial."""

    denial: Deny


def denial(
    result: AgentRunResult[Any] | StreamedRunResult[Any, Any] | StreamedRunResultSync[Any, Any],
) -> Deny | None:
    """Tell whether a guard's denial ended a run.

    A denied tool call does not end the run, unless the guard also halts it.

    :param result: The result of a run. Read a streamed result to its end first.
    :return: The `Deny` that ended the run, or None.
    :raises ConfigError: If `result` is not the result of a run.
    """
    if not isinstance(result, AgentRunResult | StreamedRunResult | StreamedRunResultSync):
        raise ConfigError("denial() takes the result of a run, not its output.")
    messages, new = result.all_messages(), result.new_messages()
    if isinstance(messages, _Unchanged):
        return messages.denial
    notes = [(message.metadata or {}).get(KEY, {}) for message in new]
    fields = next(filter(None, (note.get("denial") for note in notes)), None)
    return Deny(**fields) if fields else None


def last_words(run: RunContext) -> ai.ModelResponse:
    """The reply of a stopped run."""
    fields = deny_fields(deny) if (deny := run.turn.run.denial) else None
    return ai.ModelResponse(
        [ai.TextPart(run.turn.last_words)],
        finish_reason="stop",
        run_id=run.graph.state.run_id,
        conversation_id=run.graph.state.conversation_id,
        metadata={KEY: {"version": 1, "denial": fields}},
    )


def note_denial(run: RunContext) -> None:
    """Mark a denied final output on the last request, which `run_stream`'s result still shares."""
    for message in reversed(run.graph.state.message_history):
        if isinstance(message, ai.ModelRequest) and message.run_id == run.graph.state.run_id:
            message.metadata = {**(message.metadata or {}), **(last_words(run).metadata or {})}
            return


async def with_checked_memory(run: RunContext, messages: History) -> History:
    """`messages` for one request. `on_memory` runs again only if the loaded part has changed."""
    own = (at for at, message in enumerate(messages) if message.run_id == run.graph.state.run_id)
    cut = next(own, len(messages) - 1)
    if open_calls(messages[:cut]):  # nothing may come between them and their results
        cut = last_reply(messages[:cut])
    loaded = messages[:cut]
    if run.memory is None or run.memory[0] != loaded:
        pieces = split(loaded)
        checked = await run.turn.check_memory(pieces, MESSAGES)
        run.memory = loaded, loaded if same_or(pieces, checked) is pieces else joined(checked)
    return [*run.memory[1], *messages[cut:]]


def last_reply(messages: Sequence[ai.ModelMessage]) -> int:
    """The index of the last reply, or -1."""
    places = reversed(range(len(messages)))
    return next((at for at in places if isinstance(messages[at], ai.ModelResponse)), -1)


def open_calls(messages: Sequence[ai.ModelMessage]) -> dict[str, ai.ToolCallPart]:
    """The calls of the last reply that have no result, by id."""
    if (at := last_reply(messages)) < 0:
        return {}
    answered = _answered(messages)
    calls = [part for part in messages[at].parts if isinstance(part, ai.ToolCallPart)]
    return {call.tool_call_id: call for call in calls if call.tool_call_id not in answered}


def edit(run: RunContext, change: Callable[[History], History]) -> None:
    """Change both the history and the unprocessed copy of it that a conversation store saves."""
    state = run.graph.state
    for messages in (state.message_history, state.appended_messages.messages):
        if messages is not None:
            messages[:] = change(messages)


def close(run: RunContext) -> None:
    """Leave the history of a stopped run so that the next run can use it."""
    if run.closed:
        return
    run.closed = True
    run_id, reply = run.graph.state.run_id, last_words(run)

    def closed(messages: History) -> History:
        last = messages[-1] if messages else None
        ending = reply
        if isinstance(last, ai.ModelResponse) and last.run_id == run_id:
            if "denial" in (last.metadata or {}).get(KEY, {}):
                messages, ending = messages[:-1], last  # which has the usage
            elif last.state in ("incomplete", "interrupted"):
                messages = messages[:-1]
        closing = run.turn.closing(open_calls(messages), _answered(messages))
        if not closing.stored:
            return [message for message in messages if message.run_id != run_id]
        return [*with_results(messages, closing.results), ending]

    edit(run, closed)
    if isinstance(run.turn.stop, Denied) and not run.turn.closing().stored:
        history = run.graph.state.message_history = _Unchanged(run.graph.state.message_history)
        history.denial = run.turn.stop.verdict


def with_results(messages: History, results: Mapping[str, str]) -> History:
    """`messages` with `results`, by call id, added to or replacing those of the last reply."""
    at = last_reply(messages)
    if not results or at < 0:
        return messages

    def returned(part: Any) -> ai.ToolReturnPart:
        return ai.ToolReturnPart(part.tool_name, results[part.tool_call_id], part.tool_call_id)

    tail = []
    for request in (each for each in messages[at + 1 :] if isinstance(each, ai.ModelRequest)):
        parts: list[Any] = list(request.parts)
        if any(getattr(part, "tool_call_id", None) in results for part in parts):
            # A tool's further content stands beside its result as a prompt.
            parts = [part for part in parts if isinstance(part, ai.ToolReturnPart)]
            parts = [returned(part) if part.tool_call_id in results else part for part in parts]
        tail += [replace(request, parts=parts, state="complete")] if parts else []
    if missing := [returned(call) for call in open_calls(messages).values()]:
        last = messages[-1]
        tail += [ai.ModelRequest(missing, run_id=last.run_id, conversation_id=last.conversation_id)]
    return [*messages[: at + 1], *tail]


def _answered(messages: Sequence[ai.ModelMessage]) -> list[str]:
    parts = [part for message in messages[last_reply(messages) + 1 :] for part in message.parts]
    return [p.tool_call_id for p in parts if isinstance(p, ai.ToolReturnPart | ai.RetryPromptPart)]
