"""The `on_input` event."""

from __future__ import annotations

from agent_framework import Message

from guardbus import Input

from ._messages import restore, view
from ._pause import note_answers
from ._visit import Visit


async def check_input(visit: Visit, messages: list[Message]) -> list[Message]:
    await note_answers(visit, messages)  # first, so that a rejection counts even beside a deny
    shown = view(messages)
    visit.checked_input = restore(shown, (await visit.turn.check(Input(shown))).messages)
    return list(visit.checked_input)


async def check_later_input(visit: Visit, messages: list[Message]) -> None:
    """Check, in place, what agent middleware after ours has added to `messages`."""
    known = {id(message) for message in visit.checked_input}
    places = [index for index, message in enumerate(messages) if id(message) not in known]
    if not places:
        return
    added = await check_input(visit, [messages[index] for index in places])
    if len(added) == len(places):
        for index, message in zip(places, added, strict=True):
            messages[index] = message
    else:
        messages[:] = [*(message for message in messages if id(message) in known), *added]
    visit.checked_input = list(messages)
