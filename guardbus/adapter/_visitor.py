"""The visitors for `Codec.map`: `Reader` collects a message's parts, and `Writer` replaces them.

`Writer` matches strings by position, so a codec must visit them in the same order both times.
"""

from __future__ import annotations

import copy
from collections import defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self, TypeVar

from guardbus._types.comparison import identical
from guardbus._types.messages import Message, ToolCall, ToolReply
from guardbus.adapter._blocks import DROPPED, BlockWalk

T = TypeVar("T")
File = TypeVar("File", str, bytes)


class Visitor:
    """Receives each part of a message from `Codec.map`.

    The kit passes a visitor to the codec; do not create one yourself. Call the method that fits
    each part, and put the return value in the part's place. An unchanged part comes back as the
    same object. `None` means that a guard removed the part, so leave out whatever holds it.

    :ivar writing: True while a rewrite is applied, and false while the message is read. When it is
        true, drop every copy of the content that guards have not seen, such as a raw response.
    """

    writing = False
    _extras = "extras"  # the field in which `extra` puts a string

    def __init__(self, fields: Collection[str]) -> None:
        self._fields = fields  # the event's fields; any other string counts as an extra

    def text(self, text: str) -> str | None:
        """Visit one part of the message's text.

        :param text: The text part.
        :return: The checked text, or `None` if it was removed.
        """
        return self._string("parts", text)

    def reasoning(self, text: str) -> str | None:
        """Visit one part of a model's reasoning.

        :param text: The reasoning.
        :return: The checked reasoning, or `None` if it was removed.
        """
        return self._string("reasoning", text)

    def extra(self, text: str) -> str | None:
        """Visit a string that may quote the message's text, such as a citation.

        :param text: The string.
        :return: The checked string, or `None` if it was removed.
        """
        return self._string(self._extras, text)

    def reference(self, text: str) -> str | None:
        """Visit a string that does not quote the text, such as an author, a file name or a link.

        :param text: The string.
        :return: The checked string, or `None` if it was removed.
        """
        return self._string("references", text)

    def reply(self, call_id: str, text: str) -> str | None:
        """Visit the text of a tool's result.

        :param call_id: The id of the call that the result answers.
        :param text: The text of the result.
        :return: The checked text, or `None` if the result was removed.
        """
        return self._reply(call_id, text) if "tool_replies" in self._fields else self.extra(text)

    def call(self, call: ToolCall, item: T, write: Callable[[T | None, ToolCall], T]) -> list[T]:
        """Visit a tool call.

        :param call: The call, as guards see it.
        :param item: The framework's object that holds the call.
        :param write: `write(item, call)` returns a copy of `item` that holds a changed call. For a
            call that a guard added, `item` is `None`.
        :return: The objects to put in the place of `item`. Guards can remove, add and reorder
            calls, so the list may have any length.
        """
        if "tool_calls" in self._fields:
            return self._call(call, item, write)
        if (args := self.data(call.args)) is call.args:
            return [item]
        return [write(item, replace(call, args=args or {}))]

    def block(self, block: T, protocol: Collection[str] = ()) -> T | None:
        """Visit a content block of the provider or the framework, even one of an unknown type.

        Every string is visited, except protocol values such as ids and signatures. Attached files
        are opened, and a file that holds no text is reported as unread.

        :param block: The block, made of dicts and lists.
        :param protocol: More keys of the block whose values must be skipped.
        :return: The checked block, or `None` if any string in it was removed.
        """
        walked: T = BlockWalk(self, protocol).block(block)
        return None if walked is DROPPED else walked

    def fields(self, fields: Mapping[str, T], protocol: Collection[str] = ()) -> Mapping[str, T]:
        """Visit a mapping of metadata. Unlike `block`, a removal drops only the affected entry.

        :param fields: The metadata.
        :param protocol: More keys whose values must be skipped.
        :return: The checked mapping.
        """
        walked: Mapping[str, T] = BlockWalk(self, protocol).block(fields, partly=True)
        return walked

    def data(self, value: T) -> T | None:
        """Visit a value that belongs to the application. Unlike `block`, this skips no key.

        :param value: A value of any type.
        :return: The checked value, or `None` if any string in it was removed.
        """
        walked: T = BlockWalk(self, ()).data(value)
        return None if walked is DROPPED else walked

    def file(self, data: File, media_type: str) -> File | None:
        """Visit an attachment. Guards read a text file, and any other file is reported as unread.

        :param data: The file's bytes, or a string with base64, a `data:` URI or a link. A link is
            not fetched.
        :param media_type: The file's media type, or `""` if it is unknown.
        :return: The checked file in the same form, or `None` if it was removed.
        """
        walked: File = BlockWalk(self, ()).file(data, media_type)
        return None if walked is DROPPED else walked

    def unread(self, media_type: str) -> None:
        """Report a part that guards cannot read, such as a file that is stored at the provider.

        :param media_type: The type of the part. It is listed in the event's `media`.
        """

    def thoughts(self) -> Self:
        """Get a visitor for a provider's block of reasoning.

        :return: A visitor that treats as reasoning the strings that would otherwise be extras.
        """
        thoughts = copy.copy(self)
        thoughts._extras = "reasoning"
        return thoughts

    def aside(self) -> Self:
        """Get a visitor for a message that is nested inside the current message.

        :return: A visitor that treats text, reasoning, tool calls and tool replies as extras.
        """
        aside = copy.copy(self)
        Visitor.__init__(aside, ("references",) if "references" in self._fields else ())
        return aside

    def labels(self) -> Self:
        """Get a visitor for the application's own metadata.

        Such metadata does not quote the message, so it is kept when a guard replaces the text.

        :return: A visitor that treats as references the strings that would otherwise be extras.
        """
        labels = copy.copy(self)
        labels._extras = "references"
        return labels

    def _string(self, field: str, text: str) -> str | None:
        return text and self._visit(field if field in self._fields else "extras", text)

    def _visit(self, field: str, text: str) -> str | None:
        raise NotImplementedError

    def _reply(self, call_id: str, text: str) -> str | None:
        raise NotImplementedError

    def _call(self, call: ToolCall, item: T, write: Callable[[T | None, ToolCall], T]) -> list[T]:
        raise NotImplementedError


class Reader(Visitor):
    """Collects the parts of a message, and changes nothing."""

    def __init__(self, fields: Collection[str]) -> None:
        super().__init__(fields)
        #: The parts that were visited, by the name of the event's field.
        self.found: defaultdict[str, list[Any]] = defaultdict(list)
        self.call_items: list[Any] = []

    def unread(self, media_type: str) -> None:
        self.found["media"].append(media_type)

    def _visit(self, field: str, text: str) -> str:
        self.found[field].append(text)
        return text

    def _reply(self, call_id: str, text: str) -> str:
        self.found["tool_replies"].append(ToolReply(call_id, text))
        return text

    def _call(self, call: ToolCall, item: T, write: object) -> list[T]:
        self.found["tool_calls"].append(call)
        self.call_items.append(item)
        return [item]


class Writer(Visitor):
    """Replaces the strings that `reader` found with the strings of `wanted`."""

    writing = True

    def __init__(self, fields: Collection[str], reader: Reader, wanted: Message) -> None:
        super().__init__(fields)
        found = reader.found
        parts, self._new_parts = _placed(found["parts"], wanted.parts)
        self._strings: dict[str, Iterator[str | None]] = {
            "parts": iter(parts),
            "reasoning": iter(_placed(found["reasoning"], wanted.reasoning)[0]),
            "extras": _one_each(found["extras"], wanted.extras),
            "references": _one_each(found["references"], wanted.references),
        }
        self._role = wanted.role
        self._replies = list(wanted.tool_replies)
        self._calls = list(wanted.tool_calls)
        self._old_calls = list(zip(found["tool_calls"], reader.call_items, strict=True))
        self._places = len(self._old_calls)

    def additions(self) -> Message | None:
        """Return the content that guards added, which has no place in the original message."""
        if any(next(strings, DROPPED) is not DROPPED for strings in self._strings.values()):
            raise LookupError("The codec visited fewer strings when writing than when reading.")
        if not (self._new_parts or self._calls or self._replies):
            return None
        return Message(
            self._role, self._new_parts, tool_calls=self._calls, tool_replies=self._replies
        )

    def _visit(self, field: str, text: str) -> str | None:
        changed = next(self._strings[field], DROPPED)
        if changed is DROPPED:
            raise LookupError("The codec visited more strings when writing than when reading.")
        return text if changed == text else changed or None

    def _reply(self, call_id: str, text: str) -> str | None:
        for index, reply in enumerate(self._replies):
            if reply.call_id == call_id:
                del self._replies[index]
                return text if reply.text == text else reply.text
        return None

    def _call(self, call: ToolCall, item: T, write: Callable[[T | None, ToolCall], T]) -> list[T]:
        """Fill each call's place with the next wanted call. The last place takes all the rest."""
        self._places -= 1
        count = 1 if self._places else len(self._calls)
        due, self._calls[:count] = self._calls[:count], []
        return [self._item_for(each, write) for each in due]

    def _item_for(self, call: ToolCall, write: Callable[[T | None, ToolCall], T]) -> T:
        """Reuse the call's original item if it has one, since that may hold a signature."""
        # Some providers give no ids, or the same one twice.
        same_id = [at for at, (old, _) in enumerate(self._old_calls) if old.id == call.id]
        unchanged = [at for at in same_id if identical(self._old_calls[at][0], call)]
        if not same_id:
            return write(None, call)
        item: T = self._old_calls.pop((unchanged or same_id)[0])[1]
        return item if unchanged else write(item, call)


def _one_each(old: Sequence[str], new: Sequence[str]) -> Iterator[str | None]:
    """Pair new strings with old ones. If the counts differ, no pairing is safe: remove all."""
    return iter(new if len(new) == len(old) else [None] * len(old))


def _placed(old: Sequence[str], new: Sequence[str]) -> tuple[Sequence[str | None], Sequence[str]]:
    """Return the new text for each old part, and the new texts that follow the last old part."""
    if len(new) == len(old):
        return new, ()
    same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
    if same >= len(old):
        return old, [text for text in new[len(old) :] if text]
    # From the first difference on, the parts cannot be paired, so they are merged into one.
    return [*old[:same], "\n".join(new[same:]), *[None] * (len(old) - same - 1)], ()
