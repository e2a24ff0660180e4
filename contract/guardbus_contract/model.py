"""The model of every driver: it follows a script, and notes what it was sent."""

import asyncio
import re
from collections import Counter
from collections.abc import AsyncIterator, Callable, Iterable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, TypeAlias
from uuid import uuid4

from guardbus import Tool, ToolCall

NEXT_PART = object()
"""The piece of a scripted reply that ends one text part and starts the next."""

_MOST_REQUESTS = 500


class Entry(NamedTuple):
    """One item of a conversation, in a form that is the same for every framework.

    Requests for approval and their answers are not entries.

    :ivar kind: "system", "user", "assistant", "call" or "result".
    :ivar text: The text. For a call, this is the tool's name, a space, and the arguments as JSON.
    :ivar call_id: The id of the call, for a call or a result.
    """

    kind: str
    text: str
    call_id: str | None = None


Script: TypeAlias = Sequence[Any] | Callable[[list[Entry]], Any]


def is_paired(entries: Sequence[Entry]) -> bool:
    """Whether each tool call has exactly one result."""
    calls = Counter(entry.call_id for entry in entries if entry.kind == "call")
    return calls == Counter(entry.call_id for entry in entries if entry.kind == "result")


class Model:
    """The scripted model that the suite gives to each `Agent`.

    A script is a list with one step for each request, or a function that makes a step from a
    request's entries. A step is a piece or a list of pieces, which are the chunks of a stream. A
    piece is a string, a `ToolCall`, `NEXT_PART`, an exception to raise, or an async function to
    await.

    Let the framework reach this object only through a bound method or a closure. The search for
    leaks follows attributes, and would otherwise find the secrets in the script.

    :param script: The script.
    :ivar requests: The entries of each request so far.
    :ivar instructions: The instructions of each request so far.
    :ivar tools: The tools of each request so far.
    :ivar sent: Each request so far, in the framework's own objects.
    """

    def __init__(self, script: Script) -> None:
        self.requests: list[list[Entry]] = []
        self.instructions: list[str] = []
        self.tools: list[list[Tool]] = []
        self.sent: list[Any] = []
        self._script = script

    def reply(
        self, entries: list[Entry], instructions: str | None, tools: Iterable[Tool], sent: object
    ) -> list[Any]:
        """Record one request, and answer it from the script.

        :param entries: The conversation, without the instructions.
        :param instructions: The request's instructions, or None.
        :param tools: The tools that the request offers.
        :param sent: The request in the framework's own objects, which tests search for leaks.
        :return: The pieces of the reply, to pass to `play`. Every tool call among them has an id.
        :raises AssertionError: If a tool call does not have exactly one result, if the script has
            ended, or after 500 requests.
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
    """Play the pieces of a reply: raise each exception, await each function, and yield the rest.

    :param pieces: What `Model.reply` returned.
    :return: The strings, tool calls and `NEXT_PART` markers, and any content from `Shapes.replies`.
    """
    for piece in pieces:
        await asyncio.sleep(0)  # a real reply can be cancelled on its way
        if isinstance(piece, BaseException):
            raise piece
        if callable(piece):
            await piece()
        else:
            yield piece
