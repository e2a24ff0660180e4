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
from guardbus.adapter import TextParts

from ._messages import calls_of, filled_strings_of, rewritten, strings_of
from ._run import GraphRun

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
    """`error` says that it did not parse. That quotes the reply, so it waits for the checks."""

    response: ModelResponse[Any]
    error: StructuredOutputError | None = None

    @property
    def message(self) -> AIMessage:
        replies = [each for each in self.response.result if isinstance(each, AIMessage)]
        if len(replies) != 1:
            raise ConfigError(
                "Middleware after guardbus's gave several replies to one model call, or none. "
                "Put middleware(bus) last in the list."
            )
        return replies[0]

    @property
    def answers(self) -> list[ToolCall]:
        """The calls that are a structured response, and that no tool will run."""
        calls = calls_of(self.message)
        if self.error is not None:
            return list(calls)
        done = {getattr(message, "tool_call_id", None) for message in self.response.result}
        return [call for call in calls if call.id in done]


def read_reply(call: ModelCall, reply: Reply) -> ModelResult:
    message, answers = reply.message, reply.answers
    texts, reasoning, extras = strings_of(message)
    parts = TextParts(texts)
    lines = [json.dumps(answer.args, ensure_ascii=False, default=str) for answer in answers]
    about = message.response_metadata
    return ModelResult(
        call,
        "\n".join(filter(None, [parts.text, *lines])),
        [each for each in calls_of(message) if each not in answers],
        _usage_of(message),
        reasoning=tuple(reasoning),
        extras=(*extras, *parts.extras),
        model=about.get("model_name") or about.get("model"),
        finish_reason=_finish_reason(message),
        source=reply,
    )


def write_reply(run: GraphRun, result: ModelResult) -> Reply:
    """The reply as the guards left it. An around hook may have made it up."""
    reply = result.source
    if not isinstance(reply, Reply):
        reply = Reply(ModelResponse([AIMessage("")]))
    try:
        return _written(reply, result)
    except (ValueError, TypeError):  # their messages quote the reply
        pass
    raise run.unapplied("the structured response no longer fits its schema", *_HOOKS)


def _written(reply: Reply, result: ModelResult) -> Reply:
    old, text, answers = reply.message, result.text, reply.answers
    if answers:
        text, *lines = f"\n{text}".rsplit("\n", len(answers))
        text = text[1:]
        pairs = zip(answers, lines, strict=True)
        answers = [replace(answer, args=json.loads(line)) for answer, line in pairs]
    calls, old_calls = [*result.tool_calls, *answers], calls_of(old)
    if len(calls) == len(old_calls) and all(call in calls for call in old_calls):
        calls = list(old_calls)
    old_parts = TextParts(filled_strings_of(old)[0])
    parts, extras = old_parts.split(text, result.extras)
    new = rewritten(old, parts, result.reasoning, extras, calls)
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
        source = json.dumps(answers[0].args) if answers else "".join(parts)
        parsed = TypeAdapter(type(parsed)).validate_json(source)
    messages = [new if each is old else _echo(each, parsed) for each in reply.response.result]
    return Reply(ModelResponse(messages, parsed))


def _echo(message: BaseMessage, parsed: Any) -> BaseMessage:
    """LangChain's answer to a structured response repeats it, or says what is wrong with it."""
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


def _usage_of(message: AIMessage) -> Usage | None:
    if not (usage := message.usage_metadata):
        return None
    inputs: Any = usage.get("input_token_details") or {}
    outputs: Any = usage.get("output_token_details") or {}
    return Usage(
        usage["input_tokens"],
        usage["output_tokens"],
        cache_read_tokens=inputs.get("cache_read") or 0,
        cache_write_tokens=inputs.get("cache_creation") or 0,
        reasoning_tokens=outputs.get("reasoning") or 0,
        total_tokens=usage["total_tokens"],
    )
