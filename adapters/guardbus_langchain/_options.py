"""The options of `middleware()`, checked."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from inspect import iscoroutinefunction
from typing import Literal, TypeAlias

from langchain_core.runnables import RunnableConfig

from guardbus import Bus, ConfigError
from guardbus.adapter import checked_tags

Tags: TypeAlias = Mapping[str, str | int]
TagSource: TypeAlias = Tags | Callable[[RunnableConfig], Tags] | None


@dataclass(frozen=True, eq=False)
class Options:
    bus: Bus
    on_deny: Literal["reply", "raise"]
    tags: TagSource
    other_tools: tuple[str, ...]
    hosted_tools: bool
    service_history: bool

    def __post_init__(self) -> None:
        if not isinstance(self.bus, Bus):
            raise ConfigError("middleware() takes a Bus, as in middleware(Bus([PII()])).")
        if self.on_deny not in ("reply", "raise"):
            raise ConfigError('on_deny= takes "reply" or "raise".')
        if iscoroutinefunction(self.tags):
            raise ConfigError("tags= takes a mapping, or a plain function of the run's config.")
        if self.tags is not None and not callable(self.tags):
            checked_tags(self.tags)
        if not all(isinstance(name, str) for name in self.other_tools):
            raise ConfigError("other_tools= takes a list of the tools' names.")

    def __deepcopy__(self, memo: object) -> Options:
        return self

    def identify(self, config: RunnableConfig) -> tuple[str | None, dict[str, str]]:
        """The session and the tags of a run with this config."""
        thread = config.get("configurable", {}).get("thread_id")
        try:
            tags = self.tags(config) if callable(self.tags) else self.tags or {}
        except KeyError as missing:
            raise ConfigError(f"tags= needs {missing}. Pass it in the run's config.") from missing
        return None if thread is None else str(thread), checked_tags(tags)
