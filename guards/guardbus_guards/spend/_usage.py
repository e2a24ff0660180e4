"""Token counts: a bound before a model call, and the bill or an estimate after it."""

import json
import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from guardbus import ModelCall, ModelResult, ToolCall, Usage, diagnose

# The tokens that a provider may add to frame each message, call, result and tool.
_FRAMING = 8
_ASSUMED_REPLY = 1024
_ASSUMED_ATTACHMENT = 2000

# In a stream that has had no text yet, these statuses mean that the model never started.
_TURNED_AWAY = (400, 429, 503, 529)

# Tokenizers join a space to the next word, and know nearly every pair of small letters.
_ONE_TOKEN = re.compile(r" ?[A-Za-z][a-z]| [A-Za-z]")

_to_json = json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).encode


@dataclass(frozen=True, slots=True)
class Counts:
    """Token counts by price category. The categories do not overlap, except in `details`."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0
    details: Mapping[str, int] = field(default_factory=dict)

    @property
    def prompt(self) -> int:
        return self.input + self.cached_input + self.cache_write

    @property
    def reply(self) -> int:
        return self.output + self.reasoning


def prompt_bound(call: ModelCall) -> int:
    """The most tokens that the text of `call` can come to: no token is shorter than a byte."""
    return sum(map(_bound, _texts(call)))


def reply_range(call: ModelCall) -> tuple[int, int]:
    """The tokens that the reply must have room for, and the tokens to hold for it."""
    limit = _limit(call)
    return (limit, limit) if limit else (1, _ASSUMED_REPLY)


def billed(result: ModelResult) -> Counts | None:
    """What the provider charged for, or None if it has not said."""
    if result.usage is not None and (counts := _counts(result.usage)) is not None:
        # A stream that ends early leaves the count that it opened with, which is a placeholder.
        unfinished = result.finish_reason is None and counts.reply <= 2 and len(result.text) > 100
        return None if unfinished else counts
    if result.error is not None and not result.text:
        found = diagnose(result.error)
        if found.refused or found.status in _TURNED_AWAY:
            return Counts()
    return None


def estimated(result: ModelResult) -> tuple[int, int] | None:
    """The tokens of the prompt and of the reply, erring high. None if the hold is all we know."""
    call = result.call
    reply = _likely("".join((result.text, *result.reasoning)))
    reply += sum(map(_likely, _calls(result.tool_calls))) + _ASSUMED_ATTACHMENT * len(result.media)
    if limit := _limit(call):
        reply = limit if result.finish_reason == "length" else min(reply, limit)
    if result.error is not None:  # The model may have gone on after the last text that came.
        return (prompt_bound(call), reply) if reply > reply_range(call)[1] else None
    attachments = sum(len(message.media) for message in call.messages)
    return sum(map(_likely, _texts(call))) + _ASSUMED_ATTACHMENT * attachments, reply


def _limit(call: ModelCall) -> int:
    return max(call.max_tokens, 0) if isinstance(call.max_tokens, int) else 0


def _texts(call: ModelCall) -> Iterator[str]:
    yield call.instructions
    for tool in call.tools:
        yield tool.name + tool.description + _to_json(tool.parameters)
    for message in call.messages:
        yield "".join((*message.parts, *message.reasoning))
        yield from _calls(message.tool_calls)
        yield from (reply.call_id + reply.text for reply in message.tool_replies)


def _calls(calls: Sequence[ToolCall]) -> Iterator[str]:
    return (call.id + call.name + _to_json(call.args) for call in calls)


def _bound(text: str) -> int:
    return _FRAMING + (len(text) if text.isascii() else len(text.encode(errors="surrogatepass")))


def _likely(text: str) -> int:
    """A quarter is added for random letters, which tokenizers split finer."""
    return min(_bound(_ONE_TOKEN.sub("x", text)) * 5 // 4, _bound(text))


def _counts(usage: Usage) -> Counts | None:
    prompt, reply, reasoning = usage.input_tokens, usage.output_tokens, usage.reasoning_tokens
    read, written, total = (
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.total_tokens or 0,
    )
    reported = (prompt, reply, reasoning, read, written, total)
    if not any(reported) or not all(map(_is_count, (*reported, *usage.details.values()))):
        return None
    # Providers count cached and reasoning tokens either inside the two main figures or beside them.
    cached, beside = read + written, total - prompt - reply
    if cached <= prompt and beside not in (cached, cached + reasoning):
        prompt -= cached
    else:
        beside -= cached
    reply += max(beside, 0)
    output = reply - reasoning if reasoning <= reply else reply
    return Counts(prompt, read, written, output, reasoning, usage.details)


def _is_count(value: object) -> bool:
    return isinstance(value, int) and value >= 0
