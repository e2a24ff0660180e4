"""What the caller gets from a guarded run."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from agents import Agent, RunResult, RunState, ToolCallOutputItem

from guardbus import ConfigError, Deny

from ._state import GuardedState, Notes

if TYPE_CHECKING:
    from ._twins import Twins


class GuardedResult(RunResult):
    """The SDK's result, but it names the application's own agent, and its state is guarded."""

    _result: RunResult
    _notes: Notes
    _twins: Twins
    _denial: Deny | None

    @classmethod
    def of(cls, result: RunResult, notes: Notes, twins: Twins, deny: Deny | None) -> GuardedResult:
        guarded = object.__new__(cls)
        vars(guarded).update(vars(result), _result=result, _notes=notes, _twins=twins, _denial=deny)
        return guarded

    @property
    def last_agent(self) -> Agent[Any]:
        return self._twins.original_of(self._result.last_agent)

    def to_state(self) -> RunState[Any]:
        return GuardedState.of(self._result.to_state(), self._notes, self._twins)


def denial(result: object) -> Deny | None:
    """The deny that ended the run, or None. A stream has one only once it has been read."""
    if not hasattr(result, "_denial"):
        raise ConfigError(
            f"denial() takes what a GuardedRunner returned, not a {type(result).__name__}."
        )
    deny: Deny | None = result._denial
    return deny


def set_output(item: ToolCallOutputItem, text: str) -> None:
    raw: Any = item.raw_item
    item.output, item.raw_item, item.custom_data = text, {**raw, "output": text}, None
