"""What became of a step, in a form in which a recording and a replay can be compared.

A call has two stages: whether the call is made, and what happens to its result. The outcome of a
stage is its most severe verdict, or None if that is not known.
"""

from __future__ import annotations

from collections.abc import Iterable
from typing import NamedTuple, TypeAlias

from guardbus._types.records import WEIGHT

from . import _format as recorded

STOPS = ("deny", "failed")
#: These hooks see the history and the instructions, which a recording does not hold.
HISTORY_HOOKS = ("on_memory", "before_model")

_STAGES = {
    "start": ({"on_start"},),
    "input": ({"on_input"},),
    "memory": ({"on_memory"},),
    "output": ({"on_output"},),
    "model": ({"before_model", "reserve", "around_model", "settle"}, {"after_model", "on_output"}),
    "tool": (
        {"before_batch", "before_tool", "approval", "reserve", "around_tool", "settle"},
        {"after_tool"},
    ),
    "halt": ({"halt", "after_batch", "on_error"},),
}
# On these hooks, only a deny or a failure is compared. A milder verdict depends on history or
# timing, which a replay does not have.
_ONLY_STOPS = {*HISTORY_HOOKS, "around_model", "around_tool", "settle", "before_batch"}
_ONLY_STOPS |= {"after_batch", "on_error"}


class Said(NamedTuple):
    """One guard's verdict on one hook. `approved` says that a person approved the tool call."""

    verdict: str
    hook: str | None = None
    guard: str | None = None
    code: str | None = None
    approved: bool = False


ALLOWED = Said("allow")

Outcome: TypeAlias = list[Said | None]


def said(verdict: recorded.Verdict) -> Said:
    return Said(verdict.verdict, verdict.hook, verdict.guard, verdict.code)


def outcome_of(kind: str, verdicts: Iterable[Said]) -> Outcome:
    outcome = [ALLOWED] * len(_STAGES[kind])
    for each in verdicts:
        if each.code == "repeated_denials" or (
            each.hook in _ONLY_STOPS and each.verdict not in STOPS
        ):
            continue
        for stage, hooks in enumerate(_STAGES[kind]):
            weight = WEIGHT.get(outcome[stage].verdict, 0)
            if each.hook in hooks and WEIGHT.get(each.verdict, 0) > weight:
                outcome[stage] = each
    return [*outcome]


def recorded_outcome(step: recorded.Step) -> Outcome:
    outcome = outcome_of(step.kind, map(said, step.verdicts))
    if (step.kind == "model" and step.reply is None) or (
        step.kind == "tool" and step.result is None
    ):
        outcome[1] = None
    return with_approval(step, outcome)


def with_approval(step: recorded.Step, outcome: Outcome) -> Outcome:
    """`outcome`, marked as approved if that was the last answer about the call."""
    if step.kind == "tool" and step.answers and not step.paused and (first := outcome[0]):
        return [first._replace(approved=step.answers[-1].approved), *outcome[1:]]
    return outcome


def is_stop(stage: Said | None) -> bool:
    return stage is not None and stage.verdict in STOPS


def difference(before: Outcome, after: Outcome) -> tuple[Said, Said] | None:
    """The stage that is known on both sides and differs. If both do, the more severe one."""
    pairs = zip(before, after, strict=True)
    differing = [
        # If both chains got the call approved, the ask is not new, and only a stop has gone.
        (old, ALLOWED if old.approved and new.approved and new.verdict == "ask" else new)
        for old, new in pairs
        if old and new and old.verdict != new.verdict
    ]
    return max(
        differing, key=lambda pair: max(WEIGHT.get(each.verdict, 0) for each in pair), default=None
    )
