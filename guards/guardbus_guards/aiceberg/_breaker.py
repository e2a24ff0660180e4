"""Fails fast during an outage, so that not every run waits out its time limit."""

from __future__ import annotations

import math
from time import monotonic

from ._errors import NotSent

THRESHOLD = 5
COOLDOWN = 2.0


class Breaker:
    """After `THRESHOLD` failures in a row, admits one request per `COOLDOWN` until one works."""

    def __init__(self) -> None:
        self._failures = 0
        self._cause = ""
        self._next_trial = 0.0
        self._last_answer = -math.inf

    def admit(self) -> None:
        if self._failures < THRESHOLD:
            return
        if monotonic() < self._next_trial:
            raise NotSent(
                f"Aiceberg was not asked, because the last {self._failures} requests failed. "
                f"It is tried again every {COOLDOWN:g} s. The last failure: {self._cause}"
            )
        self._next_trial = monotonic() + COOLDOWN

    def answered(self) -> None:
        self._failures = 0
        self._last_answer = monotonic()

    def failed(self, cause: str) -> None:
        self._failures += 1
        self._cause = cause
        self._next_trial = monotonic() + COOLDOWN

    def timed_out(self, started: float) -> None:
        # If other requests were answered meanwhile, this one only waited too long in our queue.
        if self._last_answer < started:
            self.failed("Aiceberg did not answer in time.")
