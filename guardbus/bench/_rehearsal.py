"""Finds the tags and arguments that a chain needs, by playing a few turns and watching.

A value is made up only where guards object or fail without it. One that they merely look for,
such as a tag that waives a check, stays absent.
"""

from __future__ import annotations

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ._player import play
from ._scratch import ScratchBus
from ._supplies import Gap, Supplies
from ._traffic import Conversation, Exchange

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
        made_up, trouble = await self._filled({})
        for gap in list(made_up):
            without = {other: value for other, value in made_up.items() if other != gap}
            if (left := (await self._try(without))[0]) <= trouble:
                made_up, trouble = without, left
        return replace(self.supplies, made_up=made_up)

    async def _filled(self, made_up: dict[Gap, Any]) -> tuple[dict[Gap, Any], int]:
        """`made_up` with the best guess for each gap that it leaves, and the trouble that stays."""
        trouble, gaps = await self._try(made_up)
        if not (trouble and gaps) or self._tries >= _MOST_TRIES:
            return made_up, trouble
        # All at once first, since a guard may be content only when it has several.
        made_up, trouble = await self._filled(made_up | {gap: _guesses(gap)[0] for gap in gaps})
        for gap, guess in ((each, other) for each in gaps for other in _guesses(each)[1:]):
            if not trouble or self._tries >= _MOST_TRIES:
                break
            others = {other: value for other, value in made_up.items() if not other.within(gap)}
            candidate, left = await self._filled(others | {gap: guess})
            if left < trouble:
                made_up, trouble = candidate, left
        return made_up, trouble

    async def _try(self, made_up: Mapping[Gap, Any]) -> tuple[int, list[Gap]]:
        """How badly the turns go with `made_up`, and which further gaps there are to fill."""
        self._tries += 1
        gaps: dict[Gap, bool] = {}
        supplies = replace(self.supplies, made_up=made_up, gaps=gaps)
        trouble = 0
        for exchange in _covering_every_tool(self.conversations):
            [(_, records)] = await play(self.scratch, [exchange], supplies)
            trouble += sum(_TROUBLE.get(hop.verdict, 0) for each in records for hop in each.hops)
        fillable = [gap for gap in gaps if gap.tool is None or self.fills_arguments]
        unfilled = [gap for gap in fillable if gap not in made_up]
        # One that raised is surely needed. One that was only looked for may be a waiver.
        return trouble, [gap for gap in unfilled if gaps[gap]] or unfilled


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
