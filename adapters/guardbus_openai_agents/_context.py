"""The data of one run, which the guarded model, tools and handoffs look up."""

from __future__ import annotations

import asyncio
from contextlib import AbstractContextManager
from contextvars import ContextVar
from dataclasses import dataclass, field
from typing import Any
from weakref import ref

from agents import AgentsException, RunConfig, Usage
from openai.types.responses import ResponseFunctionToolCall

from guardbus import ConfigError
from guardbus.adapter import Current, Host, Options, PendingTool, Turn

from ._agent_copies import AgentCopies
from ._history import History
from ._pause import Pause

HOST = Host("guardbus_openai_agents", spawn=asyncio.create_task)


class Stopped(AgentsException):
    """Breaks out of the SDK's loop when guards end a run. The SDK attaches its partial result."""


@dataclass(eq=False)
class RunContext:
    options: Options
    turn: Turn
    agents: AgentCopies
    history: History
    #: The application's own config, which its tools are given.
    config: RunConfig
    #: See `Notes`. A sub-agent shares `answers` and `sub_agents` with its parent.
    pauses: dict[str, Pause] = field(default_factory=dict)
    answers: dict[str, Pause] = field(default_factory=dict)
    sub_agents: dict[str, dict[str, Any]] = field(default_factory=dict)
    #: Whether the SDK has come to its first model call or tool call.
    under_way: bool = False
    #: The calls that were checked when the SDK asked about approval, and are not yet invoked.
    checked: dict[str, PendingTool] = field(default_factory=dict)
    #: The SDK's task for each call in progress, by a future that is set when the call ends.
    running: dict[asyncio.Future[None], asyncio.Task[Any]] = field(default_factory=dict)
    #: The calls that need a further approval, and so are made again.
    postponed: list[tuple[ResponseFunctionToolCall, Pause]] = field(default_factory=list)
    #: The ids of the calls whose tool ran, and of those whose output is an error or a refusal.
    ran: set[str] = field(default_factory=set)
    failed: set[str] = field(default_factory=set)
    #: The id of the first call of each tool in the last reply.
    call_ids: dict[str, str] = field(default_factory=dict)
    transfer_message: str = ""
    #: The usage of denied replies, which the SDK never received.
    unreported_usage: Usage = field(default_factory=Usage)

    async def get_under_way(self) -> None:
        """Take the steps that a resumed run skips: it starts at its tools and reads no session."""
        if not self.under_way:
            self.under_way = True
            self.turn.require_tools(None)
            await self.history.recall_nothing()


# Weak, since a finished stream keeps the SDK's task, and with it a copy of its context variables.
_current: Current[ref[RunContext]] = Current()

#: The run whose tool is executing.
calling_run: ContextVar[RunContext | None] = ContextVar("calling_run", default=None)


def serving(run: RunContext) -> AbstractContextManager[object]:
    return _current.use(ref(run))


def current_run() -> RunContext:
    held = _current.get()
    if (run := held() if held else None) is None:
        raise ConfigError(
            "This agent or state comes from a guarded run, but the SDK's own Runner is running "
            "it. Pass it to GuardedRunner instead."
        )
    return run
