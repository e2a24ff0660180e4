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
    loaded: dict[str, int]  # the number of messages from each source
    replies: int  # the replies before this load; middleware that loops loads memory again


@dataclass(slots=True)
class RunContext:
    settings: Settings
    agent: Any
    session: AgentSession | None
    turn: Turn
    codec: MessageCodec = field(default_factory=MessageCodec)
    checked_input: list[Message] = field(default_factory=list)
    #: True from when our context provider adds the inner middleware until the agent has replied.
    wired: bool = False
    #: How many model calls reached the outer middleware, and how many got a reply.
    arrivals: int = 0
    replies: int = 0
    #: The batches of paused calls for which this run's input has at least one answer.
    answered_batches: set[str] = field(default_factory=set)
    paused: bool = False
    abandoned: bool = False
    last_words_said: bool = False
    memory: CheckedMemory | None = None
    #: Each reply that was streamed out of order, as a pair: the streamed order and the right order.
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
            "The guards lost track of this run. Middleware that is listed after middleware(bus) "
            "must keep the context variables and the agent's context providers. List any "
            "middleware that replaces them before middleware(bus)."
        )
        raise run.turn.fail(error) if run else error
    return run
