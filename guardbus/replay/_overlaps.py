"""Finds the steps of a run that were in progress at the same time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from . import _format as recorded


def overlapping(steps: Sequence[recorded.Step]) -> Iterator[list[int]]:
    """The numbers of `steps`, in groups of those that were under way at the same time."""
    group: list[int] = []
    end = 0
    for number in sorted(range(len(steps)), key=lambda each: steps[each].at[0]):
        step = steps[number]
        if group and step.at[0] > end:
            yield group
            group = []
        group.append(number)
        end = max(end, step.at[0], *_later_moments(step))
    if group:
        yield group


def _later_moments(step: recorded.Step) -> list[int]:
    if not isinstance(step, recorded.ModelStep | recorded.ToolStep):
        return [0]
    given = recorded.given_by(step)
    moments = [given and given.at, *(each.end or each.start for each in step.attempts)]
    return [0, *(moment[0] for moment in moments if moment)]
