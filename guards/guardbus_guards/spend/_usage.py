"""Token counts: a bound before a model call, and what was billed after it."""

import json
from dataclasses import dataclass

from guardbus import Message, ModelCall, ModelResult, Usage

# The tokens that a provider may add to frame each message, call, result and tool.
_FRAMING = 8

# Answers from a gateway that gave up waiting, while the model may have carried on.
_UNKNOWN_OUTCOMES = (408, 499, 502, 504, 520, 522, 524)
_NEVER_SENT = ("ConnectionRefusedError", "ConnectError", "ConnectTimeout", "PoolTimeout")
_MAX_CAUSES = 10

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
    if not result.text and _was_refused(result.error):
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


def _was_refused(error: BaseException | None) -> bool:
    """Whether the provider turned the request down, or never got it. Frameworks wrap the cause."""
    for _ in range(_MAX_CAUSES):
        if error is None:
            break
        for holder in (error, getattr(error, "response", None)):
            if isinstance(status := getattr(holder, "status_code", None), int):
                return status >= 400 and status not in _UNKNOWN_OUTCOMES
        if type(error).__name__ in _NEVER_SENT:  # By name, so as to import no HTTP client.
            return True
        error = error.__cause__
    return False
