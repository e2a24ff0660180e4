"""What a replay found."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from textwrap import indent
from typing import Any, Literal, NamedTuple, TypeAlias

from guardbus._formats.text import counted, shortened, table

Effect: TypeAlias = Literal["blocked", "let_through", "sent_to_person", "other"]

TITLES: dict[Effect, str] = {
    "blocked": "Newly blocked",
    "let_through": "Newly let through",
    "sent_to_person": "Newly sent to a person",
    "other": "Rewritten or flagged differently",
}

_VERSION = 1
_BLOCKS = ("deny", "failed", "reask")
_MOST_ROWS = 20


@dataclass(frozen=True, slots=True, kw_only=True)
class Change:
    """An input, a reply or a tool call whose outcome is not what it was.

    `before` and `after` are verdicts, as in a `Record`. `guard`, `code` and `hook` are those of the
    guard that objects now, or else of the one that objected before. `run_id` and `time` are the
    recorded ones. `conversation` is the same for all changes of one conversation.

    `uncertain` says that an earlier verdict in the conversation changed too, so the model might
    never have got here. `content` is None unless it was asked for.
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
        """What the change means for the user."""
        if self.after in _BLOCKS:
            return "blocked"
        if self.after == "ask":
            return "sent_to_person"
        return "let_through" if self.before in (*_BLOCKS, "ask") else "other"


@dataclass(frozen=True, slots=True)
class Spending:
    """One total. `name` is that of a cap's ledger or of a tool, and is otherwise empty."""

    kind: Literal["ledger", "tool_calls", "model_calls", "tokens"]
    name: str
    before: Decimal
    after: Decimal

    def cells(self) -> list[str]:
        """Its title, and its figures as text: before, after and the difference."""
        title = {"ledger": f"ledger {self.name}", "tool_calls": f"calls of {self.name}"}
        difference = self.after - self.before
        return [
            title.get(self.kind, self.kind.replace("_", " ")),
            *(f"{each.normalize():,f}" for each in (self.before, self.after)),
            f"{difference.normalize():+,f}" if difference else "0",
        ]


class Cause(NamedTuple):
    """The changes that have one effect, guard and code."""

    guard: str | None
    code: str | None
    conversations: int
    events: int
    uncertain: int


@dataclass(frozen=True, slots=True, kw_only=True)
class Result:
    """What `replay` gives. `str(result)` is the summary.

    - `changes` are in the order in which they happened.
    - `turns` and `conversations` count what was replayed, from `since` to `until` in Unix time.
    - `notes` say what the replay could not know, and `unknown` counts such events by cause.
    - `damage` names the first few lines that were left out. `torn` and `malformed` count them all.
    """

    changes: list[Change] = field(repr=False)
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
        """The number of conversations that have a change with this `effect`."""
        return len({each.conversation for each in self.changes if each.effect == effect})

    def causes(self, effect: Effect) -> list[Cause]:
        """The changes with this `effect` by guard and code, the most widespread first."""
        groups: defaultdict[tuple[str | None, str | None], list[Change]] = defaultdict(list)
        for change in self.changes:
            if change.effect == effect:
                groups[change.guard, change.code].append(change)
        causes = [
            Cause(*key, len({c.conversation for c in own}), len(own), sum(c.uncertain for c in own))
            for key, own in groups.items()
        ]
        return sorted(causes, key=lambda cause: (-cause.conversations, -cause.events))

    def headline(self) -> str:
        """What was replayed, in one sentence."""
        return (
            f"{counted(self.turns, 'turn')} in {counted(self.conversations, 'conversation')}, "
            f"from {when(self.since)} to {when(self.until)} UTC."
        )

    def to_dict(self) -> dict[str, Any]:
        """All of it as JSON data, with a `version`. Amounts are strings, which keep them exact."""
        counts = Counter(change.effect for change in self.changes)
        return {
            "version": _VERSION,
            **{name: getattr(self, name) for name in ("turns", "conversations", "since", "until")},
            "summary": {
                effect: {
                    "conversations": self.affected(effect),
                    "events": counts[effect],
                    "causes": [cause._asdict() for cause in self.causes(effect)],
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
        found = counted(len(self.changes), "change") if self.changes else "No change"
        parts = [f"Replayed {self.headline()} {found}."]
        for effect, title in TITLES.items():
            if causes := self.causes(effect):
                share = counted(self.affected(effect), "conversation")
                parts.append(f"{title}: {share}\n{_causes(causes)}")
        if self.spending:
            rows = [each.cells() for each in self.spending]
            parts.append(f"Spending\n{_table(['', 'before', 'after', 'difference'], rows, '<>>>')}")
        if self.changes:
            parts.append(f"Changes\n{_changes(self.changes)}")
        if self.notes:
            notes = [shortened(note, 400) for note in self.notes]
            parts.append("\n  - ".join(["What this replay cannot know", *notes]))
        return "\n\n".join(parts)


def when(time: float) -> str:
    return f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}"


def _as_data(change: Change) -> dict[str, Any]:
    hidden = {"conversation"} | ({"content"} if change.content is None else set())
    names = [name for name in (*Change.__dataclass_fields__, "effect") if name not in hidden]
    return {name: getattr(change, name) for name in names}


def _causes(causes: Sequence[Cause]) -> str:
    rows = [[c.guard or "", c.code or "", *(f"{number:,}" for number in c[2:])] for c in causes]
    return _table(["guard", "code", "conversations", "events", "uncertain"], rows, "<<>>>")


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
