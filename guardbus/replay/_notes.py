"""Says what a replay could not know."""

from __future__ import annotations

from collections.abc import Iterator

from guardbus._formats.text import counted

from ._chain import ReplayChain
from ._spool import Spool
from ._tally import Changes

_MOST_FAILURES = 5
_UNKNOWNS = {
    "later": "Replayed after a changed verdict, where the model might have gone another way: {}. "
    "Changes among them are marked as uncertain.",
    "unreached": "Not replayed, since the run would have ended earlier: {}.",
    "no_result": "Made now but not then, so that there is no result to check: {}.",
    "withheld": "Stopped before the recorder, and so not replayed: {}.",
    "altered": "Judged then on content that the recording lacks, such as text that PII removed "
    "before the recorder, or by a guard that timed out: {}. Those verdicts stand.",
    "history": "Dependent on a history that the recording lacks, and so not compared: {}.",
}


def notes_on(
    found: Changes, chain: ReplayChain, spool: Spool, *, seeded: bool, has_caps: bool
) -> Iterator[str]:
    for why, note in _UNKNOWNS.items():
        if count := found.unknowns[why]:
            yield note.format(counted(count, "event"))
    if any(change.after == "ask" for change in found.changes):
        yield "A call that is newly sent to a person has no answer, so it is not made or charged."
        if not chain.can_ask:
            yield "This bus has no approver. Until it has one, each such call is denied instead."
    if has_caps and not seeded:
        yield "The ledgers started empty. Seed them from a store to count earlier spending."
    if spool.sample < 1:
        yield (
            f"Only {spool.sample * 100:g}% of sessions were recorded, so caps that span sessions "
            "undercount."
        )
    if chain.left_out:
        yield (
            f"Remote guards were left out, and their recorded verdicts stand: "
            f"{', '.join(chain.left_out)}."
        )
    for tool in sorted(chain.named_tools.keys() - spool.tools):
        yield f"{chain.named_tools[tool]} names the tool {tool!r}, which no recorded run had."
    for reason, count in chain.failures.most_common(_MOST_FAILURES):
        yield f"Failed on {counted(count, 'event')}: {reason}"
