"""Incremental release of a streamed reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable


class SegmentGate:
    """Shows interceptors the reply as it grows, and releases each chunk that they allow.

    It stays one chunk behind, since the last one belongs to the verdict on the whole reply.
    """

    def __init__(self, permits: Callable[[str], Awaitable[bool]]) -> None:
        self._permits = permits
        #: Whether any of the reply has come through it.
        self.fed = False
        self._released = ""
        self._held = ""
        self._shut = False

    async def feed(self, text: str, /) -> str:
        self.fed = True
        segment, self._held = self._held, text
        if self._shut or not segment:
            return ""
        self._shut = not await self._permits(self._released + segment)
        if self._shut:
            return ""
        self._released += segment
        return segment
