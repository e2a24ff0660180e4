"""Follows each request for approval through its records, so that it is counted once."""

from __future__ import annotations

from collections import Counter
from typing import NamedTuple, TypeAlias

from guardbus import Hop, Record

_Call: TypeAlias = tuple[str, str | None, str | None]
_Ask: TypeAlias = tuple[str, str | None]

_REFUSALS = {
    "approval_rejected": "rejected",
    "approval_expired": "expired",
    "approval_withdrawn": "withdrawn",
    "approval_pending": "not decided in time",
    "approval_mismatch": "no longer the same call",
}


class Outcome(NamedTuple):
    tool: str
    outcome: str
    by: str


class Approvals:
    def __init__(self) -> None:
        self._settled: Counter[Outcome] = Counter()
        self._waiting: Counter[_Call] = Counter()
        self._lapsed: set[_Call] = set()  # recorded when it lapses, and again if its run resumes
        self._asked: dict[_Call, set[_Ask]] = {}
        # The checks run again after a pause or an edit, and then ask what they asked before.
        self._to_repeat: dict[_Call, set[_Ask]] = {}

    def add(self, record: Record) -> list[Hop]:
        """Take note of `record`, and give its hops without those that repeat an ask."""
        call = record.session_id or record.run_id, record.call_id, record.tool
        if record.hook == "approval":
            self._add_answer(call, record)
            return [hop for hop in record.hops if hop.verdict != "ask"]
        repeated = self._to_repeat.pop(call, set()) if record.hook == "before_tool" else set()
        if asks := {(hop.name, hop.code) for hop in record.hops if hop.verdict == "ask"}:
            self._asked.setdefault(call, set()).update(asks)
        return [h for h in record.hops if h.verdict != "ask" or (h.name, h.code) not in repeated]

    def outcomes(self) -> Counter[Outcome]:
        outcomes = self._settled.copy()
        for (_, _, tool), count in self._waiting.items():
            outcomes[Outcome(tool or "", "waiting", "")] += count
        return outcomes

    def _add_answer(self, call: _Call, record: Record) -> None:
        details = next((hop.details for hop in record.hops if hop.details), {})
        asked = self._asked.pop(call, set()) | self._to_repeat.pop(call, set())
        if record.verdict == "ask" or (record.verdict == "allow" and details.get("edited")):
            self._to_repeat[call] = asked
        if record.verdict == "ask":
            self._waiting[call] += 1
            self._lapsed.discard(call)
            return
        if record.code in ("approval_expired", "approval_withdrawn"):
            if call in self._lapsed and not asked:
                return
            self._lapsed.add(call)
        if (waiting := self._waiting.pop(call, 0)) > 1:
            self._waiting[call] = waiting - 1
        if record.verdict == "allow":
            outcome = "approved with an edit" if details.get("edited") else "approved"
        else:
            outcome = _REFUSALS.get(record.code or "", "no approver")
            outcome = "failed" if record.verdict == "failed" else outcome
        self._settled[Outcome(record.tool or "", outcome, str(details.get("by") or ""))] += 1
