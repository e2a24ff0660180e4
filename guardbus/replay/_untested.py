"""Finds the differences between two chains whose effect a replay cannot show.

A difference is untested if two things hold: a guard was added, removed, changed or moved, and the
recording lacks something that this guard acted on or would act on. Such a difference would
otherwise pass for "no change".
"""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence, Set
from dataclasses import dataclass
from typing import TypeAlias

from ._chain import ReplayChain
from ._evidence import Evidence
from ._fingerprints import AROUND_HOOKS, Member
from ._format import Fingerprint
from ._result import Change

_Chain: TypeAlias = Sequence[Fingerprint]

_ADDED, _REMOVED, _CHANGED = "was added", "was removed", "has other settings"


@dataclass(frozen=True, slots=True)
class Comparison:
    """Compares `new` with `old`, or with the recorded chains if `old` is None."""

    evidence: Evidence
    new: ReplayChain
    old: ReplayChain | None
    changes: Sequence[Change]

    def differences(self) -> dict[str, str]:
        """How each guard differs, by name. A file may hold the turns of several chains."""
        found: dict[str, str] = {}
        for chain in self._old_chains():
            found = dict(self._differences_from(chain)) | found
        return found

    def untested(self) -> Iterator[str]:
        differences = self.differences()
        for name, difference in differences.items():
            if reason := self._reason(name):
                yield f"{name} {difference}, and {reason}."
        for name, tool in self.unseen_tools():
            if name in differences:
                yield (
                    f"{name} names the tool {tool!r}, which no recorded run had. Correct the "
                    "name, or record traffic from an agent that has this tool."
                )
        yield from self._about_the_approver()

    def unseen_tools(self) -> list[tuple[str, str]]:
        """Each tool that no recorded run had, with the guard that names it."""
        seen = self.evidence.tools
        return [
            (each.name, tool) for each in self.new.members for tool in sorted(each.tools - seen)
        ]

    def _old_chains(self) -> Iterable[_Chain]:
        return [self.old.fingerprints] if self.old else self.evidence.chains

    def _enforced(self) -> dict[str, Member]:
        return {each.name: each for each in self.new.members if not each.shadow}

    def _differences_from(self, chain: _Chain) -> Iterator[tuple[str, str]]:
        old, new = {name: settings for name, settings, _ in chain}, self._enforced()
        yield from ((name, _REMOVED) for name in old if name not in new)
        for name, member in new.items():
            if name not in old:
                yield name, _ADDED
            elif old[name] != member.settings:
                yield name, _CHANGED
            elif crossed := self._crossed(member, list(old)):
                yield name, f"was moved past {crossed}"

    def _crossed(self, member: Member, old: list[str]) -> str | None:
        """A guard that hides or reveals content, and that `member` is now on the other side of."""
        new = list(self._enforced())
        for other, hooks in (self.evidence.hiders | self.evidence.revealers).items():
            if other in old and other in new and hooks & member.hooks:
                came_first = old.index(member.name) < old.index(other)
                if came_first != (new.index(member.name) < new.index(other)):
                    return other
        return None

    def _reason(self, name: str) -> str | None:
        """Why the replay cannot show what the guard `name` does."""
        member = self._enforced().get(name)
        wrapped = any(name == each and wraps for c in self._old_chains() for each, _, wraps in c)
        if reason := self.evidence.hidden.get(name) or (member and self._unseen_by(member)):
            return reason
        if name in self.new.left_out:
            return "it is a remote guard, which a replay calls only with --remote"
        if wrapped or (member and member.hooks & AROUND_HOOKS):
            return "it decides when calls are made, while a replay repeats the recorded attempts"
        then = name in (self.old.rewriters if self.old else self.evidence.rewriters)
        now = name in self.new.rewriters
        if (then and now) or (then != now and all(each.guard != name for each in self.changes)):
            return "it rewrites content, while a replay compares only verdicts"
        return None

    def _unseen_by(self, member: Member) -> str | None:
        """The content that `member` would see at its place, and that the recording lacks."""
        order = list(self._enforced())
        place = order.index(member.name)
        if hider := _first_of(order[place + 1 :], self.evidence.hiders, member.hooks):
            return f"it comes before {hider}, so it would see text that the recording lacks"
        if revealer := _first_of(order[:place], self.evidence.revealers, member.hooks):
            return f"it comes after {revealer}, so it would see values that the recording lacks"
        return None

    def _about_the_approver(self) -> Iterator[str]:
        new, old = self.new, self.old
        had_approver = old.can_ask if old else self.evidence.had_approver
        asks_more = any(change.after == "ask" for change in self.changes)
        if new.askers and not new.can_ask and (had_approver or asks_more):
            yield (
                f"The bus has no approver, so it would deny the calls that "
                f"{', '.join(sorted(new.askers))} asked about. The replay treats them as if an "
                "approver were there. Pass approver= to the bus."
            )
        elif old and old.askers and new.can_ask and not had_approver and self.evidence.had_approver:
            yield (
                "The bus to compare with has no approver, but its replay used the recorded "
                "answers. Pass approver= to that bus."
            )


def _first_of(names: Sequence[str], acted: dict[str, set[str]], hooks: Set[str]) -> str | None:
    """The first of `names` that acted on one of `hooks`."""
    return next((name for name in names if acted.get(name, set()) & hooks), None)
