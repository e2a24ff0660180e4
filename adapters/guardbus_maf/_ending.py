"""Ends a run: the caller gets the response, the deny's message, or the error."""

from __future__ import annotations

from typing import Any

from agent_framework import AgentResponse, AgentResponseUpdate, Message

from guardbus import ConfigError, Denied

from ._denial import mark
from ._gaps import note_gaps
from ._pause import void_unanswered
from ._visit import Visit


async def abort(visit: Visit, error: BaseException) -> None:
    if visit.session and visit.replies and visit.stores_each_call:
        note_gaps(visit.session)
    await visit.turn.end(error)


async def conclude(
    visit: Visit, response: AgentResponse[Any] | None
) -> tuple[AgentResponse[Any] | None, AgentResponseUpdate | None]:
    """The final response, and the update that a stream still owes its reader."""
    stop = visit.turn.stop
    # After a fault in the set-up nothing has run, and the answers can be sent again.
    if stop is not None and not isinstance(stop, ConfigError):
        await void_unanswered(visit)
    if stop is not None and visit.settings.raises(stop):
        raise stop
    await visit.turn.end(paused=bool(response and response.user_input_requests))
    if not isinstance(stop, Denied):
        return response, None
    said = response is not None and visit.last_words_said
    response = response or AgentResponse(agent_id=visit.agent.id, finish_reason="stop")
    update = AgentResponseUpdate(additional_properties=mark(stop.verdict))
    response.additional_properties.update(mark(stop.verdict))
    if not said:
        words = Message("assistant", [stop.verdict.message], author_name=visit.agent.name)
        response.messages.append(words)
        update.role, update.author_name = "assistant", words.author_name
        update.contents = list(words.contents)
    return response, update
