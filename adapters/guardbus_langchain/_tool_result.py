"""What a LangChain tool gave as a `ToolResult`, and back."""

from __future__ import annotations

import json
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from langchain_core.messages import BaseMessage, ToolMessage, convert_to_messages
from langgraph.types import Command

from guardbus import ToolCall, ToolResult
from guardbus.adapter import map_strings, thaw

from ._messages import calls_of, collecting, filled_strings_of, rewritten

#: A `ToolMessage`, a `Command` that holds one, or a list of both.
Returned = Any


def as_text(value: Any) -> str:
    """`value` as LangChain would give it to the model."""
    if isinstance(value, str):
        return value
    try:
        return json.dumps(value, ensure_ascii=False)
    except (TypeError, ValueError):
        return str(value)


def error_message(name: str | None, call_id: str, error: Any) -> ToolMessage:
    return ToolMessage(as_text(error), name=name, tool_call_id=call_id, status="error")


class ToolOutput:
    """The answer to the call is the result's value. Its artifact and other messages are extras.

    `known` are the messages of the state, which a handoff passes on and which are not the tool's.
    """

    def __init__(self, returned: Returned, call: ToolCall, known: list[Any]) -> None:
        self.returned = returned
        self._call = call
        self._known = [] if isinstance(returned, ToolMessage) else known
        self.answer: ToolMessage | None = None
        self._parts: list[str] = []
        self._extras: list[str] = []
        self._map(returned, self._note)

    def result(self, error: Exception | None) -> ToolResult:
        value = self._parts if len(self._parts) > 1 else "".join(self._parts)
        return ToolResult(self._call, value, error, extras=tuple(self._extras))

    def written(self, result: ToolResult) -> Returned:
        value = thaw(result.value)
        several = len(self._parts) > 1 and isinstance(value, list)
        parts = [as_text(part) for part in (value if several else [value]) if part != ""]
        if parts == self._parts and [*result.extras] == self._extras:
            return self.returned
        extras = iter(result.extras if len(result.extras) == len(self._extras) else ())

        def take(old: list[str]) -> list[str]:
            return [new for _ in old if (new := next(extras, None)) is not None]

        def write(message: BaseMessage) -> BaseMessage:
            old_parts, reasoning, others = filled_strings_of(message)
            new_parts = parts if self._answers(message) else take(old_parts) or ["[removed]"]
            new = rewritten(message, new_parts, take(reasoning), take(others), calls_of(message))
            if old_artifact := _artifact_strings(message):
                artifact = _with_strings(getattr(message, "artifact", None), take(old_artifact))
                new = new.model_copy(update={"artifact": artifact})
            return new

        return self._map(self.returned, write)

    def _answers(self, message: BaseMessage) -> bool:
        return isinstance(message, ToolMessage) and message.tool_call_id == self._call.id

    def _note(self, message: BaseMessage) -> BaseMessage:
        parts, reasoning, others = filled_strings_of(message)
        if self._answers(message) and isinstance(message, ToolMessage):
            self.answer, self._parts, parts = message, self._parts + parts, []
        self._extras += [*parts, *reasoning, *others, *_artifact_strings(message)]
        return message

    def _map(self, returned: Returned, change: Callable[[BaseMessage], BaseMessage]) -> Returned:
        if isinstance(returned, BaseMessage):
            passed_on = returned.type == "remove" or returned in self._known
            return returned if passed_on else change(returned)
        if isinstance(returned, list):
            return [self._map(item, change) for item in returned]
        update = returned.update if isinstance(returned, Command) else None
        if isinstance(update, list):
            return replace(returned, update=self._map(convert_to_messages(update), change))
        if isinstance(update, dict) and (raw := update.get("messages")):
            messages = convert_to_messages(raw if isinstance(raw, list) else [raw])
            return replace(returned, update={**update, "messages": self._map(messages, change)})
        return returned


def _artifact_strings(message: BaseMessage) -> list[str]:
    found: list[str] = []
    map_strings(getattr(message, "artifact", None), collecting(found))
    return found


def _with_strings(artifact: Any, strings: list[str]) -> Any:
    remaining = iter(strings)
    return map_strings(artifact, lambda _: next(remaining)) if strings else None
