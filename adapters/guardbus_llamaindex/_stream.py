"""A streamed reply: what the gates release as it comes, and the rest once it has been checked."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from llama_index.core.base.llms.types import ChatMessage, ChatResponse, TextBlock, ThinkingBlock

from guardbus.adapter import Turn, with_fields

from ._usage import field


class Relay:
    """Passes chunks to `show`. Unless `gated`, a reply that any guard judges waits as a whole."""

    def __init__(self, turn: Turn, show: Callable[[ChatResponse], None], *, gated: bool) -> None:
        self.release = turn.release()
        self._show, self._gated, self._judged = show, gated, turn.judges_replies
        self._shown = ""

    async def read(self, stream: AsyncGenerator[ChatResponse]) -> list[ChatResponse]:
        """Read one attempt to its end, and pass on what may be shown."""
        chunks, release = [], self.release
        async with aclosing(stream):
            async for chunk in stream:
                chunks.append(chunk)
                if self._gated:
                    text = await release.feed(chunk.delta or "", part=_part_of(chunk))
                else:
                    release.hear(chunk.delta or "")
                    text = "" if self._judged else chunk.delta or ""
                thought = None if self._judged else chunk.additional_kwargs.get("thinking_delta")
                if text or thought:
                    release.begun = True
                    self._shown += text
                    self._show(
                        ChatResponse(
                            message=ChatMessage(role="assistant", content=self._shown),
                            delta=text,
                            raw=None if self._judged else chunk.raw,
                            additional_kwargs={"thinking_delta": thought},
                        )
                    )
        return chunks

    def last(self, checked: ChatResponse) -> ChatResponse:
        """The chunk that has the whole `checked` reply, and all of it that has yet to be shown."""
        blocks = checked.message.blocks
        texts = [block.text for block in blocks if isinstance(block, TextBlock)]
        rest = self.release.remainder(texts) if self._gated else [*texts] * (not self._shown)
        thoughts = [block.content or "" for block in blocks if isinstance(block, ThinkingBlock)]
        about = {"thinking_delta": "".join(thoughts) or None} if self._judged else {}
        return with_fields(checked, delta="".join(rest), additional_kwargs=about)


def _part_of(chunk: ChatResponse) -> object:
    """A value that changes when another text part begins. Clients show that in two ways."""
    parts = sum(isinstance(block, TextBlock) for block in chunk.message.blocks)
    return parts, field(chunk.raw, "output_index"), field(chunk.raw, "content_index")
