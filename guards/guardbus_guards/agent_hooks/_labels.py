"""Keeps the `result_labels` of verdicts, and shows them again as `source_labels`.

A model reads the whole conversation, so whatever follows labelled data may derive from it. The
labels are therefore kept for the conversation, and not for one message.
"""

from __future__ import annotations

import logging
import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass, field

from agent_hooks import AgentContext, InterceptionPoint, InterceptionRecord

from guardbus import ConfigError, Run

_BEFORE = (InterceptionPoint.PRE_MODEL_CALL, InterceptionPoint.PRE_TOOL_CALL)
_AFTER = (InterceptionPoint.POST_MODEL_CALL, InterceptionPoint.POST_TOOL_CALL)
_word_break = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[^A-Za-z0-9_]+")


@dataclass(frozen=True)
class SourceLabels:
    __module__ = "guardbus_guards.agent_hooks"  # part of its key in the store

    labels: tuple[str, ...] = ()

    def plus(self, labels: Iterable[str]) -> SourceLabels:
        return SourceLabels(tuple(dict.fromkeys((*self.labels, *labels))))


@dataclass
class Labels:
    """The labels of one run, shared with its sub-agents and with its session's later runs."""

    run: Run
    _namespaces: dict[str, None] = field(default_factory=lambda: {"guardbus": None})
    _pending: dict[str | None, tuple[str, ...]] = field(default_factory=dict)  # by tool call

    async def load(self) -> None:
        if self._is_stored():
            stored = await self.run.session.get(SourceLabels)
            self.run.root.state.update(SourceLabels, lambda known: known.plus(stored.labels))

    async def show(self, context: AgentContext) -> None:
        point = InterceptionPoint(context["interception_point"])
        if point in _AFTER:  # only now is it sure that the call was made
            await self._keep(self._pending.pop(_call_id(context), ()))
        fresh = point is InterceptionPoint.INPUT and self.run.parent is None
        if not fresh and (labels := self.run.root.state.get(SourceLabels).labels):
            extensions = context["extensions"]
            context["extensions"] = extensions | {
                name: {**extensions.get(name, {}), "source_labels": list(labels)}
                for name in self._namespaces
            }

    async def note(self, context: AgentContext, record: InterceptionRecord) -> None:
        """Take the labels from the record of an emission, if its action proceeds."""
        self.name(each.name for each in record.verdicts)
        labels = record.verdict.result_labels if record.proceeds else ()
        if record.interception_point in _BEFORE:
            self._pending[_call_id(context)] = labels
        else:
            await self._keep(labels)

    def name(self, interceptors: Iterable[str | None]) -> None:
        """Give each of these interceptors a namespace, which the contract wants in lower case."""
        for name in filter(None, interceptors):
            if namespace := _word_break.sub("_", name).lower().lstrip("_0123456789"):
                self._namespaces[namespace] = None

    async def _keep(self, labels: tuple[str, ...]) -> None:
        state = self.run.root.state
        if set(labels).issubset(state.get(SourceLabels).labels):
            return
        if self._is_stored():
            await self.run.session.update(SourceLabels, lambda stored: stored.plus(labels))
        elif self.run.session_id is not None:
            logging.getLogger("guardbus").warning(
                "An interceptor labelled some data, but the labels will be lost when the run ends. "
                'To keep labels, give the bus a store, as in Bus(..., store="guardbus.db").'
            )
        state.update(SourceLabels, lambda known: known.plus(labels))

    def _is_stored(self) -> bool:
        with suppress(ConfigError):  # the bus has no store
            return self.run.session_id is not None and self.run.store is not None
        return False


def _call_id(context: AgentContext) -> str | None:
    return context["tool_call"]["id"] if "tool_call" in context else None
