"""What a recording says about the chain that made it, and about the content that it lacks."""

from __future__ import annotations

from collections.abc import Sequence

from . import _format as recorded
from ._outcomes import HISTORY_HOOKS, STOPS

_REASONS = {
    "original": "the recording lacks the original text that this guard judged",
    "revealed": "the recording lacks the real values that this guard handled",
    "timeout": "it timed out on some events, where the replay repeats its recorded verdict",
    "withheld": "the recording lacks the content of the events that this guard stopped",
    "history": "it changed or stopped requests to the model, which are not recorded in full",
}


class Evidence:
    def __init__(self) -> None:
        #: Each different chain, in the order in which it was first seen.
        self.chains: dict[tuple[recorded.Fingerprint, ...], None] = {}
        self.tools: set[str] = set()
        self.had_approver = False
        #: By guard, why some of its verdicts cannot be judged again.
        self.hidden: dict[str, str] = {}
        #: By guard, the hooks on which it removed content before the recorder saw the event.
        self.hiders: dict[str, set[str]] = {}
        #: By guard, the hooks on which it put real values back after the recorder.
        self.revealers: dict[str, set[str]] = {}
        self.rewriters: set[str] = set()

    def add(self, line: recorded.Line) -> None:
        for turn in (line, *(run for _, _, attempt in line.attempts() for run in attempt.runs)):
            self.chains[turn.chain] = None
            self.tools.update(turn.tools)
            self.had_approver |= turn.can_ask
            for step in turn.steps:
                if step.kind == "tool":
                    self.tools.add(step.name)
                if step.verdicts:
                    self._add_verdicts(step.verdicts, _is_withheld(step))

    def _add_verdicts(self, verdicts: Sequence[recorded.Verdict], withheld: bool) -> None:
        for each in verdicts:
            cause: str | None = each.basis
            if each.hook in HISTORY_HOOKS and each.verdict in (*STOPS, "rewrite"):
                cause = cause or "history"
            elif withheld and each.verdict in (*STOPS, "reask"):
                cause = cause or "withheld"
            if cause:
                self.hidden.setdefault(each.guard, _REASONS[cause])
            if each.verdict == "rewrite":
                self.rewriters.add(each.guard)
                if each.basis in ("original", "revealed"):
                    guards = self.hiders if each.basis == "original" else self.revealers
                    guards.setdefault(each.guard, set()).add(each.hook)


def _is_withheld(step: recorded.Step) -> bool:
    given = recorded.given_by(step)
    return step.withheld or (given is not None and given.withheld)
