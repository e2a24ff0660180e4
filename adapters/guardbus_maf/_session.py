"""The adapter's data in `session.state["guardbus"]`, which MAF saves with the session.

Version 1 has these sections:

- `tags`: the tags that were set with `tag()`.
- `paused`: each call that waits for an answer.
- `edits`, `notes`: an approver's arguments, and the text of a rejection, until MAF processes the
  answer.
- `snapshots`: `Turn.snapshot()` for each call that must not run, in case MAF pauses first.
- `refused`: the denial of a refused batch alone, which is all that guardbus 0.1 reads and writes.
- `history`: a mark that some stored calls may lack their results.
- `owed`: tool results that have not yet been sent to a provider that keeps the conversation.
"""

from __future__ import annotations

from typing import Any

from agent_framework import AgentSession

from guardbus import ConfigError
from guardbus.adapter import checked_tags

KEY = "guardbus"
_VERSION = 1


def tag(session: AgentSession, /, **tags: str | int) -> None:
    """Attach tags to a session, for guards such as `SpendCap(per="customer")`.

    The tags are saved with the session, and apply to each of its later runs.

    :param session: The session to tag.
    :param tags: The tags, such as `customer="c-17"`. A tag replaces an earlier tag of the same
        name.
    :raises ConfigError: If `session` is not an `AgentSession`, or a tag is invalid.
    """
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
    # Build new dicts, because a sub-agent's session can share the old ones with its parent.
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
