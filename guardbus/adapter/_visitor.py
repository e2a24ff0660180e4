"""The two directions of one walk over a host's message: reading it, and putting a rewrite back.

A codec hands each string to the visitor, and keeps what comes back. None means that the guards
removed it, so whatever holds it goes too. Both directions must meet the strings in the same order.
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
    """What `Codec.map` tells about each part of a message.

    Each method gives the part as it should now be: the same object if it is unchanged, or None if
    it was removed.
    """

    #: True when a rewrite is being put back. Then leave out every copy that no guard has seen.
    writing = False
    _extras = "extras"  # the field in which `extra` puts a string

    def __init__(self, fields: Collection[str]) -> None:
        self._fields = fields  # the event has these; whatever else is met counts as an extra

    def text(self, text: str) -> str | None:
        """One part of what the message says."""
        return self._string("parts", text)

    def reasoning(self, text: str) -> str | None:
        """One part of a model's reasoning."""
        return self._string("reasoning", text)

    def extra(self, text: str) -> str | None:
        """Any other string that may quote the text, such as a citation."""
        return self._string(self._extras, text)

    def reference(self, text: str) -> str | None:
        """A string that is no copy of the text: an author's name, a file's name or a link."""
        return self._string("references", text)

    def reply(self, call_id: str, text: str) -> str | None:
        """The text of a tool's result."""
        return self._reply(call_id, text) if "tool_replies" in self._fields else self.extra(text)

    def call(self, call: ToolCall, item: T, write: Callable[[T | None, ToolCall], T]) -> list[T]:
        """The host's items that belong where `item`, which holds `call`, stands.

        `write(item, call)` gives a copy of a call's item with other arguments. For a call that a
        guard added, it gets None for the item.
        """
        if "tool_calls" in self._fields:
            return self._call(call, item, write)
        if (args := self.data(call.args)) is call.args:
            return [item]
        return [write(item, replace(call, args=args or {}))]

    def block(self, block: T, protocol: Collection[str] = ()) -> T | None:
        """Any structure of a provider's or the framework's, known or not, made of dicts and lists.

        Every string is read except ids, signatures and the like, and the keys in `protocol`.
        Attached files are opened, and those that hold no text are noted as unread.
        """
        walked: T = BlockWalk(self, protocol).block(block)
        return None if walked is DROPPED else walked

    def fields(self, fields: Mapping[str, T], protocol: Collection[str] = ()) -> Mapping[str, T]:
        """As `block`, for a bag of metadata, which loses only the entries that were removed."""
        walked: Mapping[str, T] = BlockWalk(self, protocol).block(fields, partly=True)
        return walked

    def data(self, value: T) -> T | None:
        """An application's own value, of any type. No key of it is taken for a protocol field."""
        walked: T = BlockWalk(self, ()).data(value)
        return None if walked is DROPPED else walked

    def file(self, data: File, media_type: str) -> File | None:
        """An attachment: its bytes, or a `str` of base64, a `data:` URI or a link."""
        walked: File = BlockWalk(self, ()).file(data, media_type)
        return None if walked is DROPPED else walked

    def unread(self, media_type: str) -> None:
        """Note a part that holds no text, such as a file that the provider keeps."""

    def thoughts(self) -> Self:
        """This visitor, for a provider's block of reasoning: its strings count as reasoning."""
        thoughts = copy.copy(self)
        thoughts._extras = "reasoning"
        return thoughts

    def aside(self) -> Self:
        """This visitor, for a message inside the message: all of its strings count as extras."""
        aside = copy.copy(self)
        Visitor.__init__(aside, ("references",) if "references" in self._fields else ())
        return aside

    def labels(self) -> Self:
        """This visitor, for an application's own metadata: its strings count as references.

        They quote nothing, so they stay when a guard sets the text.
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
    def __init__(self, fields: Collection[str]) -> None:
        super().__init__(fields)
        #: What was met, by the name of the event's field.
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
    """Puts the strings of `wanted` where `reader` found the old ones."""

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
        """What the guards added, and so found no place."""
        if any(next(strings, DROPPED) is not DROPPED for strings in self._strings.values()):
            raise LookupError("The codec met fewer strings when writing than when reading.")
        if not (self._new_parts or self._calls or self._replies):
            return None
        return Message(
            self._role, self._new_parts, tool_calls=self._calls, tool_replies=self._replies
        )

    def _visit(self, field: str, text: str) -> str | None:
        changed = next(self._strings[field], DROPPED)
        if changed is DROPPED:
            raise LookupError("The codec met more strings when writing than when reading.")
        return text if changed == text else changed or None

    def _reply(self, call_id: str, text: str) -> str | None:
        for index, reply in enumerate(self._replies):
            if reply.call_id == call_id:
                del self._replies[index]
                return text if reply.text == text else reply.text
        return None

    def _call(self, call: ToolCall, item: T, write: Callable[[T | None, ToolCall], T]) -> list[T]:
        """The calls fill the places in the order that the guards left. The last takes the rest."""
        self._places -= 1
        count = 1 if self._places else len(self._calls)
        due, self._calls[:count] = self._calls[:count], []
        return [self._item_for(each, write) for each in due]

    def _item_for(self, call: ToolCall, write: Callable[[T | None, ToolCall], T]) -> T:
        """A call keeps its own item, which may carry the provider's signature."""
        # Some providers give no ids, or the same one twice.
        same_id = [at for at, (old, _) in enumerate(self._old_calls) if old.id == call.id]
        unchanged = [at for at in same_id if identical(self._old_calls[at][0], call)]
        if not same_id:
            return write(None, call)
        item: T = self._old_calls.pop((unchanged or same_id)[0])[1]
        return item if unchanged else write(item, call)


def _one_each(old: Sequence[str], new: Sequence[str]) -> Iterator[str | None]:
    """If their number has changed, nothing says which belongs where, so they are all removed."""
    return iter(new if len(new) == len(old) else [None] * len(old))


def _placed(old: Sequence[str], new: Sequence[str]) -> tuple[Sequence[str | None], Sequence[str]]:
    """A text for each old place, and those that come after the last."""
    if len(new) == len(old):
        return new, ()
    same = next((at for at, (a, b) in enumerate(zip(old, new, strict=False)) if a != b), len(new))
    if same >= len(old):
        return old, [text for text in new[len(old) :] if text]
    # From the first difference on they cannot be told apart, and share one place.
    return [*old[:same], "\n".join(new[same:]), *[None] * (len(old) - same - 1)], ()
