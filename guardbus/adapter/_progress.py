"""Tracks the steps of a run, to catch a step that an adapter skipped and to close a stopped run."""

from __future__ import annotations

from collections.abc import Iterable

from guardbus._engine.context import RunContext
from guardbus._types.errors import ConfigError, Denied, GuardFailed
from guardbus._types.events import Input, Memory, ModelCall, ToolResult
from guardbus._types.messages import ToolCall
from guardbus.adapter._host import Host

_CHECKS: dict[type, tuple[str, str]] = {
    Input: ("check_input", "on_input"),
    Memory: ("check_memory", "on_memory"),
}


class Progress:
    def __init__(self, host: Host | None, *, resumed: bool) -> None:
        self._host = host
        self._due: list[str] = []
        if host is not None:
            checks = [step for step, hook in _CHECKS.values() if hook not in host.lacks]
            self._due = ["start", *(() if resumed else checks), "require_tools"]
        #: For each call since the last reply, by id: true unless the result is a refusal.
        self._answered: dict[str, bool] = {}
        #: Whether the run has called a model or a tool, before or after a pause.
        self.reached = resumed

    def note(self, step: str) -> None:
        if step in self._due:
            self._due.remove(step)

    def checking(self, event: object, context: RunContext) -> None:
        if "start" in self._due:
            raise self._forgot("start", "a check", context)
        if self._due and type(event) in _CHECKS:
            self.note(_CHECKS[type(event)][0])

    def calling(self, call: ModelCall | ToolCall, context: RunContext) -> None:
        if self._due and context.stop is None:
            kind = "a tool call" if isinstance(call, ToolCall) else "a model call"
            raise self._forgot(self._due[0], kind, context)

    def replied(self) -> None:
        self.reached = True
        self._answered.clear()

    def answered(self, result: ToolResult, *, ran: bool) -> None:
        self.reached |= ran
        refused = isinstance(result.error, (Denied, GuardFailed, ConfigError))
        self._answered[result.call.id] = not refused

    def unreported(self, earlier: Iterable[str]) -> list[str]:
        """Return the ids of the calls that have a real result, which no model has answered yet."""
        calls = dict.fromkeys(earlier, True) | self._answered
        return [call_id for call_id, own in calls.items() if own]

    def _forgot(self, step: str, before: str, context: RunContext) -> Exception:
        assert self._host is not None
        return context.failed(
            ConfigError(
                f"{self._host.name} did not call turn.{step}() before {before}, so guards would be "
                "skipped. Fix the adapter, or declare what it cannot do in Host(lacks=)."
            )
        )
