"""Tells which text part of a reply each streamed chunk will be merged into."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any, NamedTuple

from langchain_core.messages import merge_content

from ._blocks import is_text


class Piece(NamedTuple):
    text: str
    part: int  # from 0
    #: The `index` and `id` by which LangChain merges the block, or None for a bare string.
    place: dict[str, Any] | None


class ChunkParts:
    """Keeps only the place of the current part, so a chunk costs the same however late it comes."""

    def __init__(self) -> None:
        self._part = -1
        self._place: dict[str, Any] | None = None
        self._in_string = False

    def pieces(self, content: str | list[Any]) -> Iterator[Piece]:
        """The text of the next chunk."""
        for block in [content] if isinstance(content, str) else content:
            self._in_string &= isinstance(content, str)  # a string in a list is its own part
            text = block if isinstance(block, str) else is_text(block) and block["text"]
            if text:
                self._part += self._enter(block)
                yield Piece(text, self._part, self._place)

    def _enter(self, block: str | dict[str, Any]) -> bool:
        """Whether `block` begins a part."""
        if isinstance(block, str):
            begins, self._in_string, self._place = not self._in_string, True, None
            return begins
        place = {key: block[key] for key in ("index", "id") if block.get(key) is not None}
        merged: Any = merge_content([self._place or {}], [place])
        self._place = merged[-1]
        return len(merged) > 1
