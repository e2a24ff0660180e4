"""Incremental release of a streamed reply."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._session import Session


class SegmentGate:
    """Shows interceptors the reply as it grows, and releases each chunk that they allow.

    It stays one chunk behind, since the last one belongs to the verdict on the whole reply.
    """

    def __init__(self, session: Session) -> None:
        self._session = session
        self._released = ""
        self._held = ""
        self._shut = False

    async def feed(self, text: str, /) -> str:
        self._session.streaming = True
        segment, self._held = self._held, text
        if self._shut or not segment:
            return ""
        self._shut = not await self._session.permits_so_far(self._released + segment)
        if self._shut:
            return ""
        self._released += segment
        return segment
