"""Incremental release of a streamed reply."""

from __future__ import annotations

from collections.abc import Awaitable, Callable


class SegmentGate:
    """Shows interceptors the reply as it grows, and releases each chunk that they allow.

    The gate stays one chunk behind, so that the last chunk waits for the whole reply's verdict.
    """

    def __init__(self, permits: Callable[[str], Awaitable[bool]]) -> None:
        self._permits = permits
        #: Whether the gate has received any text.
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
