"""What the three seams share about one guarded run."""

from __future__ import annotations

from collections.abc import Iterable
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from agent_framework import AgentSession, HistoryProvider, Message

from guardbus import ConfigError
from guardbus.adapter import Options, Turn

from ._messages import Known
from ._requests import describe, out_of_reach


@dataclass(frozen=True, eq=False)
class Settings(Options):
    """The arguments of `middleware()`."""

    wrapped_client: Any = None


class Remembered(NamedTuple):
    """The memory as a guard rewrote it."""

    messages: list[Message]
    loaded: dict[str, int]  # how many messages each source had given
    replies: int  # before it was loaded; middleware that loops loads it again


@dataclass(slots=True)
class Visit:
    settings: Settings
    agent: Any
    session: AgentSession | None
    turn: Turn
    checked_input: list[Message] = field(default_factory=list)
    #: The provider has put the inner seams in place, and the client is at work.
    wired: bool = False
    #: How many model calls have come to the outer seam, and how many of them were answered.
    arrivals: int = 0
    replies: int = 0
    #: The input answers calls of an earlier run, so this one must be stored whatever happens.
    resumed: bool = False
    #: The batches of paused calls of which the input answers some.
    answered_batches: set[str] = field(default_factory=set)
    paused: bool = False
    abandoned: bool = False
    last_words_said: bool = False
    #: The ids of the last batch's calls whose own results are in the conversation.
    ran: set[str] = field(default_factory=set)
    memory: Remembered | None = None
    known: Known = field(default_factory=dict)
    #: Replies whose contents were streamed out of order: as streamed, and as they should be.
    reordered: list[tuple[list[Message], list[Message]]] = field(default_factory=list)

    @property
    def stores_each_call(self) -> bool:
        """Whether MAF writes the history after each model call, rather than after the run."""
        return self.agent.require_per_service_call_history_persistence and any(
            isinstance(provider, HistoryProvider) for provider in self.agent.context_providers
        )

    def require_tools(self, tools: Iterable[object]) -> None:
        tools = list(tools)
        self.turn.require_tools(
            set(map(describe, tools)) if self.replies == 0 else None,
            elsewhere=self.settings.other_tools,
            hosted=() if self.settings.hosted_tools else out_of_reach(tools),
        )


#: The guarded run that this code belongs to. It is None inside a tool.
current: ContextVar[Visit | None] = ContextVar("guardbus_maf", default=None)


def wired_visit() -> Visit:
    visit = current.get()
    if visit is None or not visit.wired:
        error = ConfigError(
            "The guards lost track of this run. Middleware that comes after middleware(bus) must "
            "keep the context variables and the agent's context providers, or be listed before it."
        )
        raise visit.turn.fail(error) if visit else error
    return visit
