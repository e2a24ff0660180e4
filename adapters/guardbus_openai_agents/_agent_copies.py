"""Copies of the application's agents, which the SDK runs in their place."""

from __future__ import annotations

import copy
from collections.abc import Callable, Iterator
from typing import Any

from agents import Agent, Handoff, handoff

from guardbus import ConfigError

_ORIGINAL = "_guardbus_original"


def original_of(agent: Agent[Any]) -> Agent[Any]:
    original: Agent[Any] = getattr(agent, _ORIGINAL, agent)
    return original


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


class AgentCopies:
    """The copies of one agent and of its handoff targets. A resumed run uses the same copies.

    `guard` is called with each new copy, and changes it in place.
    """

    def __init__(self, root: Agent[Any], guard: Callable[[Agent[Any], AgentCopies], None]) -> None:
        _require_agent(root)
        self._guard = guard
        self._copies: dict[int, Agent[Any]] = {}
        self._placeholders: dict[str, Handoff[Any, Any]] = {}
        self.root = self.copy_of(root)

    def __iter__(self) -> Iterator[Agent[Any]]:
        return iter(self._copies.values())

    @property
    def names(self) -> list[str]:
        return [*(agent.name for agent in self), *self._placeholders]

    def copy_of(self, agent: Agent[Any]) -> Agent[Any]:
        agent = original_of(agent)
        if (made := self._copies.get(id(agent))) is not None:
            return made
        if link := self._placeholders.pop(agent.name, None):
            self.root.handoffs = [entry for entry in self.root.handoffs if entry is not link]
        made = self._copies[id(agent)] = copy.copy(agent)
        setattr(made, _ORIGINAL, agent)
        self._guard(made, self)
        return made

    def add(self, agent: Agent[Any]) -> Agent[Any]:
        """The copy of a handoff's target. A `Handoff` names its target only when it is invoked."""
        known = id(original_of(agent)) in self._copies
        made = self.copy_of(agent)
        if not known:
            self._link(made)
        return made

    def add_placeholder(self, name: str) -> None:
        """Stand in for an agent that a saved state names, that has finished and cannot be found."""
        self._placeholders[name] = self._link(Agent(name))

    def _link(self, agent: Agent[Any]) -> Handoff[Any, Any]:
        # The SDK saves and loads only the agents that it can reach from the root.
        link = handoff(agent, tool_name_override=f"guardbus_link_{id(agent)}", is_enabled=False)
        self.root.handoffs.append(link)
        return link
