"""Finds the tags and arguments that a chain needs, by playing a few turns and watching.

A value is made up only where guards object or fail without it. A value that they merely look for,
such as a tag that waives a check, stays absent.
"""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

from ._player import play
from ._scratch import ScratchBus
from ._supplies import Gap, Supplies
from ._traffic import Conversation, Exchange

_MadeUp: TypeAlias = dict[Gap, Any]

_MOST_TRIES = 100
_TROUBLE = {"deny": 1, "skipped": 2, "failed": 2}
_NUMERIC = re.compile(r"amount|price|total|cost|cents|usd|count|quantity|limit|size|days", re.I)


@dataclass(slots=True)
class Rehearsal:
    """`fills_arguments` is off for the user's own traffic, whose arguments are the real ones."""

    scratch: ScratchBus
    conversations: Sequence[Conversation]
    supplies: Supplies
    fills_arguments: bool
    _tries: int = 0

    async def completed_supplies(self) -> Supplies:
        made_up, trouble = await self._filled({}, set())
        # Try to drop each value, in the order in which guards looked for them. A guard looks for
        # a tag that waives its check before the values that it needs, so that tag is dropped first.
        examined: set[Gap] = set()
        while gap := next((each for each in made_up if each not in examined), None):
            examined.add(gap)
            without = {other: value for other, value in made_up.items() if other != gap}
            candidate, left = await self._filled(without, examined)
            if left <= trouble:
                made_up, trouble = candidate, left
        return replace(self.supplies, made_up=made_up)

    async def _filled(self, made_up: _MadeUp, barred: set[Gap]) -> tuple[_MadeUp, int]:
        """`made_up` plus the best guess for each remaining gap, and the score from `_try`."""
        trouble, found = await self._try(made_up)
        gaps = [gap for gap in found if gap not in made_up and gap not in barred]
        if not (trouble and gaps) or self._tries >= _MOST_TRIES:
            return made_up, trouble
        # All at once first, since a guard may need several values together.
        likeliest = {gap: _guesses(gap)[0] for gap in gaps}
        made_up, trouble = await self._filled(made_up | likeliest, barred)
        for gap, guess in ((each, other) for each in gaps for other in _guesses(each)[1:]):
            if not trouble or self._tries >= _MOST_TRIES:
                break
            others = {other: value for other, value in made_up.items() if not other.within(gap)}
            candidate, left = await self._filled(others | {gap: guess}, barred)
            if left < trouble:
                made_up, trouble = candidate, left
        return made_up, trouble

    async def _try(self, made_up: _MadeUp) -> tuple[int, list[Gap]]:
        """A score for the denials and failures with `made_up`, and the gaps that guards hit."""
        self._tries += 1
        gaps: list[Gap] = []
        supplies = replace(self.supplies, made_up=made_up, gaps=gaps)
        trouble = 0
        for exchange in _covering_every_tool(self.conversations):
            [(_, records)] = await play(self.scratch, [exchange], supplies)
            trouble += sum(_TROUBLE.get(hop.verdict, 0) for each in records for hop in each.hops)
        return trouble, [g for g in dict.fromkeys(gaps) if g.tool is None or self.fills_arguments]


def _covering_every_tool(conversations: Sequence[Conversation]) -> list[Exchange]:
    """The first turn, and each that brings a tool or a set of tags that is new."""
    seen: set[object] = set()
    chosen = []
    for exchange in (exchange for conversation in conversations for exchange in conversation):
        traits = {frozenset(exchange.tags), *(use.name for use in exchange.tools)}
        if not traits <= seen:
            chosen.append(exchange)
            seen |= traits
    return chosen


def _guesses(gap: Gap) -> tuple[Any, ...]:
    """Values for `gap`, the likeliest first. A number is small, to fit under any cap."""
    if gap.tool is None:
        return ("bench", "1")
    if _NUMERIC.search(gap.path[-1]):
        return (1, "1", {}, "bench")
    return ("bench", 1, {}, ["bench"])
