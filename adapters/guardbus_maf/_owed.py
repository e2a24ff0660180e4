"""Results that a conversation kept by the provider still waits for.

Such a conversation stays at its last accepted reply. If the run ends before the results of that
reply's calls have been sent, they go out with the next turn.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence

from agent_framework import AgentSession, Content, Message

from ._session import keep, kept, put


def owe(session: AgentSession | None, messages: Iterable[Message]) -> None:
    if session is None or not session.service_session_id:
        return
    for content in (content for message in messages for content in message.contents):
        if content.type == "function_result":
            put(session, "owed", content.call_id or "", content.to_dict())


def with_owed(session: AgentSession | None, messages: Sequence[Message]) -> Sequence[Message]:
    results = [Content.from_dict(result) for result in kept(session, "owed").values()]
    return [Message("tool", results), *messages] if results else messages


def note_delivered(session: AgentSession | None) -> None:
    if session and kept(session, "owed"):
        keep(session, "owed", {})
