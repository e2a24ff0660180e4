"""MAF's messages as neutral ones, and back. The originals are never changed."""

from __future__ import annotations

import copy
import json
from collections import deque
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, TypeAlias

from agent_framework import Content, Message

import guardbus
from guardbus import ToolCall, ToolReply
from guardbus.adapter import Messages, thaw

from ._extras import edited, is_local_call, map_extras, map_properties, without_raw

#: The plain messages that a run has read, by the `id` of their source, which they keep alive.
Known: TypeAlias = dict[int, guardbus.Message]


@dataclass(slots=True)
class Reading:
    """What guards are shown of some contents. `metadata` takes in `additional_properties`."""

    metadata: bool
    parts: list[str] = field(default_factory=list)
    reasoning: list[str] = field(default_factory=list)
    tool_calls: list[ToolCall] = field(default_factory=list)
    tool_replies: list[ToolReply] = field(default_factory=list)
    extras: list[str] = field(default_factory=list)

    def message(self, message: Message) -> None:
        self.contents(message.contents)
        if self.metadata and message.additional_properties:
            self.properties(message.additional_properties)

    def contents(self, contents: Iterable[Content]) -> None:
        for content in contents:
            if content.type == "text":
                self.parts.append(content.text or "")
            elif content.type == "text_reasoning" and content.text:
                self.reasoning.append(content.text)
            elif content.type == "function_result":
                self.tool_replies.append(ToolReply(content.call_id or "", _result_text(content)))
            elif is_local_call(content):
                self.tool_calls.append(_call_of(content))
            map_extras(content, self._note, metadata=self.metadata)

    def properties(self, properties: dict[str, Any]) -> None:
        if properties:
            map_properties(properties, self._note)

    def _note(self, text: str) -> str:
        self.extras.append(text)
        return text


class Writing:
    """Puts what the guards left back where `reading` found it, walking in the same order.

    If their number has changed, text parts all go to the first place, and extras are blanked.
    """

    def __init__(self, reading: Reading, wanted: guardbus.Message) -> None:
        self._metadata = reading.metadata
        self._parts = _placed(wanted.parts, len(reading.parts))
        self._reasoning = _placed(wanted.reasoning, len(reading.reasoning))
        self._extras = deque(wanted.extras if len(wanted.extras) == len(reading.extras) else ())
        self._calls = list(wanted.tool_calls)
        self._replies = list(wanted.tool_replies)
        self._rethought: set[str] = set()

    def message(self, message: Message) -> Message:
        duplicate = copy.copy(message)
        duplicate.contents = self.contents(message.contents)
        duplicate.raw_representation = None
        properties = message.additional_properties
        duplicate.additional_properties = (
            self.properties(properties) if self._metadata else dict(properties)
        )
        return duplicate

    def contents(self, contents: Iterable[Content]) -> list[Content]:
        written, sealed = [], set()
        for original in contents:
            content = without_raw(map_extras(original, self._extra, metadata=self._metadata))
            written += self._main(content)
            if content.type == "text_reasoning" and content.protected_data:
                sealed.add(content.id)
        spoilt = self._rethought & sealed
        return _without_thoughts(written, spoilt) if spoilt else written

    def properties(self, properties: dict[str, Any]) -> dict[str, Any]:
        written: dict[str, Any] = map_properties(properties, self._extra)
        return written

    def additions(self) -> list[Content]:
        """What the guards added, and so has no place yet."""
        return [
            *(Content.from_text(text) for texts in self._parts for text in texts),
            *(
                Content.from_function_call(c.id, c.name, arguments=thaw(c.args))
                for c in self._calls
            ),
            *(Content.from_function_result(r.call_id, result=r.text) for r in self._replies),
        ]

    def _extra(self, _: str) -> str:
        return self._extras.popleft() if self._extras else ""

    def _main(self, content: Content) -> list[Content]:
        if content.type == "text":
            return [edited(content, text=text) for text in self._parts.popleft()]
        if content.type == "text_reasoning" and content.text:
            # The sealed copy of a thought holds what was taken out of it.
            texts = list(self._reasoning.popleft())
            if texts == [content.text]:
                return [content]
            if content.id:
                self._rethought.add(content.id)
            return [edited(content, text=text, protected_data=None) for text in texts]
        call_id = content.call_id or ""
        if content.type == "function_result":
            reply = _take(self._replies, [r for r in self._replies if r.call_id == call_id])
            return [with_result(content, reply.text)] if reply else []
        if is_local_call(content):
            call = _take(self._calls, [c for c in self._calls if c.id == call_id])
            return [_with_call(content, call)] if call else []
        return [content]


def view(messages: Sequence[Message], known: Known | None = None) -> Messages[Message]:
    return Messages(messages, partial(_read, {} if known is None else known))


def restore(shown: Messages[Message], checked: Sequence[guardbus.Message]) -> list[Message]:
    return shown.restore(checked, _write)


def _read(known: Known, message: Message) -> guardbus.Message:
    contents = message.contents
    if len(contents) == 1 and contents[0].type == "text" and not contents[0].annotations:
        text, seen = contents[0].text or "", known.get(id(message))
        if seen is None or seen.parts[0] is not text or seen.role != message.role:
            seen = known[id(message)] = guardbus.Message(message.role, (text,), source=message)
        return seen
    reading = Reading(metadata=False)
    reading.message(message)
    return guardbus.Message(
        message.role,
        reading.parts,
        tool_calls=reading.tool_calls,
        tool_replies=reading.tool_replies,
        reasoning=reading.reasoning,
        extras=reading.extras,
        source=message,
    )


def _write(wanted: guardbus.Message) -> Message:
    source = wanted.source if isinstance(wanted.source, Message) else Message(wanted.role)
    reading = Reading(metadata=False)
    reading.message(source)
    writing = Writing(reading, wanted)
    message = writing.message(source)
    message.role = wanted.role
    message.contents += writing.additions()
    return message


def _placed(texts: Sequence[str], places: int) -> deque[Sequence[str]]:
    if len(texts) == places:
        return deque([text] for text in texts)
    return deque([texts, *[()] * (places - 1)])


def _without_thoughts(contents: list[Content], ids: set[str]) -> list[Content]:
    """A reasoning item cannot be sent back without its seal, so all of it goes.

    The calls lose their item ids, by which the provider would miss it.
    """
    return [
        edited(content, additional_properties={}) if is_local_call(content) else content
        for content in contents
        if content.type != "text_reasoning" or content.id not in ids
    ]


def _take(pool: list[Any], matches: list[Any]) -> Any:
    return pool.pop(pool.index(matches[0])) if matches else None


def _call_of(content: Content) -> ToolCall:
    return ToolCall(content.name or "", content.parse_arguments() or {}, content.call_id or "")


def _with_call(content: Content, call: ToolCall) -> Content:
    if call == _call_of(content):
        return content
    arguments = thaw(call.args)
    if isinstance(content.arguments, str):
        arguments = json.dumps(arguments, ensure_ascii=False, default=str)
    return edited(content, name=call.name, arguments=arguments)


def _result_text(content: Content) -> str:
    if content.items:
        return "\n".join(item.text for item in content.items if item.type == "text" and item.text)
    result = content.result
    return result if isinstance(result, str) else json.dumps(result, default=str)


def with_result(content: Content, text: str) -> Content:
    """A result with other text. Its metadata goes too, since MCP keeps the raw result there."""
    if text == _result_text(content):
        return content
    items = [
        Content.from_text(text),
        *(item for item in content.items or () if item.type != "text"),
    ]
    return edited(content, result=text, items=items, additional_properties={})
