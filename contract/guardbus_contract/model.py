"""The model of every driver: it follows a script, and notes what it was sent."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from guardbus import Tool, ToolCall

#: The piece that ends one text part of a reply.
NEXT_PART = object()
_MOST_REQUESTS = 500


class Entry(NamedTuple):
    """One item of a conversation. Approval requests and their answers are not entries."""

    kind: str  # "system", "user", "assistant", "call" or "result"
    text: str  # for a call, its name and then its arguments as JSON
    call_id: str | None = None


#: One step for each request, or a function that makes the step from a request's entries. A step
#: is a piece or a list of pieces, which are a stream's chunks. A piece is a string, a `ToolCall`,
#: `NEXT_PART`, an exception to raise, or an async function to await.
Script: TypeAlias = Sequence[Any] | Callable[[list[Entry]], Any]


def is_paired(entries: Sequence[Entry]) -> bool:
    """Whether each tool call has exactly one result."""
    calls = Counter(entry.call_id for entry in entries if entry.kind == "call")
    return calls == Counter(entry.call_id for entry in entries if entry.kind == "result")


class Model:
    """Give the host a bound method or a closure: leak checks must not reach the script."""

    def __init__(self, script: Script) -> None:
        self.requests: list[list[Entry]] = []
        self.instructions: list[str] = []
        self.tools: list[list[Tool]] = []
        self.sent: list[Any] = []
        self._script = script

    def reply(
        self, entries: list[Entry], instructions: str | None, tools: Iterable[Tool], sent: object
    ) -> list[Any]:
        """The pieces that answer one request. Every tool call among them has an id.

        `entries` are without the instructions, and `sent` is the request in the host's objects.
        As a provider does, this raises if a tool call has no result.
        """
        number = len(self.requests)
        self.requests.append(entries)
        self.instructions.append(instructions or "")
        self.tools.append(list(tools))
        self.sent.append(sent)
        if not is_paired(entries):
            raise AssertionError("Each tool call needs exactly one result.")
        if number >= _MOST_REQUESTS:
            raise AssertionError(f"The run is still going after {number} requests.")
        if not callable(self._script) and number >= len(self._script):
            raise AssertionError(f"The script has no step for request {number + 1}.")
        step = self._script(entries) if callable(self._script) else self._script[number]
        if isinstance(step, str):
            return re.findall(r"\S+\s*|\s+", step) or [""]
        return [_with_id(piece) for piece in (step if isinstance(step, list) else [step])]


def _with_id(piece: object) -> object:
    return replace(piece, id=piece.id or uuid4().hex) if isinstance(piece, ToolCall) else piece


async def play(pieces: Iterable[Any]) -> AsyncIterator[Any]:
    """Yield the strings, calls and `NEXT_PART`s. Raise the exceptions, and await the functions."""
    for piece in pieces:
        await asyncio.sleep(0)  # a real reply can be cancelled on its way
        if isinstance(piece, BaseException):
            raise piece
        if callable(piece):
            await piece()
        else:
            yield piece
