"""What an adapter provides to join the contract suite.

Add a module to `drivers/` with a list `DRIVERS`: one driver for each way in which the host can
run, such as streamed and not. Every test in this package then runs against each of them.

A script has one step for each model request. A step is a string, a `ToolCall`, an exception to
raise, or a list of those, which are a stream's chunks; an async function in the list is awaited
there, and `NEXT_PART` ends one text part of the reply. A function in place of the script gets each
request's entries, and returns the step. The model reports usage, gives calls without an id a unique
one, and rejects unpaired calls.
"""

from collections.abc import AsyncIterator
from contextlib import AbstractAsyncContextManager
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Protocol

from guardbus import Bus, Deny

NEXT_PART = object()


def with_next_part_as(piece: object, script: list[Any]) -> list[Any]:
    """`script` with the host's own way of keeping two texts apart."""
    return [
        [piece if each is NEXT_PART else each for each in step] if isinstance(step, list) else step
        for step in script
    ]


class Entry(NamedTuple):
    """One item of a conversation. Approval requests and their answers are not entries."""

    kind: str  # "system", "user", "assistant", "call" or "result"
    text: str  # for a call, its name and then its arguments as JSON
    call_id: str | None = None


@dataclass
class Reply:
    text: str  # all that the assistant said in this run
    denial: Deny | None
    chunks: list[str]  # the text of a stream, as it came
    pending: list[Any] = field(default_factory=list)  # the host's approval requests
    objects: Any = None  # everything that the caller was given, for leak checks


class Conversation(Protocol):
    id: str

    def history(self) -> list[Entry]: ...

    def saved(self) -> Any:
        """Everything that the host keeps, for leak checks."""

    def reloaded(self) -> "Conversation":
        """An independent copy with the same id, by way of the host's own serialisation."""


class Agent(Protocol):
    requests: list[list[Entry]]  # without the instructions
    instructions: list[str]  # of each request
    offered: list[list[str]]  # the tool names of each request
    sent: Any  # the requests as the host's objects, for leak checks

    def conversation(self, **tags: str) -> Conversation: ...

    async def run(self, text: str, conversation: Conversation | None = None) -> Reply: ...

    async def resume(
        self, conversation: Conversation, pending: list[Any], approved: bool, by: str | None = None
    ) -> Reply: ...

    def arguments_of(self, pending: Any) -> dict[str, Any]:
        """What an approval request shows the approver."""

    def stream(
        self, text: str, conversation: Conversation | None = None
    ) -> AbstractAsyncContextManager[AsyncIterator[str]]:
        """The chunks of text that are not empty. Leaving the block closes the stream."""

    def as_tool(self, name: str) -> Any:
        """A tool with one argument, `task`."""


class Driver(Protocol):
    name: str
    streamed: bool
    #: False if the host can only buffer. `explain` and the docs must say so.
    incremental: bool

    def agent(
        self,
        bus: Bus | None,
        script: Any,
        tools: Any = (),
        *,
        instructions: str | None = None,
        **options: Any,
    ) -> Agent:
        """`tools` are plain functions, and `options` the adapter's. No bus means no adapter."""
