"""Reaches every value in an event, as `map_text` does, but with numbers and field names too.

`{"phone": 5550104477}` holds no string, and only its key says what the number is.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import replace
from operator import is_
from typing import TypeAlias, TypeVar

from guardbus import Input, Memory, Message, ModelCall, ModelResult, Output, ToolCall, ToolResult
from guardbus.adapter import Messages, map_values

Change: TypeAlias = Callable[[str, str], str]  # (the field's name or "", the text) -> the new text
Conversation = TypeVar("Conversation", Input, Memory, ModelCall)
Speech = TypeVar("Speech", Message, ModelResult)


def _unlabelled(change: Change) -> Callable[[str], str]:
    return lambda text: change("", text)


def _same(new: Sequence[object], old: Sequence[object]) -> bool:
    return all(map(is_, new, old))


def output(event: Output, change: Change) -> Output:
    return event.map_text(_unlabelled(change))


def tool_call(call: ToolCall, change: Change) -> ToolCall:
    args = map_values(call.args, change)
    return call if args is call.args else replace(call, args=args)


def tool_result(result: ToolResult, change: Change) -> ToolResult:
    if result.value is None:
        return result.map_text(_unlabelled(change))
    value = map_values(result.value, change)
    extras = [change("", extra) for extra in result.extras]
    references = [change("", each) for each in result.references]
    if value is result.value and extras + references == [*result.extras, *result.references]:
        return result
    return replace(result, value=value, extras=extras, references=references)


def words(speech: Speech, change: Change) -> Speech:
    """Visit everything in a message or a reply except its tool calls."""
    if not speech.tool_calls:
        return speech.map_text(_unlabelled(change))
    if not (speech.text or speech.reasoning or speech.extras or getattr(speech, "references", ())):
        return speech
    bare = replace(speech, tool_calls=())
    changed = bare.map_text(_unlabelled(change))
    return speech if changed is bare else replace(changed, tool_calls=speech.tool_calls)


def calls(speech: Speech, change: Change, tools: frozenset[str] | None = None) -> Speech:
    """Visit the calls of these tools, or of all tools if `tools` is None."""
    if not speech.tool_calls:
        return speech
    changed = [
        tool_call(call, change) if tools is None or call.name in tools else call
        for call in speech.tool_calls
    ]
    return speech if _same(changed, speech.tool_calls) else replace(speech, tool_calls=changed)


def _message(message: Message, change: Change) -> Message:
    others = message.reasoning or message.extras or message.references
    if message.tool_calls or message.tool_replies or others:
        return calls(words(message, change), change)
    # Most of a history is plain text, which this reads several times faster than `map_text`.
    for part in message.parts:
        if change("", part) != part:
            return words(message, change)
    return message


def messages(event: Conversation, change: Change) -> Conversation:
    old = event.messages
    changed: dict[int, Message] = {}
    for index, entry in enumerate(old.skim() if isinstance(old, Messages) else old):
        if isinstance(entry, tuple):
            for text in entry:
                if change("", text) != text:
                    changed[index] = words(old[index], change)
                    break
        elif (new := _message(entry, change)) is not entry:
            changed[index] = new
    if not changed:
        return event
    return replace(event, messages=[changed.get(index, one) for index, one in enumerate(old)])


def instructions(call: ModelCall, change: Change) -> ModelCall:
    changed = change("", call.instructions)
    return call if changed == call.instructions else replace(call, instructions=changed)
