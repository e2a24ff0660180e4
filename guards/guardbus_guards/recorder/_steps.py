"""A turn that is being recorded, and which of its steps each task is working on."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from contextvars import ContextVar
from threading import Lock
from typing import Any

from guardbus import ToolCall

from ._content import Data, TooLarge
from ._verdicts import Place

# A call that is only checked stays open, so a long run must not search all of them each time.
_DEEPEST = 64

# Calls run side by side, and some providers give them no ids, so only the task tells them apart.
_latest: ContextVar[Step | None] = ContextVar("step", default=None)


class _Order:
    """Microseconds of real time that never repeat. The bus's clock may stand still or go back."""

    def __init__(self) -> None:
        self._last = 0
        self._lock = Lock()

    def next(self) -> int:
        if not self._lock.acquire(blocking=False):  # a fork may have copied it while it was held
            return max(time.time_ns() // 1000, self._last)
        self._last = order = max(time.time_ns() // 1000, self._last + 1)
        self._lock.release()
        return order


_order = _Order()


def moment(now: float) -> tuple[int, float]:
    return _order.next(), now


class Step:
    """`data` is what will be written. `outer` is the step that its task was in before."""

    __slots__ = ("data", "is_open", "outer", "runs", "seen", "turn")

    def __init__(self, turn: Turn, data: Data, outer: Step | None) -> None:
        self.turn = turn
        self.data = data
        self.outer = outer
        self.is_open = True
        #: What the recorder saw of the event that is passing through the chain.
        self.seen: Data | None = None
        #: The sub-agents that have ended during the attempt that is under way.
        self.runs: list[Data] = []

    def see(self, read: Callable[[Any], Data], event: object) -> None:
        with suppress(TooLarge):  # the event is then stored as withheld
            self.seen = read(event)

    def take_seen(self) -> Data | None:
        seen, self.seen = self.seen, None
        return seen

    def note(self, verdicts: list[Data]) -> None:
        if verdicts:
            self.data.setdefault("verdicts", []).extend(verdicts)


class Turn:
    """One run. A sub-agent's `caller` is the step of the tool that started it."""

    def __init__(self, data: Data, caller: Step | None, place: Place) -> None:
        self.data = data
        self.place = place
        self.caller = caller
        self.steps: list[Data] = []
        self.is_open = True
        #: The last reply's step, whose calls are withheld if a guard before the recorder says so.
        self.replied: Data | None = None
        self._tools: list[Step] = []

    def begin(self, kind: str, now: float, **fields: object) -> Step:
        outer = _latest.get()
        while outer and not (outer.is_open and outer.turn.is_open):
            outer = outer.outer
        step = Step(self, {"kind": kind, "at": moment(now), **fields}, outer)
        self.steps.append(step.data)
        if kind == "tool":
            self._tools.append(step)
        _latest.set(step)
        return step

    def current(self, kind: str, call: ToolCall | None = None) -> Step | None:
        """This task's innermost open step of `kind`, which for a tool must be about `call`."""
        step = _latest.get()
        for _ in range(_DEEPEST):
            if step is None:
                break
            data = step.data
            if (
                step.turn is self
                and step.is_open
                and data["kind"] == kind
                and (call is None or (data["name"], data["id"]) == (call.name, str(call.id)))
            ):
                return step
            step = step.outer
        return None

    def calling(self) -> Step | None:
        """The tool call that is starting a sub-agent. A framework may use another task for it."""
        return self.current("tool") or next((s for s in reversed(self._tools) if s.is_open), None)

    def finished(self, outcome: str, tools: Sequence[str], end: tuple[int, float]) -> Data:
        """The turn's data. The turn drops its content, since a task may still refer to it."""
        data, steps = self.data, self.steps
        self.data, self.steps, self.replied, self._tools, self.is_open = {}, [], None, [], False
        for step in steps:
            if step.get("request", {}).get("tools") == tools:
                del step["request"]["tools"]
            for call in step.get("reply", {}).get("calls", ()):
                call.pop("matched", None)
        return data | {"end": end, "outcome": outcome, "tools": tools, "steps": steps}
