"""Turns recorded steps back into events."""

from __future__ import annotations

from dataclasses import replace
from functools import lru_cache

from guardbus._types.errors import Denied
from guardbus._types.events import (
    Attempt,
    ModelCall,
    ModelResult,
    Output,
    Settlement,
    ToolResult,
    Usage,
)
from guardbus._types.messages import Message, ToolCall, ToolReply
from guardbus._types.tool_returns import Fail
from guardbus._types.verdicts import Deny

from . import _format as recorded

_FRAMING = 8  # the overhead that a recorded size includes for the instructions
_LONGEST_FILLER = 64_000_000
_NO_REQUEST = recorded.Request()


class RecordedError(Exception):
    """Stands for a recorded exception. It is not transient, so `Retry` adds no attempt."""

    transient = False


@lru_cache(maxsize=256)
def _error_type(name: str) -> type[RecordedError]:
    return type(name, (RecordedError,), {})


def error_of(error: recorded.Error) -> Exception:
    """An exception with the recorded name, for which `diagnose` gives the recorded facts."""
    if error.type == "Denied":  # an approver's note
        return Denied(Deny("approval_rejected"))
    made: Exception = _error_type(error.type)(error.message)
    if error.code is not None:
        made = Fail(error.message, code=error.code, transient=False)
    if error.status is not None:
        facts = {"status_code": error.status} if error.refused else {"body": {"code": error.status}}
        vars(made).update(facts)
    elif error.refused:
        made.__cause__ = ConnectionRefusedError()
    return made


def call_of(call: recorded.Call) -> ToolCall:
    delegates = isinstance(call, recorded.ToolStep) and call.delegates
    return ToolCall(call.name, call.args or {}, call.id, delegates=delegates)


def message_of(message: recorded.Message) -> Message:
    return Message(
        message.role,
        message.parts,
        tool_calls=tuple(map(call_of, message.calls)),
        tool_replies=tuple(ToolReply(each.id, each.text) for each in message.results),
        reasoning=message.reasoning,
        extras=message.extras,
        references=message.references,
        media=message.media,
        retrieved=message.retrieved,
    )


def outline_of(history: recorded.History) -> list[Message]:
    """For a history from before the recording: an empty result of each tool that it quoted."""
    calls = [ToolCall(name, {}, f"earlier-{at}") for at, name in enumerate(history.results_of)]
    replies = [ToolReply(call.id, "") for call in calls]
    outline = [Message("assistant", tool_calls=calls), Message("tool", tool_replies=replies)]
    return outline if calls else []


def request_of(step: recorded.ModelStep, turn: recorded.Turn, messages: list[Message]) -> ModelCall:
    request = step.request or _NO_REQUEST
    return ModelCall(
        messages,
        instructions=" " * min(request.instructions, _LONGEST_FILLER),
        tools=turn.tools if request.tools is None else request.tools,  # type: ignore[arg-type]
        model=request.model,
        max_tokens=request.max_tokens,
        provider=request.provider,
        base_url=request.base_url,
        service_tier=request.service_tier,
    )


def as_attempted(call: ModelCall, step: recorded.ModelStep, attempt: recorded.Attempt) -> ModelCall:
    """The request for `reserve`, with filler of the recorded size so that caps hold the same."""
    if attempt.model and attempt.model != call.model == (step.request or _NO_REQUEST).model:
        call = replace(call, model=attempt.model)
    if attempt.size is None:
        return call
    filler = "x" * min(attempt.size - _FRAMING, _LONGEST_FILLER)
    return replace(call, instructions=filler.replace("xxxx", " the"), messages=(), tools=())


def reply_of(
    call: ModelCall, step: recorded.ModelStep, attempt: recorded.Attempt | None
) -> ModelResult:
    """The reply that `attempt` got, without the tool calls that were withheld."""
    result = ModelResult(call)
    if step.reply is not None and (attempt is None or attempt.error is None):
        reply = step.reply
        calls = [call_of(each) for each in reply.calls if each.args is not None]
        result = ModelResult(
            call,
            reply.text,
            calls,
            reasoning=reply.reasoning,
            extras=reply.extras,
            media=reply.media,
        )
    if attempt is None:
        return result
    return replace(
        result,
        usage=Usage(**vars(attempt.usage)) if attempt.usage else None,
        error=error_of(attempt.error) if attempt.error else None,
        model=attempt.served_by if call.model == attempt.model else None,
        finish_reason=attempt.finish_reason,
    )


def output_of(step: recorded.OutputStep) -> Output:
    return Output(
        step.text, step.final, reasoning=step.reasoning, extras=step.extras, media=step.media
    )


def result_of(
    call: ToolCall, step: recorded.ToolStep, attempt: recorded.Attempt | None
) -> ToolResult:
    """The result of `attempt`, or the final result of the call if `attempt` is None."""
    if attempt is not None and attempt.error is not None:
        return ToolResult(call, error=error_of(attempt.error))
    if (result := step.result) is None:
        return ToolResult(call)
    return ToolResult(
        call,
        result.value,
        error_of(result.error) if result.error and attempt is None else None,
        extras=result.extras,
        references=result.references,
        media=result.media,
    )


def settlement_of(
    turn: recorded.Turn, step: recorded.ModelStep | recorded.ToolStep, attempt: recorded.Attempt
) -> Settlement:
    """How `attempt` ended when it was recorded."""
    call: ModelCall | ToolCall
    result: ModelResult | ToolResult
    if isinstance(step, recorded.ToolStep):
        edits = [answer.args for answer in step.answers if answer.args is not None]
        call = ToolCall(step.name, edits[-1], step.id) if edits else call_of(step)
        result = result_of(call, step, attempt)
    else:
        call = as_attempted(request_of(step, turn, []), step, attempt)
        result = reply_of(call, step, attempt)
    status = "not_started" if attempt.status == "refused" else attempt.status
    return Settlement(Attempt("", call), status, result if status in ("done", "failed") else None)
