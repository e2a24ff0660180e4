"""Reads and reshapes the updates of a streamed reply."""

from __future__ import annotations

import copy
from typing import Any

from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message

from guardbus.adapter import Release

from ._contents import edited

_KIND = "model_output_kind"


def is_visible(content: Content) -> bool:
    return content.type != "usage" and (content.type != "text" or bool(content.text))


def interrupts_text(content: Content) -> bool:
    return content.type not in ("text", "usage")


def leading_text(update: ChatResponseUpdate) -> str:
    """Return the update's text, up to its first content that is not text."""
    text = ""
    for content in update.contents:
        if content.type != "text":
            break
        text += content.text or ""
    return text


def replaces(update: ChatResponseUpdate) -> bool:
    return update.merge_mode == "replace" or any(
        content.type == "text" and content.merge_mode == "replace" for content in update.contents
    )


def marks_of(update: ChatResponseUpdate) -> dict[str, Any]:
    """Return the metadata that gives the kind of an update's text. MAF joins only equal kinds."""
    properties = next(c for c in update.contents if c.type == "text").additional_properties
    kind = properties.get("core", properties).get(_KIND)
    return {"core": {_KIND: kind}, _KIND: kind} if kind else {}


def without_conversation(update: ChatResponseUpdate) -> ChatResponseUpdate:
    """Hide the conversation id, which MAF would adopt although the reply may still be denied."""
    if update.conversation_id is None:
        return update
    duplicate = copy.copy(update)
    duplicate.conversation_id = None
    return duplicate


def with_whole_calls(
    held: list[ChatResponseUpdate], response: ChatResponse[Any]
) -> list[ChatResponseUpdate]:
    """Return `held`, with the fragments of each tool call replaced by the whole call."""
    calls = [c for m in response.messages for c in m.contents if c.type == "function_call"]
    updates = [copy.copy(update) for update in held]
    for update in updates:
        contents, update.contents = update.contents, []
        for content in contents:
            if content.type != "function_call":
                update.contents.append(content)
            elif calls and content.call_id == calls[0].call_id:
                update.contents.append(calls.pop(0))
    if calls:
        updates.append(ChatResponseUpdate(role="assistant", contents=calls))
    return updates


def first_text(messages: list[Message]) -> tuple[int, int]:
    places = (
        (index, position)
        for index, message in enumerate(messages)
        for position, content in enumerate(message.contents)
        if content.type == "text" and content.text
    )
    return next(places, (0, 0))


def unshown(messages: list[Message], release: Release) -> list[Message]:
    """Return `messages` without the released text, starting with the part being streamed."""
    index, position = first_text(messages)
    texts = [c.text or "" for message in messages for c in message.contents if c.type == "text"]
    rests = iter(release.remainder(texts))
    rest = [copy_of(message) for message in messages]
    for message in rest:
        message.contents = [
            edited(c, text=next(rests)) if c.type == "text" else c for c in message.contents
        ]
    rest[index].contents.insert(0, rest[index].contents.pop(position))
    rest.insert(0, rest.pop(index))
    return rest


def copy_of(message: Message) -> Message:
    duplicate = edited(message, contents=list(message.contents))
    duplicate.raw_representation = message.raw_representation
    return duplicate
