"""Stops a run that keeps making the same tool calls."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from guardbus import Deny, Guard, Run, ToolBatch, ToolCall

from . import _options as options

__all__ = ["CircuitBreaker"]

#: The name and arguments of one call, or of each call of a reply.
_Step: TypeAlias = tuple[tuple[str, Mapping[str, Any]], ...]


@dataclass(frozen=True, slots=True)
class _Trail:
    #: The latest steps, newest first.
    steps: tuple[_Step, ...] = ()
    #: Item n counts the latest consecutive steps that equal the step n + 1 places before them.
    echoes: tuple[int, ...] = ()

    def then(self, step: _Step, longest: int) -> Self:
        echoes = tuple(
            echo + 1 if _same(step, earlier) else 0
            for earlier, echo in zip(self.steps, (*self.echoes, 0), strict=False)
        )
        return replace(self, steps=(step, *self.steps)[:longest], echoes=echoes)

    def cycle_beyond(self, repeats: int) -> int | None:
        """The length of a cycle that has run `repeats` times and started again, or None."""
        cycles = enumerate(self.echoes, start=1)
        return next((length for length, echo in cycles if echo > (repeats - 1) * length), None)


# Run state is stored by type, so each trail needs its own class.
class _Calls(_Trail):
    __slots__ = ()


class _Replies(_Trail):
    __slots__ = ()


def _same(one: _Step, other: _Step) -> bool:
    """Whether two steps have the same calls, in any order."""
    return len(one) == len(other) and all(one.count(call) == other.count(call) for call in one)


class CircuitBreaker(Guard):
    """Stops a run that keeps making the same tool calls.

    Two calls are the same if they have the same tool and equal arguments. The guard also detects a
    repeated cycle of calls, and repeated model replies. The call that would exceed `repeats` does
    not run, and the run ends with a denial whose code is `repeated_call`.

    :param repeats: How many times in a row a call or a cycle may run.
    :param longest_cycle: The longest cycle to detect, counted in calls or in model replies.
    :param exempt: The names of tools to ignore, such as tools that poll.
    :raises ConfigError: If an option is invalid.
    """

    def __init__(
        self, repeats: int = 3, *, longest_cycle: int = 4, exempt: Iterable[str] = ()
    ) -> None:
        self._repeats = options.count(repeats, "repeats")
        self._longest = options.count(longest_cycle, "longest_cycle")
        self._exempt = options.tool_names(exempt, "exempt")

    def describe_settings(self) -> Mapping[str, object]:
        exempt = sorted(self._exempt)
        return {"repeats": self._repeats, "longest_cycle": self._longest, "exempt": exempt}

    def named_tools(self) -> Iterable[str]:
        return self._exempt

    def before_batch(self, batch: ToolBatch, run: Run, /) -> Deny | None:
        # Comparing single calls would miss a repeated reply that is long or reordered.
        return self._follow(_Replies, batch.calls, run)

    def before_tool(self, call: ToolCall, run: Run, /) -> Deny | None:
        return self._follow(_Calls, (call,), run)

    def _follow(self, kind: type[_Trail], calls: Sequence[ToolCall], run: Run) -> Deny | None:
        step = tuple((call.name, call.args) for call in calls if call.name not in self._exempt)
        if not step:
            return None
        trail = run.state.update(kind, lambda trail: trail.then(step, self._longest))
        length = trail.cycle_beyond(self._repeats)
        if length is None:
            return None
        return Deny(
            "repeated_call",
            "The run was stopped because it kept repeating the same tool calls.",
            halt=True,
            details={"cycle": length, "repeats": self._repeats},
        )
