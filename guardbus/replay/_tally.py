"""Collects the changes and the spending of a replay."""

from __future__ import annotations

import json
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from decimal import Decimal
from typing import Any, TypeAlias

from guardbus._guard.base import Guard
from guardbus._types.events import ModelResult, Settlement
from guardbus._types.messages import ToolCall
from guardbus._types.records import WEIGHT

from . import _format as recorded
from ._outcomes import Outcome, Said, difference
from ._result import Change
from ._state import START, RunState

#: The outcomes of an earlier replay that differ from the recorded ones, by run and step.
Baseline: TypeAlias = dict[tuple[str, int], Outcome]

_EVENTS: dict[str, Any] = {"tool": "tool_call", "model": "reply", "output": "reply"}
_REWRITE = WEIGHT["rewrite"]
_LONGEST_CONTENT = 2000


class Deviations:
    """Collects the outcomes of the `against` chain that differ from the recording."""

    def __init__(self) -> None:
        self.baseline: Baseline = {}

    def compare(
        self, run: RunState, number: int, before: Outcome, after: Outcome, about: int
    ) -> None:
        if after != before:
            self.baseline[run.turn.run, number] = after

    def unknown(self, why: str) -> None:
        pass

    def kept(self, verdicts: Sequence[recorded.Verdict]) -> None:
        pass


class Changes:
    def __init__(self, baseline: Baseline, *, content: bool) -> None:
        self._baseline = baseline
        self._content = content
        self.changes: list[Change] = []
        self.unknowns: Counter[str] = Counter()
        #: The number of events that kept a recorded verdict, by its guard and its `basis`.
        self.kept_verdicts: Counter[tuple[str, str]] = Counter()

    def compare(
        self, run: RunState, number: int, before: Outcome, after: Outcome, about: int
    ) -> None:
        conversation, turn = run.conversation, run.turn
        if conversation.diverged and number >= 0 and any(after):
            self.unknowns["later"] += number == about and turn.steps[number].kind != "memory"
        found = difference(self._baseline.get((turn.run, number), before), after)
        step = None if about == START else turn.steps[about]
        if step is None or step.kind in ("input", "memory"):  # these count as one event
            about, step = START, next((s for s in turn.steps if s.kind == "input"), None)
        if found is None:
            return
        old, new = found
        uncertain = conversation.diverged or bool({old.guard, new.guard} & conversation.uninformed)
        place = run.listed.setdefault(about, len(self.changes))
        if place < len(self.changes):  # an event is listed once, with its most severe change
            listed = self.changes[place]
            if _severity(old.verdict, new.verdict) <= _severity(listed.before, listed.after):
                return
            uncertain = listed.uncertain
        cause = new if _severity(new.verdict) > min(_severity(old.verdict), _REWRITE) else old
        call = step if step is not None and step.kind == "tool" else None
        self.changes[place : place + 1] = [
            Change(
                event=_EVENTS.get(step.kind if step else "", "input"),
                before=old.verdict,
                after=new.verdict,
                guard=cause.guard,
                code=cause.code,
                hook=cause.hook,
                tool=call.name if call else None,
                call_id=call.id or None if call else None,
                session_id=turn.session,
                run_id=turn.run,
                conversation=conversation.key,
                time=(step or turn).at[1],
                uncertain=uncertain,
                content=_content_of(step, cause) if self._content and step else None,
            )
        ]
        conversation.diverged |= {old.verdict, new.verdict} != {"allow", "flag"}

    def unknown(self, why: str) -> None:
        self.unknowns[why] += 1

    def kept(self, verdicts: Sequence[recorded.Verdict]) -> None:
        self.unknown("altered")
        for key in dict.fromkeys((each.guard, each.basis or "") for each in verdicts):
            self.kept_verdicts[key] += 1


def _severity(*verdicts: str) -> int:
    return max(WEIGHT.get(verdict, 0) for verdict in verdicts)


def _content_of(step: recorded.Step, cause: Said) -> str:
    shown: Any = ""
    if step.kind == "input":
        shown = "\n".join(part for message in step.messages for part in message.parts)
    elif step.kind == "output":
        shown = step.text
    elif step.kind == "model" and step.reply:
        shown = step.reply.text or [{call.name: call.args} for call in step.reply.calls]
    elif step.kind == "tool":
        shown = step.result.value if step.result and cause.hook == "after_tool" else step.args
    text = shown if isinstance(shown, str) else json.dumps(shown, ensure_ascii=False, default=str)
    return text if len(text) <= _LONGEST_CONTENT else text[: _LONGEST_CONTENT - 3] + "..."


class Totals:
    """Adds up calls, tokens, and what the caps among `guards` charge for them."""

    def __init__(self, guards: Sequence[Guard]) -> None:
        self._meters: list[Callable[[Settlement], Mapping[str, Decimal]]] = [
            meter for guard in guards if (meter := getattr(guard, "spending_of", None))
        ]
        self.amounts: defaultdict[tuple[str, str], Decimal] = defaultdict(Decimal)

    def add(self, settlement: Settlement, charged: Mapping[str, Any]) -> None:
        """`charged` has the real charges, by ledger. Any other cap is asked for its price."""
        if settlement.status == "not_started":
            return
        call, result = settlement.attempt.call, settlement.result
        if isinstance(call, ToolCall):
            self.amounts["tool_calls", call.name] += 1
        else:
            self.amounts["model_calls", ""] += 1
            if isinstance(result, ModelResult) and (usage := result.usage):
                tokens = usage.total_tokens or usage.input_tokens + usage.output_tokens
                self.amounts["tokens", ""] += tokens
        for meter in self._meters:
            with suppress(Exception):  # a cap that cannot measure a call fails in the replay too
                for ledger, amount in meter(settlement).items():
                    self.amounts["ledger", ledger] += Decimal(charged.get(ledger, amount))
