"""One run's events: which of them an output belongs to, and which are still open."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from guardbus.adapter import identical

from ._client import Event


class _Waiting(NamedTuple):
    event: Event
    task: int
    args: object


@dataclass(frozen=True, slots=True, repr=False)
class RunEvents:
    """Kept in `run.state`, which is never stored."""

    _waiting: dict[Hashable, list[_Waiting]] = field(default_factory=dict)
    _unfinished: dict[Event, None] = field(default_factory=dict)  # a set that keeps its order

    def add(self, key: Hashable, event: Event, args: object = None) -> None:
        self._waiting.setdefault(key, []).append(_Waiting(event, _task(), args))
        self._unfinished[event] = None

    def latest(self, key: Hashable) -> Event | None:
        waiting = self._waiting.get(key)
        return waiting[-1].event if waiting else None

    def take(self, key: Hashable, args: object = None) -> Event | None:
        """The event that awaits this output.

        Call ids may be blank or repeated, and a later guard may change the arguments. So the best
        sign is that one task did both checks; equal arguments come next, and then being newest.
        """
        waiting = self._waiting.get(key)
        if not waiting:
            return None
        if len(waiting) == 1:
            return waiting.pop().event
        task = _task()
        fits = [(w.task == task, identical(w.args, args), index) for index, w in enumerate(waiting)]
        return waiting.pop(max(fits)[-1]).event

    def finished(self, event: Event) -> None:
        """Let go of an event's content, unless it is still open."""
        if event.id is None:
            self._unfinished.pop(event, None)

    def still_open(self) -> list[Event]:
        return [event for event in self._unfinished if event.id is not None]


def _task() -> int:
    return anyio.get_current_task().id
