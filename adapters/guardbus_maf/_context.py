"""What the agent, chat and function middleware share about one guarded run."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agent_framework import AgentSession, HistoryProvider, Message

from guardbus import ConfigError
from guardbus.adapter import Current, Options, Turn

from ._codec import MessageCodec
from ._requests import describe, out_of_reach


@dataclass(frozen=True, eq=False)
class Settings(Options):
    """The arguments of `middleware()`."""

    wrapped_client: Any = None


class CheckedMemory(NamedTuple):
    """The memory as a guard rewrote it."""

    messages: list[Message]
    loaded: dict[str, int]  # how many messages each source had given
    replies: int  # before it was loaded; middleware that loops loads it again


@dataclass(slots=True)
class RunContext:
    settings: Settings
    agent: Any
    session: AgentSession | None
    turn: Turn
    codec: MessageCodec = field(default_factory=MessageCodec)
    checked_input: list[Message] = field(default_factory=list)
    #: The provider has put the inner middleware in place, and the client is at work.
    wired: bool = False
    #: How many model calls have come to the outer middleware, and how many were answered.
    arrivals: int = 0
    replies: int = 0
    #: The batches of paused calls of which the input answers some.
    answered_batches: set[str] = field(default_factory=set)
    paused: bool = False
    abandoned: bool = False
    last_words_said: bool = False
    memory: CheckedMemory | None = None
    #: Replies whose contents were streamed out of order: as streamed, and as they should be.
    reordered: list[tuple[list[Message], list[Message]]] = field(default_factory=list)

    @property
    def stores_each_call(self) -> bool:
        """Whether MAF writes the history after each model call, rather than after the run."""
        return self.agent.require_per_service_call_history_persistence and any(
            isinstance(provider, HistoryProvider) for provider in self.agent.context_providers
        )

    def require_tools(self, tools: Sequence[object]) -> None:
        described = list(map(describe, tools)) if self.replies == 0 else None
        self.turn.require_tools(described, hosted=out_of_reach(tools))


current: Current[RunContext] = Current()


def wired_run() -> RunContext:
    run = current.get()
    if run is None or not run.wired:
        error = ConfigError(
            "The guards lost track of this run. Middleware that comes after middleware(bus) must "
            "keep the context variables and the agent's context providers, or be listed before it."
        )
        raise run.turn.fail(error) if run else error
    return run
