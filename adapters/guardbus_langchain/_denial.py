"""The reply that ends a stopped run, and the metadata that marks it."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any
from uuid import uuid4

from langchain_core.messages import AIMessage, BaseMessage, ToolMessage

from guardbus import ConfigError, Deny
from guardbus.adapter import Turn, deny_fields

_KEY = "guardbus"


def denial(result: Any) -> Deny | None:
    """Tell whether a guard's denial ended a run.

    A denied tool call does not end the run, unless the guard also halts it.

    :param result: What `invoke` returned, a state snapshot, or a message from a stream.
    :return: The `Deny` that ended the run, or None.
    :raises ConfigError: If `result` is none of those.
    """
    if not isinstance(result, BaseMessage):
        state = result
        if not isinstance(state, Mapping):
            state = getattr(result, "value", None) or getattr(result, "values", None)
        if not isinstance(state, Mapping):
            raise ConfigError("denial() takes an agent's result, its state, or a message.")
        if not (messages := state.get("messages")):
            return None
        result = messages[-1]
    fields = _mark_on(result).get("deny")
    return Deny(**fields) if fields else None


def mark(turn: Turn, *, passing: bool = False) -> dict[str, Any]:
    """The `response_metadata` of a message that stops `turn`."""
    fields = deny_fields(deny) if (deny := turn.run.denial) else None
    return {_KEY: {"version": 1, "deny": fields, "passing": passing}}


def last_words(turn: Turn, *, passing: bool = False) -> AIMessage:
    """The reply of a stopped run.

    A `passing` reply answers an input that was not stored, so the next run removes it. It has to be
    stored until then, because `invoke` returns the state.
    """
    metadata = mark(turn, passing=passing)
    return AIMessage(turn.last_words, id=str(uuid4()), response_metadata=metadata)


def recall_halt(turn: Turn, written: Iterable[object]) -> None:
    """Stop a resumed run if a call of its batch halted while another was paused."""
    results = (each for each in written if isinstance(each, ToolMessage))
    if deny := next(filter(None, map(denial, results)), None):
        turn.run.halt(deny.code, deny.message)


def is_last_words(message: BaseMessage) -> bool:
    return isinstance(message, AIMessage) and bool(_mark_on(message))


def is_passing(message: BaseMessage) -> bool:
    return bool(_mark_on(message).get("passing"))


def _mark_on(message: object) -> Mapping[str, Any]:
    found: Mapping[str, Any] = getattr(message, "response_metadata", {}).get(_KEY, {})
    return found
