"""The event API: open an event with its input, and close it once with its output."""

from __future__ import annotations

from dataclasses import dataclass, field
from typing import Literal

from ._errors import NotSent
from ._reply import Reply
from ._sessions import Session, Sessions
from ._settings import Settings
from ._transport import Transport

EventType = Literal["user_agt", "agt_llm", "agt_tool", "agt_mem", "agt_agt"]

# Sent in place of empty text, since the service requires both an input and an output.
NO_CONTENT = "[no content]"

_SESSION_CLOSED = r"\bsession\b.{0,80}\b(closed|expired|ended|finished|inactive)"
_INPUT_NEEDED = r"\binput\b.{0,40}\b(required|missing)|\b(requires?|required|missing)\b.{0,40}input"


@dataclass(slots=True, eq=False)
class Event:
    """An Aiceberg event. It is open, and awaits its output, for as long as it has an `id`."""

    type: EventType
    input: str = field(repr=False)
    conversation: str
    user: str | None = field(repr=False)
    session_id: str = ""
    id: str | None = None
    blocked: bool = False


class Client:
    """Each call returns the service's reply or raises `ServiceError`; see `Transport.post`."""

    def __init__(self, settings: Settings, transport: Transport) -> None:
        self._selector = settings.selector
        self._transport = transport
        self._sessions = Sessions()
        self._close_needs_input = False

    async def open(self, event: Event, limit: float) -> Reply:
        reply = await self._create(event, {"input": event.input}, limit)
        event.id = reply.event_id
        return reply

    async def close(self, event: Event, output: str, limit: float) -> Reply:
        """Send the output. If the event is not open, send its input too, as a new event."""
        if event.id is None:
            return await self._create(event, {"input": event.input, "output": output}, limit)
        return await self._finish(event, event.input, output, limit)

    async def abandon(self, event: Event, notice: str, limit: float) -> None:
        """Close an open event with a fixed notice, and without repeating its content."""
        if event.id is not None:
            await self._finish(event, notice, notice, limit)

    async def _create(self, event: Event, content: dict[str, str], limit: float) -> Reply:
        session = self._sessions.current(event.conversation)
        is_new_here = not session.started
        reply = await self._post_input(event, session, content, limit)
        if not reply.invalid_request or reply.ruling(("input", "output")):
            return reply
        if reply.complains_of(_SESSION_CLOSED):
            session = self._sessions.replace(event.conversation)
            return await self._post_input(event, session, content, limit)
        if is_new_here:
            # We do not know how the service words the refusal of a closed session. In case this
            # was such a refusal, use a new session id next time.
            self._sessions.replace(event.conversation)
        return reply

    async def _post_input(
        self, event: Event, session: Session, content: dict[str, str], limit: float
    ) -> Reply:
        event.session_id = session.id
        payload = self._envelope(event) | content
        if starts := not session.started:
            payload["session_start"] = session.started = True
        try:
            reply = await self._transport.post(payload, limit)
        except NotSent:
            if starts:
                session.started = False
            raise
        if reply.accepted:
            session.note_input()
        elif starts:
            session.started = False
        return reply

    async def _finish(self, event: Event, input: str, output: str, limit: float) -> Reply:
        # Treat the event as closed unless the close surely did not happen. A request that was
        # cancelled or cut off may have been stored, and a later notice must not overwrite it.
        event_id, event.id = event.id, None
        payload = self._envelope(event) | {"event_id": event_id, "output": output}
        try:
            reply = await self._post_output(payload, input, limit)
        except NotSent:
            event.id = event_id
            raise
        if not reply.accepted:
            event.id = event_id
        return reply

    async def _post_output(self, payload: dict[str, object], input: str, limit: float) -> Reply:
        if not self._close_needs_input:
            reply = await self._transport.post(payload, limit)
            if not reply.complains_of(_INPUT_NEEDED) or reply.ruling(("output",)):
                return reply
        reply = await self._transport.post(payload | {"input": input}, limit)
        self._close_needs_input |= reply.accepted
        return reply

    def _envelope(self, event: Event) -> dict[str, object]:
        payload: dict[str, object] = {
            **self._selector,
            "event_type": event.type,
            "session_id": event.session_id,
            "forward_to_llm": False,  # by default, Aiceberg would call a model itself
        }
        if event.user:
            payload["metadata"] = {"user_id": event.user}
        return payload
