"""The gate behind `incremental`: it releases a streamed reply as growing segments pass.

Every segment starts at the beginning of the reply, so no check misses a value that spans two
chunks. A segment ends between words, because half of a word may read as another word.
"""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable

# Characters that must arrive before the first check. Each later check waits for twice as many as
# the one before, so all the segments together are at most twice as long as the reply.
FIRST_SEGMENT = 128
# Characters at the end of a segment that stay hidden although they passed. They may be the start
# of something that is blocked once it is complete, such as a card number written in groups.
HELD_BACK = 64

# Chinese and Japanese have no spaces, so their full stops and commas also end a word.
_up_to_last_break = re.compile(r"(?s).*(?:\S\s|[\u3001\u3002\uff01\uff0c\uff1b\uff1f])").match


class SegmentGate:
    """`passes` checks one segment. After a segment fails, the rest waits for the final check."""

    def __init__(self, passes: Callable[[str], Awaitable[bool]]) -> None:
        self._passes = passes
        self._chunks: list[str] = []
        self._length = 0
        self._next_check = FIRST_SEGMENT
        self._released = 0
        self._shut = False

    def feed(self, text: str, /) -> str | Awaitable[str]:
        # Not `async def`: most chunks need no request, and awaiting each would cost time.
        if self._shut:
            return ""
        self._chunks.append(text)
        self._length += len(text)
        if self._length < self._next_check:
            return ""
        self._next_check = 2 * self._length
        return self._release("".join(self._chunks))

    async def _release(self, reply: str) -> str:
        checked = _last_break(reply, len(reply))
        start, end = self._released, _last_break(reply, checked - HELD_BACK)
        if end <= start:
            return ""
        self._shut = not await self._passes(reply[:checked])
        if self._shut:
            return ""
        self._released = end
        return reply[start:end]


def _last_break(text: str, limit: int) -> int:
    """The last place, no later than `limit`, that is between two words. 0 if there is none."""
    match = _up_to_last_break(text, 0, limit)
    return match.end() if match else 0
