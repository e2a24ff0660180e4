"""The codecs for MAF's messages and responses. They never change the originals."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from operator import is_
from typing import Any

from agent_framework import ChatResponse, Content, Message

import guardbus
from guardbus.adapter import Codec, Visitor

from ._contents import (
    BOOKKEEPING,
    edited,
    is_local_call,
    map_content,
    map_metadata,
    without_raw,
    write_call,
)


class MessageCodec(Codec[Message]):
    """Create one for each run. It caches plain messages, which every model call sends again."""

    def __init__(self) -> None:
        self._plain: dict[int, guardbus.Message] = {}  # by the `id` of the source message
        #: The `id` of each message that came from a context provider other than a history provider.
        self.retrieved: set[int] = set()

    def role(self, message: Message) -> str:
        return message.role

    def with_role(self, message: Message, role: str) -> Message:
        return edited(message, role=role)

    def signatures(self, message: Message) -> tuple[str, ...]:
        found: tuple[str, ...] = ()
        for content in message.contents:
            if content.protected_data and message.role == "assistant" and _is_bound(content):
                found += (content.protected_data,)
        return found

    def unsigned(self, message: Message) -> Message | None:
        contents = [content for content in message.contents if not _is_bound(content)]
        return edited(message, contents=contents) if contents else None

    def plain_strings(self, message: Message) -> tuple[str, ...] | None:
        if len(contents := message.contents) != 1:
            return None
        [only], metadata = contents, message.additional_properties
        if only.type != "text" or only.annotations or only.additional_properties:
            return None
        if metadata and not BOOKKEEPING.issuperset(metadata):
            return None
        has_payload = only.raw_representation is not None or message.raw_representation is not None
        if type(text := only.text) is not str or (has_payload and message.role != "assistant"):
            return None
        if not (author := message.author_name):
            return (text,)
        return (text, author) if type(author) is str else None

    def read(self, message: Message) -> guardbus.Message:
        if id(message) in self.retrieved:
            return replace(super().read(message), retrieved=True)
        if (strings := self.plain_strings(message)) is None:
            return super().read(message)
        text, references = strings[0], strings[1:]
        seen = self._plain.get(id(message))
        if (
            seen is None
            or seen.parts[0] is not text
            or seen.role != message.role
            or seen.references != references
        ):
            seen = guardbus.Message(message.role, (text,), references=references, source=message)
            self._plain[id(message)] = seen
        return seen

    def map(self, message: Message, visit: Visitor) -> Message | None:
        own = message.role in ("user", "system")
        contents: list[Content] = []
        for content in message.contents:
            contents += map_content(content, visit, own=own)
        author = message.author_name and visit.reference(message.author_name)
        if own and message.raw_representation is not None:
            visit.data(message.raw_representation)  # guards see this copy, but a rewrite drops it
        metadata = message.additional_properties
        if visit.writing or not BOOKKEEPING.issuperset(metadata):
            metadata = map_metadata(metadata, visit if message.role == "tool" else visit.labels())
        if not visit.writing:
            return message
        if message.contents and not (contents := _replayable(message.contents, contents)):
            return None
        return edited(
            message, contents=contents, author_name=author, additional_properties=metadata
        )

    def add(self, message: Message | None, added: guardbus.Message) -> list[Message]:
        message = message or Message(added.role)
        contents = [
            *message.contents,
            *map(Content.from_text, added.parts),
            *(write_call(None, call) for call in added.tool_calls),
            *(Content.from_function_result(r.call_id, result=r.text) for r in added.tool_replies),
        ]
        return [edited(message, contents=contents)]


#: The shared codec for replies and tool results, which are read once and need no cache.
MESSAGES = MessageCodec()


class _ReplyCodec(Codec[ChatResponse[Any]]):
    """Treats a whole response as one message, so that guards see the response's metadata too."""

    def role(self, message: ChatResponse[Any]) -> str:
        return "assistant"

    def signatures(self, message: ChatResponse[Any]) -> Sequence[str]:
        return sum(map(MESSAGES.signatures, message.messages), ())

    def map(self, message: ChatResponse[Any], visit: Visitor) -> ChatResponse[Any]:
        messages = [new for old in message.messages if (new := MESSAGES.map(old, visit))]
        metadata = message.additional_properties and map_metadata(
            message.additional_properties, visit
        )
        if not visit.writing:
            return message
        return edited(message, messages=messages, additional_properties=metadata)

    def add(
        self, message: ChatResponse[Any] | None, added: guardbus.Message
    ) -> list[ChatResponse[Any]]:
        assert message is not None
        *earlier, last = message.messages or [Message("assistant")]
        return [edited(message, messages=[*earlier, *MESSAGES.add(last, added)])]


REPLIES = _ReplyCodec()


def without_payloads(messages: Sequence[Message]) -> list[Message]:
    """Return `messages` without their `raw_representation`s, which guards have not seen."""
    cleared = []
    for message in messages:
        contents = list(map(without_raw, message.contents))
        clean = message.raw_representation is None and all(map(is_, contents, message.contents))
        cleared.append(message if clean else edited(message, contents=contents))
    return cleared


def _is_bound(content: Content) -> bool:
    """Whether this is reasoning that is signed for one request.

    OpenAI's reasoning is not, and must be kept because the calls after it need it.
    """
    return content.type == "text_reasoning" and not (content.id or "").startswith("rs_")


def _replayable(old: list[Content], new: list[Content]) -> list[Content]:
    """Drop the whole of an encrypted reasoning item if any part of it was rewritten.

    The provider rejects such an item without its encrypted copy. The tool calls then lose their
    item ids, because the provider would use those ids to look for the dropped item.
    """
    thoughts = [content for content in old if content.type == "text_reasoning" and content.id]
    kept = {(content.id, content.text) for content in new if content.type == "text_reasoning"}
    spoilt = {each.id for each in thoughts if (each.id, each.text) not in kept}
    spoilt &= {each.id for each in thoughts if each.protected_data}
    return [
        edited(content, additional_properties={}) if spoilt and is_local_call(content) else content
        for content in new
        if content.type != "text_reasoning" or content.id not in spoilt
    ]
