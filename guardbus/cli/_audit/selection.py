"""Which records a report is about."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, field

from guardbus import ConfigError, Record
from guardbus._formats.text import counted, shortened


@dataclass
class Selection:
    """The report's filters. A record must match all of them; `until` is exclusive."""

    tags: Sequence[tuple[str, str]]
    session: str | None
    namespace: str | None
    since: float | None
    until: float | None
    left_out: int = 0
    _written: set[str] = field(default_factory=set)

    def __post_init__(self) -> None:
        if self.since is not None and self.until is not None and self.since >= self.until:
            raise ConfigError("--since must be earlier than --until. A date means its midnight.")
        if len(dict(self.tags)) < len(set(self.tags)):
            raise ConfigError("A run has one value for each tag. Give each --tag name once.")

    def includes(self, record: Record) -> bool:
        self._written.update(record.tags)
        included = (
            all(record.tags.get(name) == value for name, value in self.tags)
            and self.session in (None, record.session_id)
            and self.namespace in (None, record.namespace)
            and (self.since is None or self.since <= record.time)
            and (self.until is None or record.time < self.until)
        )
        self.left_out += not included
        return included

    def remarks(self) -> list[str]:
        """Notes on what the filters left out. Call this after the last record."""
        if not self.left_out:
            return []
        return [f"The filters left out {counted(self.left_out, 'record')}."] + [
            f"No record has the tag {shown}. AuditFile writes it only with tags=[{shown!r}]."
            for name, _ in self.tags
            if name not in self._written and (shown := shortened(name, 60))
        ]
