"""A streamed reply: what the gates release as it comes, and the rest once it has been checked."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing
from functools import reduce
from operator import add
from typing import Any

from semantic_kernel import contents as sk

from guardbus.adapter import Turn, with_fields

Chunk = sk.StreamingChatMessageContent


class Relay:
    """The chunks of one model call, over all of its attempts."""

    def __init__(self, turn: Turn, model: str, index: int, send: Callable[[Chunk], None]) -> None:
        self.release = turn.release()
        self._judged = turn.judges_replies
        self._blank = chunk("", ai_model_id=model, function_invoke_attempt=index)
        self._send = send

    async def read(self, stream: AsyncGenerator[list[Chunk]]) -> list[Chunk]:
        """Read one attempt to its end, and pass on what may be shown."""
        chunks = []
        async with aclosing(stream):
            async for choices in stream:
                for raw in filter(None, choices):
                    chunks.append(raw)
                    if text := await self.release.feed(_text(raw)):
                        self._show([_piece(text)], None if self._judged else raw, early=True)
        return chunks

    def joined(self, chunks: list[Chunk]) -> sk.ChatMessageContent:
        """Join `chunks` into one message. The framework's `+` would take quadratic time."""
        others = [
            with_fields(self._blank, items=items)
            for raw in chunks
            if (items := [item for item in raw.items if not isinstance(item, sk.TextContent)])
        ]
        return sk.ChatMessageContent(
            role=sk.AuthorRole.ASSISTANT,
            items=list(reduce(add, others, self._blank).items),
            content="".join(map(_text, chunks)),
        ).model_copy(
            update={
                "metadata": {k: v for raw in chunks for k, v in raw.metadata.items() if v},
                "inner_content": chunks[-1].inner_content if chunks else None,
                "finish_reason": next(filter(None, (raw.finish_reason for raw in chunks)), None),
            }
        )

    def finish(self, reply: sk.ChatMessageContent) -> None:
        """Show what is left of the checked `reply`. The agent hides a chunk that has a call."""
        calls = [item for item in reply.items if isinstance(item, sk.FunctionCallContent)]
        others = [
            i for i in reply.items if not isinstance(i, sk.FunctionCallContent | sk.TextContent)
        ]
        [rest] = self.release.remainder([_text(reply)])
        self._show([_piece(rest), *others] if rest else others, reply)
        if calls:  # each has an index of its own, or the framework may merge them
            self._show([with_fields(call, index=at) for at, call in enumerate(calls)], None)

    def _show(
        self, items: list[Any], source: sk.ChatMessageContent | None, *, early: bool = False
    ) -> None:
        fields: dict[str, Any] = {"items": items, "metadata": {}}
        if source is not None:
            fields["inner_content"] = source.inner_content
            fields["metadata"] = {**source.metadata, **({"usage": None} if early else {})}
            fields["finish_reason"] = None if early else source.finish_reason
        self._send(with_fields(self._blank, **fields))


def chunk(text: str, **fields: Any) -> Chunk:
    return Chunk(role=sk.AuthorRole.ASSISTANT, choice_index=0, content=text, **fields)


def _piece(text: str) -> sk.StreamingTextContent:
    return sk.StreamingTextContent(choice_index=0, text=text)


def _text(message: sk.ChatMessageContent) -> str:
    return "".join(item.text for item in message.items if isinstance(item, sk.TextContent))
