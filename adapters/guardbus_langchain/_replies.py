"""A `ModelResponse` as a `ModelResult`, and back.

A structured response is the agent's answer, so guards get it as text, even where the model wrote
it as a tool call. It is parsed again from what they leave.
"""

from __future__ import annotations

import json
from dataclasses import dataclass, replace
from typing import Any

from langchain.agents.middleware import ModelResponse
from langchain.agents.structured_output import (
    MultipleStructuredOutputsError,
    StructuredOutputError,
    StructuredOutputValidationError,
)
from langchain_core.messages import AIMessage, BaseMessage, ToolMessage
from pydantic import TypeAdapter

from guardbus import ConfigError, ModelCall, ModelResult, ToolCall, Usage
from guardbus.adapter import Turn, identical

from ._blocks import texts_of
from ._call_copies import calls_of
from ._codec import REPLY

Unparsed = (StructuredOutputValidationError, MultipleStructuredOutputsError)

_ECHO = "Returning structured response: "
_FINISH_KEYS = ("finish_reason", "stop_reason", "stopReason", "done_reason", "status")
_FINISH_REASONS = {
    "completed": "stop",
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "incomplete": "length",
    "max_tokens": "length",
}
_HOOKS = ("after_model", "on_output", "around_model")


@dataclass(frozen=True, slots=True, repr=False)
class Reply:
    """A model's response. A parsing `error` quotes the reply, so it is raised after the checks."""

    response: ModelResponse[Any]
    error: StructuredOutputError | None = None

    @property
    def message(self) -> AIMessage:
        replies = [each for each in self.response.result if isinstance(each, AIMessage)]
        if len(replies) != 1:
            raise ConfigError(
                "A middleware that is listed after guardbus did not return exactly one reply to "
                "a model call. Put middleware(bus) last in the list."
            )
        return replies[0]

    @property
    def answers(self) -> list[ToolCall]:
        """The calls that are a structured response, and that no tool will run."""
        calls = calls_of(self.message)
        if self.error is not None:
            return calls
        done = {getattr(message, "tool_call_id", None) for message in self.response.result}
        return [call for call in calls if call.id in done]


def read_reply(call: ModelCall, reply: Reply, usage: Usage | None) -> ModelResult:
    message, answers = reply.message, reply.answers
    about = message.response_metadata
    result = REPLY.read_reply(
        call,
        [message],
        usage,
        model=about.get("model_name") or about.get("model"),
        finish_reason=_finish_reason(message),
        source=reply,
    )
    if not answers:
        return result
    text = "\n".join(filter(None, [result.text, *map(_line, answers)]))
    return replace(result, text=text, tool_calls=[c for c in result.tool_calls if c not in answers])


def write_reply(turn: Turn, result: ModelResult) -> Reply:
    """The reply as the guards left it, which may come from an around hook and not the model."""
    reply = result.source
    if not isinstance(reply, Reply):
        reply = Reply(ModelResponse([AIMessage("")]))
    try:
        return _written(reply, result)
    except (ValueError, TypeError):  # their messages quote the reply
        pass
    raise turn.unapplied("the structured response no longer fits its schema", *_HOOKS)


def _written(reply: Reply, result: ModelResult) -> Reply:
    old, answers = reply.message, reply.answers
    if answers:
        text, *lines = f"\n{result.text}".rsplit("\n", len(answers))
        answers = [
            answer if line == _line(answer) else replace(answer, args=json.loads(line))
            for answer, line in zip(answers, lines, strict=True)
        ]
        calls = [*result.tool_calls, *answers]
        if identical(calls, sorted(calls_of(old), key=reply.answers.__contains__)):
            calls = calls_of(old)
        result = replace(result, text=text[1:], tool_calls=calls)
    (new,) = REPLY.write_reply([old], result)
    if result.finish_reason not in (None, _finish_reason(old)):
        metadata = {**new.response_metadata, "finish_reason": result.finish_reason}
        new = new.model_copy(update={"response_metadata": metadata})
    if new is old:
        return reply
    if reply.error is not None:
        withheld = ValueError("the details are withheld, since they may quote guarded content")
        name = getattr(reply.error, "tool_name", "response_format")
        return Reply(ModelResponse([new]), StructuredOutputValidationError(name, withheld, new))
    parsed = reply.response.structured_response
    if parsed is not None:
        source = json.dumps(answers[0].args) if answers else "".join(texts_of(new))
        parsed = TypeAdapter(type(parsed)).validate_json(source)
    messages = [new if each is old else _echo(each, parsed) for each in reply.response.result]
    return Reply(ModelResponse(messages, parsed))


def _line(answer: ToolCall) -> str:
    return json.dumps(answer.args, ensure_ascii=False, default=str)


def _echo(message: BaseMessage, parsed: Any) -> BaseMessage:
    """Update the `ToolMessage` in which LangChain repeats or rejects a structured response."""
    if not isinstance(message, ToolMessage):
        return message
    if parsed is None:
        return message.model_copy(update={"content": "Error: this does not fit the schema."})
    if message.text.startswith(_ECHO):
        return message.model_copy(update={"content": f"{_ECHO}{parsed}"})
    return message


def _finish_reason(message: AIMessage) -> str | None:
    """None if the provider gave none, as when its stream was cut."""
    given = next(filter(None, map(message.response_metadata.get, _FINISH_KEYS)), None)
    if not isinstance(given, str):
        return None
    reason = _FINISH_REASONS.get(given.lower(), given.lower())
    return "tool_calls" if reason == "stop" and message.tool_calls else reason
