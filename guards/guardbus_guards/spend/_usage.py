"""Token counts: a bound before a model call, and what was billed after it."""

import json
from dataclasses import dataclass

from guardbus import Message, ModelCall, ModelResult, Usage, diagnose

# The tokens that a provider may add to frame each message, call, result and tool.
_FRAMING = 8

_to_json = json.JSONEncoder(ensure_ascii=False, default=str, skipkeys=True).encode


@dataclass(frozen=True, slots=True)
class Counts:
    """Tokens by the price that applies to them. None is counted twice."""

    input: int = 0
    cached_input: int = 0
    cache_write: int = 0
    output: int = 0
    reasoning: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cached_input + self.cache_write

    @property
    def total(self) -> int:
        return self.prompt + self.output + self.reasoning


def prompt_bound(call: ModelCall) -> int:
    """The most tokens that the text of `call` can come to: no token is shorter than a byte."""
    tools = (tool.name + tool.description + _to_json(tool.parameters) for tool in call.tools)
    return _bound(call.instructions) + sum(map(_bound, tools)) + sum(map(_message, call.messages))


def _message(message: Message) -> int:
    return (
        _bound("".join((*message.parts, *message.reasoning)))
        + sum(_bound(call.id + call.name + _to_json(call.args)) for call in message.tool_calls)
        + sum(_bound(reply.call_id + reply.text) for reply in message.tool_replies)
    )


def _bound(text: str) -> int:
    return _FRAMING + (len(text) if text.isascii() else len(text.encode(errors="surrogatepass")))


def billed(result: ModelResult) -> Counts | None:
    """What the provider charged for, or None if there is no telling."""
    if result.usage is not None and (counts := _counts(result.usage)) is not None:
        return counts
    if result.error is not None and not result.text and diagnose(result.error).refused:
        return Counts()
    return None


def _counts(usage: Usage) -> Counts | None:
    prompt, reply, reasoning = usage.input_tokens, usage.output_tokens, usage.reasoning_tokens
    read, written, total = (
        usage.cache_read_tokens,
        usage.cache_write_tokens,
        usage.total_tokens or 0,
    )
    reported = (prompt, reply, reasoning, read, written, total)
    if not any(reported) or not all(isinstance(count, int) and count >= 0 for count in reported):
        return None
    # Providers count cached and reasoning tokens either inside the two main figures or beside them.
    cached, beside = read + written, total - prompt - reply
    if cached <= prompt and beside not in (cached, cached + reasoning):
        prompt -= cached
    else:
        beside -= cached
    reply += max(beside, 0)
    return Counts(
        prompt, read, written, reply - reasoning if reasoning <= reply else reply, reasoning
    )
