"""Ends a run, and gives the caller the response, the denial's message or the error."""

from __future__ import annotations

from typing import Any

from agent_framework import AgentResponse, AgentResponseUpdate, Message

from guardbus import ConfigError, Denied, Deny
from guardbus.adapter import deny_fields

from ._context import RunContext
from ._history import note_incomplete
from ._pause import void_unanswered

_KEY = "guardbus_denial"


def denial(response: AgentResponse[Any] | AgentResponseUpdate) -> Deny | None:
    """Find out whether a guard's denial ended a run.

    :param response: The run's response, or the last update of its stream.
    :return: The `Deny` that ended the run, or `None` if the run was not denied.
    :raises ConfigError: If `response` is neither a response nor an update.
    """
    if not isinstance(response, (AgentResponse, AgentResponseUpdate)):
        raise ConfigError("denial() takes a response, such as `await stream.get_final_response()`.")
    fields = (response.additional_properties or {}).get(_KEY)
    return Deny(**fields) if fields else None


def mark(verdict: Deny) -> dict[str, Any]:
    """The `additional_properties` from which `denial` reads `verdict`."""
    return {_KEY: deny_fields(verdict)}


async def abort(run: RunContext, error: BaseException) -> None:
    if run.session and run.replies and run.stores_each_call:
        note_incomplete(run.session)
    await run.turn.end(error)


async def conclude(
    run: RunContext, response: AgentResponse[Any] | None
) -> tuple[AgentResponse[Any] | None, AgentResponseUpdate | None]:
    """End the run. Return the final response, and the last update for a stream, if any."""
    stop = run.turn.stop
    # After a `ConfigError` no tool has run, so the caller can send the same answers again.
    if stop is not None and not isinstance(stop, ConfigError):
        await void_unanswered(run)
    if error := run.turn.error:
        raise error
    await run.turn.end(paused=bool(response and response.user_input_requests))
    if not isinstance(stop, Denied):
        return response, None
    said = response is not None and run.last_words_said
    response = response or AgentResponse(agent_id=run.agent.id, finish_reason="stop")
    update = AgentResponseUpdate(additional_properties=mark(stop.verdict))
    response.additional_properties.update(mark(stop.verdict))
    if not said:
        words = Message("assistant", [stop.verdict.message], author_name=run.agent.name)
        response.messages.append(words)
        update.role, update.author_name = "assistant", words.author_name
        update.contents = list(words.contents)
    return response, update
