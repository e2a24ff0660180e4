"""Keeps requests valid when the stored history has a gap between a call and its result.

A conversation can go on past a call that waits for approval, and MAF stores the late result where
it arrives. Under per-call persistence, a run that fails leaves its last calls with no result.
Providers want each call followed at once by exactly one.
"""

from __future__ import annotations

from collections.abc import Sequence
from itertools import dropwhile, islice, takewhile

from agent_framework import AgentSession, Content, Message

from ._extras import is_local_call
from ._session import kept, put
from ._updates import copy_of


def note_gaps(session: AgentSession) -> None:
    """Only a session that may have gaps pays for the search."""
    put(session, "history", "gaps", True)


def without_gaps(session: AgentSession | None, messages: Sequence[Message]) -> Sequence[Message]:
    """A call with no result is left out, a late one moves to its result, a second result goes."""
    if session is None or session.service_session_id or not kept(session, "history"):
        return messages
    repaired: list[Message] = []
    open_calls: set[str | None] = set()
    late_calls: dict[str | None, Content] = {}
    for index, message in enumerate(messages):
        contents, due = [], []
        for content in message.contents:
            key = content.call_id
            if is_local_call(content):
                if key not in _answered_next(messages, index):
                    late_calls[key] = content
                    continue
                open_calls.add(key)
            elif content.type == "function_result" and message.role == "tool":
                if key in open_calls:
                    open_calls.remove(key)
                elif key in late_calls:
                    due.append(late_calls.pop(key))
                else:
                    continue
            contents.append(content)
        if due:
            repaired.append(Message("assistant", due))
        if len(contents) < len(message.contents):
            message = copy_of(message)
            message.contents = contents
        if contents:
            repaired.append(message)
    return repaired


def _answered_next(messages: Sequence[Message], index: int) -> set[str | None]:
    """The results that follow the reply at `index`, before anyone speaks again."""
    after = dropwhile(lambda m: m.role == "assistant", islice(messages, index + 1, None))
    return {key for message in takewhile(_result_ids, after) for key in _result_ids(message)}


def _result_ids(message: Message) -> list[str | None]:
    return [content.call_id for content in message.contents if content.type == "function_result"]
