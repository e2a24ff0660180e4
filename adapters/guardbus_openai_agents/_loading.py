"""Loads a saved state onto guarded agents."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from agents import Agent, RunState
from pydantic import ValidationError

from guardbus import ConfigError

from ._state import KEY, GuardedState, Notes
from ._twins import Twins


async def load_state(twins: Twins, saved: str | Mapping[str, Any], **options: Any) -> GuardedState:
    fields, notes = _parsed(saved)
    if set(notes.agents) - set(twins.names):
        # A Handoff does not show its target, but a state that is loaded on the real agents does.
        unguarded = await RunState.from_json(twins.original_of(twins.root), fields, **options)
        _find_last_agent(twins, notes, [item.agent for item in unguarded.get_interruptions()])
        for name in sorted(set(notes.agents) - set(twins.names)):
            twins.stand_in(name)
    return GuardedState.of(await RunState.from_json(twins.root, fields, **options), notes, twins)


def _find_last_agent(twins: Twins, notes: Notes, paused: list[Agent[Any]]) -> None:
    for agent in paused:
        if agent.name == notes.last_agent:
            twins.meet(agent)
    if notes.last_agent not in twins.names:
        raise ConfigError(
            f"This state stopped in {notes.last_agent!r}, which cannot be found from "
            f"{twins.root.name!r}. List that agent itself in `handoffs`, in place of handoff(...)."
        )


def _parsed(saved: str | Mapping[str, Any]) -> tuple[dict[str, Any], Notes]:
    try:
        fields = json.loads(saved) if isinstance(saved, str | bytes) else saved
    except ValueError:
        fields = None
    if not isinstance(fields, Mapping) or KEY not in fields:
        raise ConfigError(
            "load_state takes what to_string() or to_json() gave for the state of a guarded run."
        )
    try:
        return {k: v for k, v in fields.items() if k != KEY}, Notes.model_validate(fields[KEY])
    except ValidationError:
        pass  # its message quotes the state
    raise ConfigError("This state is damaged, or was saved by a newer guardbus. Upgrade to it.")
