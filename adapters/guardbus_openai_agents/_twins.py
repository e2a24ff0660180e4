"""Guarded copies of the application's agents, which are never changed themselves."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from agents import Agent, Handoff, RunContextWrapper, handoff

from guardbus import ConfigError

from ._final import guarded_tool_use
from ._handoffs import GuardedHandoff
from ._model import guarded_model
from ._tools import guarded_tool

_ORIGINAL = "_guardbus_original"


def tool_names(agent: Agent[Any]) -> list[str]:
    """The names of its tools and handoffs. Those of MCP servers are not known yet."""
    _require_agent(agent)
    return [tool.name for tool in agent.tools] + [
        entry.tool_name if isinstance(entry, Handoff) else Handoff.default_tool_name(entry)
        for entry in agent.handoffs
        if not (isinstance(entry, Handoff) and entry.is_enabled is False)
    ]


def _require_agent(agent: object) -> None:
    if not isinstance(agent, Agent):
        raise ConfigError(f"GuardedRunner runs an Agent, not {type(agent).__name__}.")


class Twins:
    """The twins of one agent and of those it hands off to. They last across a pause."""

    def __init__(self, root: Agent[Any], *, pauses: bool) -> None:
        _require_agent(root)
        self._pauses = pauses
        self._twins: dict[int, Agent[Any]] = {}
        self._stand_ins: dict[str, Handoff[Any, Any]] = {}
        self.root = self._twin(root)

    def __iter__(self) -> Iterator[Agent[Any]]:
        return iter(self._twins.values())

    @staticmethod
    def original_of(agent: Agent[Any]) -> Agent[Any]:
        original: Agent[Any] = getattr(agent, _ORIGINAL, agent)
        return original

    @property
    def names(self) -> list[str]:
        return [*(twin.name for twin in self), *self._stand_ins]

    def meet(self, agent: Agent[Any]) -> Agent[Any]:
        """The twin of a handoff's target. A `Handoff` names its target only when it is invoked."""
        known = id(self.original_of(agent)) in self._twins
        twin = self._twin(agent)
        if not known:
            self._link(twin)
        return twin

    def stand_in(self, name: str) -> None:
        """Let a saved state refer to an agent that has had its turn, and cannot be found."""
        self._stand_ins[name] = self._link(Agent(name))

    def _link(self, agent: Agent[Any]) -> Handoff[Any, Any]:
        # The SDK saves and loads only the agents that it can reach from the root.
        name = f"guardbus_link_{id(agent)}"
        link = handoff(agent, tool_name_override=name, is_enabled=False)
        self.root.handoffs.append(link)
        return link

    def _twin(self, agent: Agent[Any]) -> Agent[Any]:
        agent = self.original_of(agent)
        if (twin := self._twins.get(id(agent))) is not None:
            return twin
        if link := self._stand_ins.pop(agent.name, None):
            self.root.handoffs = [entry for entry in self.root.handoffs if entry is not link]
        twin = self._twins[id(agent)] = copy.copy(agent)
        setattr(twin, _ORIGINAL, agent)
        twin.model = guarded_model(agent.model)
        twin.tool_use_behavior = guarded_tool_use(agent.tool_use_behavior)
        twin.handoffs = [self._handoff(entry) for entry in agent.handoffs]
        self._guard_tools(twin)
        return twin

    def _guard_tools(self, twin: Agent[Any]) -> None:
        list_tools, pauses = twin.get_all_tools, self._pauses

        # MCP tools, and those that a hook adds, exist only from here on.
        async def get_all_tools(run_context: RunContextWrapper[Any]) -> list[Any]:
            return [guarded_tool(tool, pauses=pauses) for tool in await list_tools(run_context)]

        twin.tools = [guarded_tool(tool, pauses=pauses) for tool in twin.tools]
        vars(twin)["get_all_tools"] = get_all_tools

    def _handoff(self, entry: Agent[Any] | Handoff[Any, Any]) -> Handoff[Any, Any]:
        guarded = replace(entry) if isinstance(entry, Handoff) else handoff(self._twin(entry))
        if not isinstance(guarded.on_invoke_handoff, GuardedHandoff):
            GuardedHandoff(guarded)
        return guarded
