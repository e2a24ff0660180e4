"""What the bench measures."""

from __future__ import annotations

from typing import Annotated, Literal

from pydantic import BaseModel, ConfigDict, Field

_Seconds = Annotated[float, Field(ge=0, allow_inf_nan=False)]


class _Frozen(BaseModel):
    model_config = ConfigDict(frozen=True)


class Timing(_Frozen):
    """The percentiles are of one call. `per_turn` averages the fastest rounds of each turn."""

    calls: int
    p50: _Seconds
    p95: _Seconds
    p99: _Seconds
    per_turn: _Seconds


class HookTiming(Timing):
    guard: str
    hook: str


class Remark(_Frozen):
    """A verdict other than allow, and how often it was given. `reason` explains a failure."""

    guard: str
    hook: str
    verdict: str
    code: str | None = None
    shadow: bool = False
    count: int = 1
    reason: str | None = None


class Unreached(_Frozen):
    """Hooks of a guard whose real work was never timed. `reason` completes "because ..."."""

    guard: str
    hooks: tuple[str, ...]
    reason: str

    def __str__(self) -> str:
        return (
            f"The work of {self.guard} on {' and '.join(self.hooks)} was never timed, because "
            f"{self.reason}. To time that work, pass --traffic (traffic= in Python) with a "
            f"recording or a file of turns that reach {self.guard} and are allowed."
        )


class Figures(_Frozen):
    """The fields of a `Result`."""

    version: Literal[1] = 1
    traffic: str
    rounds: int
    machine: str
    store: str | None = None
    left_out: tuple[str, ...] = ()
    made_up: tuple[str, ...] = ()
    turn: Timing
    hooks: tuple[HookTiming, ...]
    remarks: tuple[Remark, ...] = ()
    unreached: tuple[Unreached, ...] = ()
