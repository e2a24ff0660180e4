"""Describes the limits of one replay, for the end of its summary."""

from __future__ import annotations

from collections.abc import Iterator

from guardbus._formats.text import counted

from ._chain import ReplayChain
from ._tally import Changes
from ._untested import Comparison

_UNKNOWNS = {
    "later": "{} came after a changed verdict, so the model might have acted differently. Changes "
    "among these events are marked as uncertain.",
    "unreached": "{} could not be replayed, because the run would have ended earlier.",
    "no_result": "{} had no result to check, because the call was not made during the recording.",
    "withheld": "{} could not be replayed, because a guard before the recorder stopped the event. "
    "Later changes by the guards that missed such an event are marked as uncertain.",
    "history": "{} could not be compared, because the recording lacks the conversation's history.",
}
_WHY_KEPT = {
    "original": "the recording lacks the original text that this guard judged",
    "revealed": "the recording lacks the real values that this guard handled",
    "timeout": "this guard timed out when the traffic was recorded",
}


def notes_on(
    found: Changes, comparison: Comparison, *, sample: float, empty_ledgers: bool
) -> Iterator[str]:
    yield from _about_shadows(comparison.new)
    if differences := comparison.differences():
        listed = "; ".join(f"{name} {difference}" for name, difference in differences.items())
        yield f"The chains may also differ on traffic that is not in the recording: {listed}."
    for why, note in _UNKNOWNS.items():
        if count := found.unknowns[why]:
            yield note.format(counted(count, "event"))
    for (guard, basis), count in found.kept_verdicts.items():
        events = counted(count, "event")
        yield f"{events} kept the recorded verdict of {guard}, because {_WHY_KEPT[basis]}."
    if any(change.after == "ask" for change in found.changes):
        yield (
            "A call that is newly sent to a person was not made or charged, unless the recording "
            "has an approval for that call."
        )
    if empty_ledgers:
        yield "The ledgers started empty. To count earlier spending, use --seed with a store."
    if sample < 1:
        yield (
            f"Only {sample * 100:g}% of sessions were recorded, so caps that span sessions "
            "undercount."
        )
    if left_out := comparison.new.left_out:
        yield f"Remote guards were left out, so their verdicts are copied: {', '.join(left_out)}."
    for name, tool in comparison.unseen_tools():
        if name not in differences:
            yield f"{name} names the tool {tool!r}, which no recorded run had."


def _about_shadows(chain: ReplayChain) -> Iterator[str]:
    for name in (each.name for each in chain.members if each.shadow):
        counts = chain.shadow_verdicts[name].most_common()
        given = ", ".join(f"{verdict} {counted(count, 'time')}" for verdict, count in counts)
        listed = f" Its verdicts: {given}." if given else ""
        yield (
            f"{name} is a shadow guard, so its verdicts are not counted as changes.{listed} To see "
            "what it would change, replay the chain without shadow=True."
        )
        if name in chain.caps:
            yield (
                f"{name} stops no call, so the spending shown for its shadow ledger includes the "
                "calls that it would deny, and can exceed its limit."
            )
