"""Streams a reply to the caller.

Claude Code gets each reply whole and checked, so it neither stores early text nor starts a tool
early. The caller's events come from here instead, with blocks numbered in the order shown.
"""

from __future__ import annotations

from collections.abc import Iterable
from uuid import uuid4

from claude_agent_sdk import StreamEvent

from guardbus.adapter import Turn

from . import _events as events
from ._codec import THINKING, Json, text_block
from ._context import Conversation


def show(conversation: Conversation, shown: Iterable[Json]) -> None:
    for event in shown:
        conversation.emit(StreamEvent(str(uuid4()), conversation.session, event))


class Relay:
    def __init__(self, conversation: Conversation, turn: Turn) -> None:
        self.release = turn.release()
        self._conversation = conversation
        self._judged = turn.judges_replies
        self._opening: Json = {}
        self._flowing = True
        #: The provider's number of the block that is being shown.
        self._open: int | None = None
        #: The types of the blocks that have been begun.
        self._begun: list[str] = []

    async def hear(self, event: Json) -> None:
        kind, change, index = event["type"], event.get("delta", {}), event.get("index")
        if kind == "message_start":
            self._opening, self._flowing = events.opening(event["message"]), True
        elif kind == "content_block_start":
            block = event["content_block"]
            self._flowing &= block["type"] in ("text", *THINKING)
            if block["type"] == "text":
                await self._text(event["index"], block["text"])
            elif self._flowing and not self._judged:
                self._begin(event["index"], block)
        elif change.get("type") == "text_delta":
            await self._text(event["index"], change["text"])
        elif kind == "content_block_delta":
            self.release.hear(change.get("thinking") or change.get("partial_json") or "")
            if index == self._open and self._begun[-1] in THINKING:
                self._show(event | {"index": len(self._begun) - 1})

    def finish(self, reply: Json) -> None:
        """Show what is left of the checked `reply`."""
        if not self._begun:
            show(self._conversation, events.events_of(reply))
            return
        blocks, last = list(reply["content"]), len(self._begun) - 1
        texts = [block for block in blocks if block["type"] == "text"]
        if self._begun[-1] == "text":
            count = self._begun.count("text")
            rest = self.release.remainder([block["text"] for block in texts])[count - 1]
            self._show(*events.block_end(last, texts[count - 1], rest))
        else:
            self._show(events.block_stop(last))
        for kind in self._begun:
            if shown := next((block for block in blocks if block["type"] == kind), None):
                blocks.remove(shown)
        for index, block in enumerate(blocks, last + 1):
            self._show(*events.block_events(index, block))
        self._show(*events.ending(reply))
        self._begun.clear()

    def abort(self) -> None:
        """End a message that was begun, and will not be finished."""
        if self._begun:
            self._show(events.block_stop(len(self._begun) - 1), {"type": "message_stop"})

    async def _text(self, index: int, chunk: str) -> None:
        if not self._flowing:
            self.release.hear(chunk)
        elif text := await self.release.feed(chunk, part=index):
            if index != self._open:
                self._begin(index, text_block(""))
            self._show(events.delta(len(self._begun) - 1, "text", text=text))

    def _begin(self, index: int, block: Json) -> None:
        count, self.release.begun = len(self._begun), True
        before = events.block_stop(count - 1) if count else self._opening
        self._show(before, events.block_start(count, block))
        self._open = index
        self._begun.append(block["type"])

    def _show(self, *shown: Json) -> None:
        show(self._conversation, shown)
