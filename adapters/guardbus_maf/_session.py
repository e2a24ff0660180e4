"""What the adapter keeps in `session.state["guardbus"]`, so that it is saved with the session.

The sections of version 1:

- `tags`
- `paused`: each call that waits for an answer.
- `edits`, `notes`: an approver's arguments, or a rejection's words, until MAF takes up the answer.
- `snapshots`: `Turn.snapshot()` for each call that must not run, in case MAF pauses before it.
- `refused`: the same for a denied batch alone. It is read, but no longer written.
- `history`: a note that some stored calls may lack their results.
- `owed`: the results that a conversation kept by the provider still waits for.
"""

from __future__ import annotations

from typing import Any

from agent_framework import AgentSession

from guardbus import ConfigError
from guardbus.adapter import checked_tags

KEY = "guardbus"
_VERSION = 1


def tag(session: AgentSession, /, **tags: str | int) -> None:
    """Say whose conversation this is, for guards such as `SpendCap(per="customer")`."""
    if not isinstance(session, AgentSession):
        raise ConfigError("tag() takes the session first: tag(agent.create_session(), name=...).")
    keep(session, "tags", {**kept(session, "tags"), **checked_tags(tags)})


def kept(session: AgentSession | None, section: str) -> dict[str, Any]:
    state = session.state.get(KEY) if session else None
    if not state:
        return {}
    if state.get("version") != _VERSION:
        raise ConfigError("This session was saved by a newer guardbus. Upgrade to it.")
    entries: dict[str, Any] = state.get(section, {})
    return entries


def keep(session: AgentSession, section: str, entries: dict[str, Any]) -> None:
    # Replaced, never changed: a sub-agent's session can share these objects with its parent's.
    state = {**session.state.get(KEY, {}), "version": _VERSION, section: entries}
    session.state[KEY] = {name: value for name, value in state.items() if value}


def put(session: AgentSession, section: str, key: str, entry: object) -> None:
    keep(session, section, {**kept(session, section), key: entry})


def take(session: AgentSession | None, section: str, key: str | None) -> dict[str, Any] | None:
    entries = kept(session, section)
    if session is None or key not in entries:
        return None
    keep(session, section, {other: entry for other, entry in entries.items() if other != key})
    entry: dict[str, Any] = entries[key]
    return entry
