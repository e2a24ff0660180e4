"""One run's events: which of them an output belongs to, and which are still open."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import NamedTuple

import anyio

from guardbus import Deny
from guardbus.adapter import identical

from ._client import NO_CONTENT, Event, EventType


class _Waiting(NamedTuple):
    event: Event
    task: int
    args: object


@dataclass(frozen=True, slots=True, repr=False)
class RunEvents:
    """Holds content, so it lives in `run.state`, which is never written to the store."""

    _waiting: dict[Hashable, list[_Waiting]] = field(default_factory=dict)
    _unfinished: dict[Event, None] = field(default_factory=dict)  # a set that keeps its order
    _denied_segments: list[tuple[EventType, str, Deny]] = field(default_factory=list)

    def add(self, key: Hashable, event: Event, args: object = None) -> None:
        self._waiting.setdefault(key, []).append(_Waiting(event, _task(), args))
        self._unfinished[event] = None

    def latest_input(self, event_type: EventType) -> str:
        """The input of the newest event of this type that still awaits its output."""
        inputs = (event.input for event in reversed(self._unfinished) if event.type == event_type)
        return next(inputs, NO_CONTENT)

    def deny_segment(self, event_type: EventType, segment: str, deny: Deny) -> None:
        self._denied_segments.append((event_type, segment, deny))

    def segment_denial(self, event_type: EventType, reply: str) -> Deny | None:
        """The deny that the start of `reply` got while it was streamed, if there was one."""
        for denied_as, segment, deny in self._denied_segments:
            if denied_as == event_type and reply.startswith(segment):
                return deny
        return None

    def take(self, key: Hashable, args: object = None) -> Event | None:
        """The event that awaits this output.

        Call ids may be blank or repeated, and a later guard may change the arguments. So prefer
        an event that this task opened, then one with equal arguments, and then the newest.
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
