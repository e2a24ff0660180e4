"""Takes the arguments of blocked tool calls out of a conversation.

The arguments stay in the stored history. If they were sent again, Aiceberg would block every later
turn. A blocked call is recognised by its result, so this needs no state and works across processes.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import TypeVar

from guardbus import Input, Memory, Message, ModelCall, ToolReply

from ._verdicts import CALL_BLOCKED

Conversation = TypeVar("Conversation", Input, Memory, ModelCall)

_LONGEST_REFUSAL = 200  # a longer result is not a refusal, even if it quotes one


def without_blocked_arguments(event: Conversation) -> Conversation:
    """`event` with empty arguments in its blocked calls, or the same object if it has none."""
    blocked = list(_blocked_calls(event.messages))
    if not blocked:
        return event
    messages = list(event.messages)
    for at, position in blocked:
        calls = list(messages[at].tool_calls)
        calls[position] = replace(calls[position], args={})
        messages[at] = replace(messages[at], tool_calls=calls)
    return replace(event, messages=messages)


def _blocked_calls(messages: Sequence[Message]) -> Iterator[tuple[int, int]]:
    """For each blocked call, the index of its message and its index among that message's calls."""
    # Ids may be blank or repeated, so a result answers the first call that still awaits one.
    unanswered: dict[str, list[tuple[int, int]]] = {}
    for at, message in enumerate(messages):
        for position, call in enumerate(message.tool_calls):
            unanswered.setdefault(call.id, []).append((at, position))
        for reply in message.tool_replies:
            if waiting := unanswered.get(reply.call_id):
                asked_at, position = waiting.pop(0)
                if _is_refusal(reply) and messages[asked_at].tool_calls[position].args:
                    yield asked_at, position


def _is_refusal(reply: ToolReply) -> bool:
    text = reply.text
    return len(text) <= _LONGEST_REFUSAL and CALL_BLOCKED in text and "aiceberg_" in text
