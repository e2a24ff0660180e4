"""Translates what a LangChain tool returns: a `ToolMessage`, a `Command`, or a list of both."""

from __future__ import annotations

from copy import copy
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Command, Overwrite, Send

from guardbus import Message
from guardbus.adapter import Visitor, as_text

from ._blocks import texts_of
from ._codec import MessageCodec

Returned = Any


def error_message(name: str | None, call_id: str, error: Any) -> ToolMessage:
    return ToolMessage(as_text(error), name=name, tool_call_id=call_id, status="error")


def text_only(message: ToolMessage) -> ToolMessage:
    return message.model_copy(update={"content": texts_of(message), "artifact": None})


class ResultCodec(MessageCodec):
    """The `ToolMessage` for the call gives the result's value. Everything else is extras.

    `known` are the messages of the state. A handoff passes them on, and they are not checked again.
    """

    def __init__(self, call_id: str, known: list[Any]) -> None:
        super().__init__()
        self._call_id = call_id
        self._known = known
        #: The message that answers the call, once a result has been read.
        self.answer: Any = None

    def map(self, message: Returned, visit: Visitor) -> Returned:
        if isinstance(message, ToolMessage) and message.tool_call_id == self._call_id:
            return self._answer(message, visit)
        return self._walk(message, visit)

    def add(self, message: Returned, added: Message) -> list[Returned]:
        """Append the text to the answer. `map` has copied the answer, so it can change in place."""
        if self.answer is not None:
            self.answer.content = super().add(self.answer, added)[0].content
        return [message]

    def _answer(self, message: ToolMessage, visit: Visitor) -> Any:
        self.answer = self.map_message(message, visit, visit.text)
        return self.answer

    def _walk(self, value: Any, visit: Visitor) -> Any:
        if isinstance(value, BaseMessage):
            return self._message(value, visit)
        if isinstance(value, list):
            return [self._walk(item, visit) for item in value]
        if isinstance(value, Command):
            goto = value.goto if isinstance(value.goto, (Send, str)) else list(value.goto)
            update, goto = self._state(value.update, visit), self._walk(goto, visit)
            resume = visit.labels().data(value.resume)
            return replace(value, update=update, goto=goto or value.goto, resume=resume)
        if isinstance(value, Send):
            sent = copy(value)
            sent.arg = self._state(value.arg, visit)
            return sent
        return value  # the name of a node

    def _message(self, message: BaseMessage, visit: Visitor) -> Any:
        if message.type == "remove" or message in self._known:
            return message
        if isinstance(message, ToolMessage) and message.tool_call_id == self._call_id:
            return self._answer(message, visit)
        aside = visit.aside()
        new = self.map_message(message, aside, aside.text)
        emptied = message.content and not new.content
        return new.model_copy(update={"content": "[removed]"}) if emptied else new

    def _state(self, update: Any, visit: Visitor) -> Any:
        """Visit a state update. Its values are references, so they survive a replaced answer."""
        if isinstance(update, list) and update and isinstance(update[0], BaseMessage):
            return self._walk(update, visit)
        if not (isinstance(update, dict) and (raw := update.get("messages"))):
            return visit.labels().data(update)
        messages = raw.value if isinstance(raw, Overwrite) else raw
        messages = convert_to_messages(messages if isinstance(messages, list) else [messages])
        messages = self._walk(messages, visit)
        others = {key: self._state(v, visit) for key, v in update.items() if key != "messages"}
        return {
            **others,
            "messages": Overwrite(messages) if isinstance(raw, Overwrite) else messages,
        }
