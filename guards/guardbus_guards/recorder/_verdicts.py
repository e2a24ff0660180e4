"""Selects the verdicts that go in the file, and marks those that a replay cannot judge again."""

from __future__ import annotations

from collections.abc import Set
from dataclasses import dataclass

from guardbus import Hop, Record

from ._content import Data, given

STOPS = ("deny", "failed")


@dataclass(frozen=True, slots=True)
class Place:
    """The recorder's name, and the names of the later guards that put real values back."""

    name: str
    revealers: Set[str]

    def reached(self, record: Record) -> bool:
        return any(hop.name == self.name for hop in record.hops)

    def verdicts(self, record: Record) -> list[Data]:
        """Each enforced verdict other than allow. `basis` is set if the file lacks its cause."""
        if record.verdict == "allow":
            return []
        hops = record.hops
        if record.hook in ("around_model", "around_tool", "settle"):
            return [_entry(record, hop, None) for hop in _obeyed(hops) if hop.verdict in STOPS]
        place = next((at for at, hop in enumerate(hops) if hop.name == self.name), 0)
        earlier = _obeyed(hops[:place])
        rewritten = max((at for at, h in enumerate(earlier) if h.verdict == "rewrite"), default=-1)
        entries, basis = [], None
        for at, hop in enumerate(_obeyed(hops)):
            if hop.verdict == "rewrite" and hop.name.partition(" #")[0] in self.revealers:
                basis = "revealed"
            if basis or hop.verdict not in ("allow", "skipped"):
                entries.append(_entry(record, hop, "original" if at <= rewritten else basis))
        return entries


def was_rewritten(verdicts: list[Data]) -> bool:
    return any(each.get("basis") == "original" for each in verdicts)


def lose_basis(step: Data) -> None:
    """Mark the verdicts on a reply whose original version is not kept in the file."""
    for verdict in step.get("verdicts", ()):
        if verdict["hook"] in ("after_model", "on_output"):
            verdict.setdefault("basis", "original")


def _obeyed(hops: tuple[Hop, ...]) -> list[Hop]:
    return [hop for hop in hops if not hop.shadow]


def _entry(record: Record, hop: Hop, basis: str | None) -> Data:
    cause = hop.code if hop.verdict == "failed" else (hop.details or {}).get("failure")
    return given(
        hook=record.hook,
        guard=hop.name,
        verdict="allow" if hop.verdict == "skipped" else hop.verdict,
        code=hop.code,
        basis="timeout" if cause == "timeout" else basis,
    )
