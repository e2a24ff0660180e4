"""Ends a run that goes round in circles."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, Self, TypeAlias

from guardbus import Deny, Guard, Run, ToolBatch, ToolCall

from . import _loop_options as options

__all__ = ["CircuitBreaker"]

#: The name and arguments of one call, or of each call of a reply.
_Step: TypeAlias = tuple[tuple[str, Mapping[str, Any]], ...]


@dataclass(frozen=True, slots=True)
class _Trail:
    #: The latest steps, newest first.
    steps: tuple[_Step, ...] = ()
    #: For each length of cycle from 1: how many steps in a row equalled the one that far back.
    echoes: tuple[int, ...] = ()

    def then(self, step: _Step, longest: int) -> Self:
        echoes = tuple(
            echo + 1 if _same(step, earlier) else 0
            for earlier, echo in zip(self.steps, (*self.echoes, 0), strict=False)
        )
        return replace(self, steps=(step, *self.steps)[:longest], echoes=echoes)

    def cycle_beyond(self, repeats: int) -> int | None:
        """The length of a cycle that has begun again after going round `repeats` times."""
        cycles = enumerate(self.echoes, start=1)
        return next((length for length, echo in cycles if echo > (repeats - 1) * length), None)


class _Calls(_Trail):
    __slots__ = ()


class _Replies(_Trail):
    __slots__ = ()


def _same(one: _Step, other: _Step) -> bool:
    """Equal but for their order."""
    return len(one) == len(other) and all(one.count(call) == other.count(call) for call in one)


class CircuitBreaker(Guard):
    """Ends the run rather than make the same call more than `repeats` times in a row.

    The same goes for a cycle of up to `longest_cycle` calls or replies. It does not see the
    `exempt` tools, such as those that poll.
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
        # Call by call, a repeated reply would go unseen if it were long, or in another order.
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
