"""What a runner was built with."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, TypeAlias

from guardbus import Bus, ConfigError
from guardbus.adapter import checked_tags

Tags: TypeAlias = Mapping[str, str | int]


@dataclass(frozen=True)
class Options:
    bus: Bus
    on_deny: Literal["reply", "raise"]
    tags: Tags | Callable[[Any], Tags] | None
    other_tools: tuple[str, ...]
    hosted_tools: bool
    service_history: bool

    def __post_init__(self) -> None:
        if not isinstance(self.bus, Bus):
            raise ConfigError("GuardedRunner takes a Bus, as in GuardedRunner(Bus([PII()])).")
        if self.on_deny not in ("reply", "raise"):
            raise ConfigError('on_deny= takes "reply" or "raise".')
        if not all(isinstance(name, str) for name in self.other_tools):
            raise ConfigError('other_tools= takes tool names, as in ["issue_refund"].')
        if not (isinstance(self.hosted_tools, bool) and isinstance(self.service_history, bool)):
            raise ConfigError("hosted_tools= and service_history= take True or False.")
        if inspect.iscoroutinefunction(self.tags):
            raise ConfigError("tags= takes a mapping, or a plain function of the run's context.")
        if self.tags is not None and not callable(self.tags):
            checked_tags(self.tags)

    def tags_for(self, context: Any, *, resumed: bool) -> dict[str, str]:
        """A resumed run has the tags that it paused with, and may come without its context."""
        if not callable(self.tags):
            return checked_tags(self.tags or {})
        return {} if resumed and context is None else checked_tags(self.tags(context))
