"""What a replay found, and its summary as text."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from textwrap import indent
from typing import Any, Literal, NamedTuple, TypeAlias

from guardbus._formats.text import counted, shortened, table
from guardbus._types.errors import ConfigError

Effect: TypeAlias = Literal["failed", "blocked", "let_through", "sent_to_person", "other"]

TITLES: dict[Effect, str] = {
    "failed": "Newly failing",
    "blocked": "Newly blocked",
    "let_through": "Newly let through",
    "sent_to_person": "Newly sent to a person",
    "other": "Rewritten or flagged differently",
}
FAILURES, UNTESTED, NOTES = "Failures", "Could not be tested", "Limits of this replay"

_VERSION = 1
_BLOCKS = ("deny", "reask")
_MOST_ROWS = 20
_LONGEST_TEXT = 400


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """An input, a reply or a tool call whose verdict is different in the replay.

    :ivar event: the kind of event: `"input"`, `"reply"` or `"tool_call"`
    :ivar before: the most severe verdict in the recording, or from the `against` bus, written as
        in `Record.verdict`. An approved call is `"ask"`, and a rejected call is `"deny"`
    :ivar after: the most severe verdict in the replay. It is `"allow"` for a call that was approved
        and then stopped before, and that is approved and made in the replay
    :ivar guard: the guard that objects in the replay, or else the guard that objected before
    :ivar code: the code of that guard's verdict
    :ivar hook: the hook on which that guard gave the verdict
    :ivar tool: the name of the tool, for a tool call
    :ivar call_id: the id of the call, for a tool call that has one
    :ivar session_id: the recorded session id, if the run had one
    :ivar run_id: the recorded run id, which is also the id in the audit file
    :ivar conversation: a key that all changes of one conversation share, even without a session
    :ivar time: when the event was recorded, in Unix time
    :ivar uncertain: whether an earlier verdict in the conversation also changed, so that the model
        might never have reached this event, or the guard missed an earlier event whose content the
        recording lacks
    :ivar content: the text or the arguments of the event, if `replay` was given `content=True`
    """

    event: Literal["input", "reply", "tool_call"]
    before: str
    after: str
    guard: str | None
    code: str | None
    hook: str | None
    tool: str | None
    call_id: str | None
    session_id: str | None
    run_id: str
    conversation: str = field(repr=False)
    time: float
    uncertain: bool
    content: str | None = field(default=None, repr=False)

    @property
    def effect(self) -> Effect:
        """What the change means for the person who uses the agent.

        The value is `"blocked"`, `"let_through"`, `"sent_to_person"`, `"failed"` if a guard crashed
        or timed out, or `"other"` for a rewrite or a flag.
        """
        if self.after == "failed":
            return "failed"
        if self.after in _BLOCKS:
            return "blocked"
        if self.after == "ask":
            return "sent_to_person"
        return "let_through" if self.before in (*_BLOCKS, "failed", "ask") else "other"


@dataclass(frozen=True, slots=True)
class Spending:
    """One total of the traffic, before and after the change to the chain.

    :ivar kind: what is counted: `"ledger"` for the charges of a spend cap, `"tool_calls"`,
        `"model_calls"` or `"tokens"`
    :ivar name: the name of the ledger or the tool. It is empty for the other kinds
    :ivar before: the total in the recording, or from the `against` bus. For a new cap, this is what
        the cap would have charged for those calls
    :ivar after: the total in the replay
    """

    kind: Literal["ledger", "tool_calls", "model_calls", "tokens"]
    name: str
    before: Decimal
    after: Decimal


class Cause(NamedTuple):
    """Counts the changes that have the same effect, guard and code."""

    guard: str | None
    code: str | None
    conversations: int
    events: int
    uncertain: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """What a replay found. `str(result)` is the summary that `guardbus replay` prints.

    An empty `changes` does not by itself mean that the chain behaves as before. Use `breaches`,
    which also takes `untested` and `failures` into account.

    :ivar changes: each event whose verdict changed, in the order in which the events happened
    :ivar untested: one sentence for each difference between the chains whose effect the recording
        cannot show, such as a removed `PII` guard
    :ivar failures: one sentence for each of the commonest ways in which a guard crashed or timed
        out during the replay, in either chain
    :ivar spending: the totals of calls, tokens and charges
    :ivar turns: the number of turns that were replayed
    :ivar conversations: the number of conversations. A run with no session counts as one
    :ivar since: when the first turn began, in Unix time
    :ivar until: when the last turn began, in Unix time
    :ivar notes: sentences that describe the limits of this replay
    :ivar unknown: the number of events that could not be fully replayed, by cause: `"later"`,
        `"unreached"`, `"no_result"`, `"withheld"`, `"altered"` or `"history"`
    :ivar damage: messages that name the first few lines that were skipped
    :ivar torn: the number of skipped lines that were cut short, as by a crash
    :ivar malformed: the number of other skipped lines
    """

    changes: list[Change] = field(repr=False)
    untested: list[str]
    failures: list[str]
    spending: list[Spending]
    turns: int
    conversations: int
    since: float
    until: float
    notes: list[str]
    unknown: Mapping[str, int]
    damage: list[str]
    torn: int
    malformed: int

    def affected(self, effect: Effect) -> int:
        """Count the conversations in which a change has the given effect.

        :param effect: a value of `Change.effect`, such as `"blocked"`
        :return: the number of conversations
        :raises ConfigError: if there is no such effect
        """
        if effect not in TITLES:
            raise ConfigError(f"There is no effect {effect!r}. Use one of: {', '.join(TITLES)}.")
        return len({each.conversation for each in self.changes if each.effect == effect})

    def breaches(self, *, max_changes: int | None = 0) -> list[str]:
        """List the reasons why this replay should fail a test.

        A guard that failed and a malformed line are always reasons. `guardbus replay` exits with
        status 1 if the list is not empty.

        :param max_changes: how many changes to accept. With any number, each entry of `untested`
            is also a reason. `None` accepts all changes and all untested differences
        :return: one sentence for each reason. The list is empty if the chain passed
        """
        found = list(self.failures)
        if self.malformed:
            found.append(f"The replay skipped {counted(self.malformed, 'malformed line')}.")
        if max_changes is not None:
            found += [f"{UNTESTED}: {each}" for each in self.untested]
            if len(self.changes) > max_changes:
                changes = counted(len(self.changes), "change")
                found.append(f"The replay found {changes}, and the limit is {max_changes:,}.")
        return found

    def to_dict(self) -> dict[str, Any]:
        """Convert the result to the JSON data that `guardbus replay --json` prints.

        :return: the fields of the result, a `version`, and a `summary` that counts the changes by
            effect, guard and code. Amounts are strings, so that they stay exact
        """
        counts = Counter(change.effect for change in self.changes)
        return {
            "version": _VERSION,
            **{name: getattr(self, name) for name in ("turns", "conversations", "since", "until")},
            "failures": self.failures,
            "untested": self.untested,
            "summary": {
                effect: {
                    "conversations": self.affected(effect),
                    "events": counts[effect],
                    "causes": [cause._asdict() for cause in causes_of(self, effect)],
                }
                for effect in TITLES
            },
            "spending": [
                asdict(each) | {"before": f"{each.before:f}", "after": f"{each.after:f}"}
                for each in self.spending
            ],
            "notes": self.notes,
            "unknown": dict(self.unknown),
            **{name: getattr(self, name) for name in ("damage", "torn", "malformed")},
            "changes": [_as_data(change) for change in self.changes],
        }

    def __str__(self) -> str:
        parts = [headline(self), _list(FAILURES, self.failures), _list(UNTESTED, self.untested)]
        for effect, title in TITLES.items():
            if causes := causes_of(self, effect):
                share = counted(self.affected(effect), "conversation")
                parts.append(f"{title}: {share}\n{_causes(causes)}")
        if self.spending:
            parts.append(f"Spending\n{_spending(self.spending)}")
        if self.changes:
            parts.append(f"Changes\n{_changes(self.changes)}")
        return "\n\n".join(filter(None, [*parts, _list(NOTES, self.notes)]))


def headline(result: Result) -> str:
    found = counted(len(result.changes), "change") if result.changes else "No change"
    if result.failures or result.untested:
        found = f"{counted(len(result.changes), 'change')} found, but the result is incomplete"
    return (
        f"Replayed {counted(result.turns, 'turn')} in "
        f"{counted(result.conversations, 'conversation')}, from {when(result.since)} to "
        f"{when(result.until)} UTC. {found}."
    )


def causes_of(result: Result, effect: Effect) -> list[Cause]:
    """The changes with this `effect` by guard and code, the most widespread first."""
    groups: defaultdict[tuple[str | None, str | None], list[Change]] = defaultdict(list)
    for change in result.changes:
        if change.effect == effect:
            groups[change.guard, change.code].append(change)
    causes = [
        Cause(*key, len({c.conversation for c in own}), len(own), sum(c.uncertain for c in own))
        for key, own in groups.items()
    ]
    return sorted(causes, key=lambda cause: (-cause.conversations, -cause.events))


def cells_of(total: Spending) -> list[str]:
    """A table row: the title, then the figures before and after, and their difference."""
    title = {"ledger": f"ledger {total.name}", "tool_calls": f"calls of {total.name}"}
    difference = total.after - total.before
    return [
        title.get(total.kind, total.kind.replace("_", " ")),
        *(f"{each.normalize():,f}" for each in (total.before, total.after)),
        f"{difference.normalize():+,f}" if difference else "0",
    ]


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def _as_data(change: Change) -> dict[str, Any]:
    hidden = {"conversation"} | ({"content"} if change.content is None else set())
    names = [name for name in (*Change.__dataclass_fields__, "effect") if name not in hidden]
    return {name: getattr(change, name) for name in names}


def _list(title: str, sentences: Sequence[str]) -> str:
    items = [shortened(each, _LONGEST_TEXT) for each in sentences]
    return "\n  - ".join([title, *items]) if items else ""


def _causes(causes: Sequence[Cause]) -> str:
    rows = [[c.guard or "", c.code or "", *(f"{number:,}" for number in c[2:])] for c in causes]
    return _table(["guard", "code", "conversations", "events", "uncertain"], rows, "<<>>>")


def _spending(totals: Sequence[Spending]) -> str:
    """`table` would cut a long title, and the names of two ledgers may differ only at the end."""
    rows = list(map(cells_of, totals[:_MOST_ROWS]))
    titles = ["", *(shortened(row[0], _LONGEST_TEXT) for row in rows)]
    figures = table(["before", "after", "difference"], [row[1:] for row in rows], align=">>>")
    width = max(map(len, titles))
    lines = [f"  {a:{width}}  {b}" for a, b in zip(titles, figures.split("\n"), strict=True)]
    more = [f"  and {len(totals) - len(rows):,} more"] * (len(totals) > len(rows))
    return "\n".join([*lines, *more])


def _changes(changes: Sequence[Change]) -> str:
    shown = changes[:_MOST_ROWS]
    rows = [
        [
            when(each.time),
            each.session_id or f"run {each.run_id}",
            each.tool or each.event,
            f"{each.before} -> {each.after}" + " (uncertain)" * each.uncertain,
            each.guard or "",
            each.code or "",
        ]
        for each in shown
    ]
    header, *lines = _table(
        ["time", "session", "event", "verdict", "guard", "code"], rows, "<<<<<<"
    ).split("\n")
    lines = [
        line if each.content is None else f"{line}\n      {shortened(each.content, 200)}"
        for line, each in zip(lines, shown, strict=True)
    ]
    more = [f"  and {len(changes) - len(shown):,} more"] * (len(changes) > len(shown))
    return "\n".join([header, *lines, *more])


def _table(header: Sequence[str], rows: Sequence[Sequence[str]], align: str) -> str:
    more = f"\nand {len(rows) - _MOST_ROWS:,} more" * (len(rows) > _MOST_ROWS)
    return indent(table(header, rows[:_MOST_ROWS], align=align) + more, "  ")
