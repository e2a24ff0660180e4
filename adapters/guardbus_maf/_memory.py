"""The `on_memory` event, and keeping its rewrite in force for the whole run."""

from __future__ import annotations

from collections.abc import Sequence

from agent_framework import Message, SessionContext

from guardbus import Memory

from ._messages import restore, view
from ._visit import Remembered, Visit


async def check_memory(visit: Visit, context: SessionContext) -> None:
    visit.memory = None
    shown = view(context.get_messages(), visit.known)
    checked = await visit.turn.check(Memory(shown))
    if checked.messages is shown:
        return
    loaded = {source: len(messages) for source, messages in context.context_messages.items()}
    context.context_messages.clear()
    # A message with no source would be stored as input, so a new one takes its neighbour's.
    source = "guardbus"
    for message in restore(shown, checked.messages):
        source = _source_of(message) or source
        context.extend_messages(source, [message])
    visit.memory = Remembered(context.get_messages(), loaded, visit.replies)


def as_remembered(visit: Visit, messages: Sequence[Message]) -> Sequence[Message]:
    """With per-call persistence MAF loads the raw history again for each later model call."""
    memory = visit.memory
    if memory is None or visit.replies == memory.replies or not visit.stores_each_call:
        return messages
    to_skip = dict(memory.loaded)
    newer = []
    for message in messages:
        source = _source_of(message)
        if source and to_skip.get(source):
            to_skip[source] -= 1
        else:
            newer.append(message)
    return [*memory.messages, *newer]


def _source_of(message: Message) -> str | None:
    source: str | None = message.additional_properties.get("_attribution", {}).get("source_id")
    return source
