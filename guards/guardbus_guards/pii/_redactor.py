"""Turns what is found in one event into a verdict."""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Awaitable, Callable, Set
from dataclasses import dataclass
from itertools import filterfalse
from operator import itemgetter
from typing import Any, TypeAlias

from guardbus import Deny, Event, Flag, Rewrite, ToolCall, Verdict
from guardbus_guards.pii import _unread
from guardbus_guards.pii._actions import BLOCKED, Actions
from guardbus_guards.pii._finder import Field, Finder, Found
from guardbus_guards.pii._vault import Vault
from guardbus_guards.pii._walk import Change

Walk: TypeAlias = Callable[[Any, Change], Any]  # one of `_walk`'s functions
Judgement: TypeAlias = Verdict | Awaitable[Verdict]

_MARK = re.compile(rf"\[(\w{{1,40}}){re.escape(BLOCKED)}")
_text = itemgetter(1)


def fields_of(event: Event, walk: Walk) -> list[Field]:
    fields: list[Field] = []

    def note(label: str, text: str) -> str:
        if text:
            fields.append((label, text))
        return text

    walk(event, note)
    return fields


def _count(fields: list[Field], found: Found) -> Counter[str]:
    return Counter([edit.kind for field in fields for edit in found.get(field, ())])


@dataclass(frozen=True, slots=True, repr=False)
class Redactor:
    finder: Finder
    actions: Actions
    max_size: int
    denies_unread: bool = False

    def judge(
        self,
        event: Event,
        walk: Walk,
        vault: Vault | None,
        clean: set[Field],
        *,
        history: bool = False,
        done: Set[Field] = frozenset(),
        recall: bool = True,
        reply: Walk | None = None,
        attachments: bool = True,
    ) -> Judgement:
        """The verdict on the fields that `walk` visits, except the fields in `done`.

        - `clean` collects the fields that need no change, which later histories then skip.
        - `history` says that the fields are a history, which may include this guard's own output.
        - `reply` visits the text of a model's reply. Only a blocked value in that text denies the
          reply.
        - `recall` also replaces known values that have no cue word. It is off for the model's
          output, because the model has not seen the real values.
        - `attachments` is off if `walk` skips the messages that could have attachments.

        Most events contain no values. Their verdict is returned directly, which avoids the cost of
        a coroutine and its deadline.
        """
        unread = event.unread if attachments else ()
        if unread and self.denies_unread:
            return _unread.denial(unread)
        fields = fields_of(event, walk)
        if done:
            fields = [field for field in fields if field not in done]
        if sum(map(len, map(_text, fields))) > self.max_size:
            return Deny(
                "too_large", f"This is over {self.max_size:,} characters, and cannot be checked."
            )
        new = list(filterfalse(clean.__contains__, fields)) if history else fields
        known, unseen = self.finder.look_up(new, history=history) if new else ({}, {})
        clean.update(filterfalse(known.__contains__, new))
        if not known and vault is None:
            return _unread.noted(None, unread) if unread else None

        async def verdict() -> Verdict:
            found = await self.finder.scan(known, unseen) if unseen else known
            if self.actions.uses("block"):
                counted = fields_of(event, reply) if reply else fields
                if denial := self._denial(_count(counted, found)):
                    return denial
            outcome = await self._rewrite(event, walk, fields, found, vault, recall=recall)
            return _unread.noted(outcome, unread)

        return verdict()

    async def _rewrite(
        self,
        event: Event,
        walk: Walk,
        fields: list[Field],
        found: Found,
        vault: Vault | None,
        *,
        recall: bool,
    ) -> Rewrite | Flag | None:
        kinds = _count(fields, found)
        changed = await self._replaced(found, vault)
        if vault and recall:
            kinds += await self._recall(fields, changed, vault)
        details = {"kinds": dict(kinds)}
        if not changed:
            return Flag("pii", details=details) if kinds else None
        for (label, _), text in changed.items():
            self.finder.produced((label, text))
        event = walk(event, lambda label, text: changed.get((label, text), text))
        return Rewrite(event, code="pii", details=details)

    def marked(self, call: ToolCall) -> Deny | None:
        """The deny for a call whose blocked values were taken out before it was stored."""
        if not self.actions.uses("block"):
            return None
        kinds = [kind for text in call.texts() for kind in _MARK.findall(text)]
        return self._denial(Counter(kind for kind in kinds if self.finder.may_find(kind)))

    def _denial(self, kinds: Counter[str]) -> Deny | None:
        blocked = sorted(kind for kind in kinds if self.actions.of(kind) == "block")
        if not blocked:
            return None
        message = f"This was blocked because it holds sensitive data: {', '.join(blocked)}."
        return Deny("pii", message, details={"kinds": dict(kinds)})

    async def _replaced(self, found: Found, vault: Vault | None) -> dict[Field, str]:
        """The new text of each field that changes."""
        values = (
            value
            for (_, text), edits in found.items()
            for value in self.actions.to_pseudonymize(text, edits)
        )
        pseudonyms = await vault.pseudonyms(values) if vault else {}
        return {
            field: text
            for field, edits in found.items()
            if (text := await self.actions.apply_gently(field[1], edits, pseudonyms)) != field[1]
        }

    async def _recall(
        self, fields: list[Field], changed: dict[Field, str], vault: Vault
    ) -> Counter[str]:
        """Add to `changed` the known values that came back without their cue, as from a tool."""
        kinds: Counter[str] = Counter()
        for field in dict.fromkeys(fields):
            text = changed.get(field, field[1])
            recalled = await vault.recall(text)
            if edits := [e for e in recalled if self.actions.of(e.kind) == "pseudonymize"]:
                pseudonyms = await vault.pseudonyms(self.actions.to_pseudonymize(text, edits))
                changed[field] = await self.actions.apply_gently(text, edits, pseudonyms)
                kinds.update(edit.kind for edit in edits)
        return kinds
