"""The graph's messages: the edits that a run must store, and the memory that it sends."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, RemoveMessage, ToolCall, ToolMessage
from langgraph.graph.message import add_messages

from guardbus.adapter import same_or

_REMOVED = "[removed]"


class History:
    def __init__(self) -> None:
        #: The input as it stands in the state, once `edits` are stored.
        self.given: list[BaseMessage] = []
        #: Updates for the next node to store.
        self.edits: list[BaseMessage] = []
        #: Whether a parent graph has its own copy of the messages.
        self.shared = False
        self._loaded: list[str | None] = []
        self._memory: list[BaseMessage] | None = None

    def replace_input(self, checked: Sequence[BaseMessage]) -> None:
        if same_or(self.given, checked) is self.given:
            return
        old = {message.id: message for message in self.given}
        ids = [message.id for message in checked]
        kept = [id for id in old if id in {*ids}] if ids != [*old] else ids
        in_place = ids[: len(kept)] == kept and not old.keys() & ids[len(kept) :]
        if not in_place:  # the state keeps a known id where it is, and appends a new one
            kept = []
        new = [*checked[: len(kept)], *map(_renamed, checked[len(kept) :])]
        self.edits += [RemoveMessage(id) for id in old.keys() - kept if id]
        self.edits += [message for message in new if message is not old.get(message.id)]
        self.given = new

    def insert_before_input(self, messages: Sequence[BaseMessage]) -> None:
        removals = [RemoveMessage(message.id) for message in self.given if message.id]
        self.given = [*map(_renamed, self.given)]  # only a new id can move a message
        self.edits += [*removals, *messages, *self.given]

    def forget_input(self) -> None:
        """Store nothing of the input."""
        if self.shared:  # a removal does not reach the parent, but a replacement does
            newest = self.given[start_of_unanswered(self.given) :]
            self.edits += [type(message)(**_blank(message)) for message in newest]
        else:
            self.replace_input([])

    def replace_memory(self, loaded: Sequence[BaseMessage], checked: list[BaseMessage]) -> None:
        if same_or(loaded, checked) is not loaded:
            self._loaded, self._memory = [message.id for message in loaded], checked

    def take_edits(self, stored: Sequence[BaseMessage]) -> list[BaseMessage]:
        edits, self.edits = self.edits, []
        return _applicable(edits, stored)

    def to_send(self, messages: list[Any]) -> list[Any]:
        """`messages` with the edits that are not stored yet, and the memory as it was checked."""
        if self.edits:
            edits: Any = _applicable(self.edits, messages)
            messages = cast("list[Any]", add_messages(messages, edits))
        if self._memory is None:
            return messages
        count = len(self._loaded)
        if [message.id for message in messages[:count]] == self._loaded:
            return [*self._memory, *messages[count:]]
        # Other middleware has changed the history, so each message is matched by its id.
        loaded = {*self._loaded}
        checked = {message.id: message for message in self._memory}
        added = [message for message in self._memory if message.id not in loaded]
        kept = (checked.get(each.id) if each.id in loaded else each for each in messages)
        return [*added, *(message for message in kept if message is not None)]


def start_of_unanswered(messages: Sequence[BaseMessage]) -> int:
    """The index of the first message after the last reply or tool result."""
    start = len(messages)
    while start and not isinstance(messages[start - 1], (AIMessage, ToolMessage)):
        start -= 1
    return start


def last_results(messages: Sequence[BaseMessage]) -> list[ToolMessage]:
    """The results of the last batch, unless anything was said after them."""
    results: list[ToolMessage] = []
    for message in reversed(messages):
        if not isinstance(message, ToolMessage):
            break
        results.append(message)
    return results[::-1]


def open_calls(messages: Sequence[BaseMessage]) -> list[ToolCall]:
    """The calls of the last reply that have no result, unless anything was said after them."""
    results = last_results(messages)
    if len(results) == len(messages):
        return []
    answered = {result.tool_call_id for result in results}
    calls = getattr(messages[-1 - len(results)], "tool_calls", ())
    return [call for call in calls if call["id"] not in answered]


def _applicable(edits: Sequence[BaseMessage], stored: Sequence[BaseMessage]) -> list[BaseMessage]:
    """The last edit of each message, without removals of absent ones, which LangGraph refuses."""
    latest = {edit.id: edit for edit in edits}
    if any(isinstance(edit, RemoveMessage) for edit in edits):
        ids = {message.id for message in stored}
        return [e for e in latest.values() if e.id in ids or not isinstance(e, RemoveMessage)]
    return [*latest.values()]


def _renamed(message: BaseMessage) -> BaseMessage:
    return message.model_copy(update={"id": str(uuid4())})


def _blank(message: BaseMessage) -> dict[str, Any]:
    return {"content": _REMOVED, **message.model_dump(include={"id", "role"})}
