"""Adds up the records of an audit file in one pass."""

from __future__ import annotations

import heapq
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import NamedTuple

from guardbus import Hop, Record
from guardbus._formats.damage import DamageLog
from guardbus._formats.text import counted, percentiles

from .approvals import Approvals
from .spending import Spending

#: The kinds of finding with their titles, the most severe first.
KINDS = {
    "failed": "Guards that failed",
    "error": "Errors outside the guards (in the run, the set-up or the approver)",
    "deny": "Denied",
    "skipped": "Checks skipped (failed open)",
    "ask": "Asked for approval",
    "reask": "Sent back to the model",
    "shadow": "What shadow guards would have done",
    "rewrite": "Rewritten",
    "flag": "Flagged",
}
_SEVERITY = {kind: len(KINDS) - index for index, kind in enumerate(KINDS)}
_MOST_REASONS = 10
_NOT_GUARDS = ("bus", "approver")


class Finding(NamedTuple):
    """A verdict other than allow."""

    guard: str
    hook: str
    verdict: str
    code: str | None
    tool: str | None


class Total(NamedTuple):
    title: str
    header: list[str]
    rows: list[list[str]]


class Spent(NamedTuple):
    """The nanoseconds of one guard on one hook."""

    guard: str
    hook: str
    calls: int
    p50: int
    p95: int
    p99: int
    total: int

    def figures(self, whole: int, written: Callable[[float], str]) -> list[str]:
        """Its calls, its times as `written`, and its share of `whole`."""
        times = map(written, (self.p50, self.p95, self.p99, self.total))
        return [f"{self.calls:,}", *times, f"{self.total / whole:.0%}"]


@dataclass(slots=True)
class _Run:
    severity: int = 0
    last: float = 0


class Summary:
    def __init__(self) -> None:
        self.records = 0
        self.runs: defaultdict[str, _Run] = defaultdict(_Run)
        self.findings: dict[str, Counter[Finding]] = {kind: Counter() for kind in KINDS}
        self._reasons: Counter[tuple[str, str]] = Counter()  # a guard, and why it failed
        self.damage = DamageLog()
        self.approvals = Approvals()
        self.spending = Spending()
        self.remarks: list[str] = []
        self._first = float("inf")
        self._times: defaultdict[tuple[str, str], array[int]] = defaultdict(lambda: array("q"))

    def add(self, record: Record) -> None:
        self.records += 1
        self._first = min(self._first, record.time)
        run = self.runs[record.run_id]
        run.last = max(run.last, record.time)
        for hop in record.hops:
            if is_guard_time(record, hop):
                self._times[hop.name, record.hook].append(hop.nanoseconds)
            if reason := _reason_of_failure(hop):
                self._reasons[hop.name, reason] += 1
        self.spending.add(record)
        for hop in self.approvals.add(record):
            if kind := kind_of(hop):
                finding = Finding(hop.name, record.hook, hop.verdict, hop.code, record.tool)
                self.findings[kind][finding] += 1
                run.severity = max(run.severity, _SEVERITY[kind])

    def headline(self) -> str:
        if not self.records:
            return " ".join(self.remarks) or "No records yet."
        last = max(run.last for run in self.runs.values())
        counts = f"{counted(self.records, 'record')} of {counted(len(self.runs), 'run')}"
        return " ".join(
            [f"{counts}, from {clock(self._first)} to {clock(last)} UTC.", *self.remarks]
        )

    def totals(self) -> list[Total]:
        """The tables of approvals and of spending, where there were any."""
        outcomes = self.approvals.outcomes()
        requests = [[*outcome, f"{count:,}"] for outcome, count in outcomes.most_common()]
        tables = [
            Total(f"Approvals: {outcomes.total():,}", ["tool", "outcome", "by", "times"], requests),
            Total("Spending", ["cap", "for", "calls", "charged"], self.spending.rows()),
        ]
        return [table for table in tables if table.rows]

    def why_guards_failed(self) -> list[str]:
        """The commonest reasons, as sentences."""
        return [
            f"{guard}, {counted(count, 'time')}: {reason}"
            for (guard, reason), count in self._reasons.most_common(_MOST_REASONS)
        ]

    def spent(self) -> list[Spent]:
        """The costliest first."""
        rows = [
            Spent(guard, hook, len(times), *percentiles(times), sum(times))
            for (guard, hook), times in self._times.items()
        ]
        return sorted(rows, key=lambda row: -row.total)

    def most_telling_runs(self, most: int) -> list[str]:
        """The ids of the most severe runs, with ties going to the latest. Sorted latest first."""
        runs = self.runs
        chosen = heapq.nlargest(most, runs, key=lambda run: (runs[run].severity, runs[run].last))
        return sorted(chosen, key=lambda run: -runs[run].last)


def kind_of(hop: Hop) -> str | None:
    if hop.verdict == "allow":
        return None
    if hop.verdict == "failed" and hop.name in _NOT_GUARDS:
        return "error"
    return "shadow" if hop.shadow else hop.verdict


def _reason_of_failure(hop: Hop) -> str | None:
    if hop.verdict not in ("failed", "skipped") or not hop.details:
        return None
    reason = hop.details.get("reason")
    return reason if isinstance(reason, str) else None


def is_guard_time(record: Record, hop: Hop) -> bool:
    """False for the wait for an approver, and for a refusal by the bus itself."""
    return record.hook != "approval" and hop.nanoseconds > 0


def clock(time: float) -> str:
    return datetime.fromtimestamp(time, UTC).strftime("%Y-%m-%d %H:%M:%S")
