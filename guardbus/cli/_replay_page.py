"""The result of a replay as one page, in the style of the report."""

from __future__ import annotations

from collections import Counter, defaultdict
from collections.abc import Sequence

from guardbus._formats.text import counted
from guardbus.replay import Change, Result
from guardbus.replay._result import (
    FAILURES,
    NOTES,
    TITLES,
    UNTESTED,
    Effect,
    causes_of,
    cells_of,
    headline,
    when,
)

from ._audit.layout import document, table, tiles
from ._audit.markup import Markup, badge, name, tag

_TONES: dict[Effect, str] = {
    "failed": "failed",
    "blocked": "deny",
    "let_through": "skipped",
    "sent_to_person": "ask",
    "other": "rewrite",
}
_MOST_CONVERSATIONS = 200
_MOST_CHANGES = 50  # of one conversation
_MOST_CAUSES = 100
_OPEN = 5


def render(result: Result, target: str, against: str | None, files: Sequence[str]) -> str:
    compared = f"Compared with {against or 'the recorded verdicts'}, on {', '.join(files)}."
    lost = counted(result.torn + result.malformed, "damaged line")
    damage = tag("strong", f" Left out: {lost}.") if result.damage else None
    return document(
        "guardbus replay",
        target,
        tag("p", headline(result), " ", compared, damage, class_="note"),
        _sentences(FAILURES, result.failures, "alert failed"),
        _sentences(UNTESTED, result.untested, "alert skipped"),
        _tiles(result),
        *(_causes(result, effect) for effect in TITLES),
        _spending(result) if result.spending else None,
        _sentences(NOTES, result.notes),
        _conversations(result.changes) if result.changes else None,
    )


def _tiles(result: Result) -> Markup:
    counts = {effect: result.affected(effect) for effect in TITLES if effect != "other"}
    if not counts["failed"]:
        del counts["failed"]
    return tiles(
        [
            ("", f"{result.conversations:,}", "conversation" + "s" * (result.conversations != 1)),
            *(
                (_TONES[effect] if count else "", f"{count:,}", TITLES[effect].lower())
                for effect, count in counts.items()
            ),
            ("", f"{len(result.changes):,}", "changed event" + "s" * (len(result.changes) != 1)),
        ]
    )


def _causes(result: Result, effect: Effect) -> Markup | None:
    if not (causes := causes_of(result, effect)):
        return None
    rows = [
        (name(cause.guard), name(cause.code, "code"), *(f"{number:,}" for number in cause[2:]))
        for cause in causes[:_MOST_CAUSES]
    ]
    header = ["Guard", "Code", "Conversations", "Events", "Uncertain"]
    share = counted(result.affected(effect), "conversation")
    title = tag("h2", TITLES[effect], tag("span", f" {share}"))
    return tag("section", title, table("causes", header, rows))


def _spending(result: Result) -> Markup:
    rows = [(name(title), *figures) for title, *figures in map(cells_of, result.spending)]
    listed = table("spending", ["", "Before", "After", "Difference"], rows)
    return tag("section", tag("h2", "Spending"), listed)


def _sentences(title: str, sentences: Sequence[str], style: str = "") -> Markup | None:
    items = tag("ul", *(tag("li", each) for each in sentences), class_=f"card reasons {style}")
    return tag("section", tag("h2", title), items) if sentences else None


def _conversations(changes: Sequence[Change]) -> Markup:
    grouped: defaultdict[str, list[Change]] = defaultdict(list)
    for change in changes:
        grouped[change.conversation].append(change)
    severity = list(TITLES).index
    ranked = sorted(grouped.values(), key=lambda own: min(severity(each.effect) for each in own))
    note = (
        "Most severe first. A change is uncertain if an earlier change might have prevented it, or "
        "if its guard missed an event that the recording lacks."
    )
    if len(ranked) > _MOST_CONVERSATIONS:
        note += f" These are the first {_MOST_CONVERSATIONS}; --json lists them all."
    return tag(
        "section",
        tag("h2", "Conversations that change", tag("span", f" {len(ranked):,}")),
        tag("p", note, class_="note"),
        *(_conversation(own, at < _OPEN) for at, own in enumerate(ranked[:_MOST_CONVERSATIONS])),
    )


def _conversation(changes: Sequence[Change], opened: bool) -> Markup:
    first, effects = changes[0], Counter(each.effect for each in changes)
    badges = [badge(_TONES[e], f"{n:,} {TITLES[e].lower()}") for e, n in effects.items()]
    summary = tag(
        "summary",
        tag("span", first.session_id or f"run {first.run_id}", class_="session"),
        tag("span", *badges, class_="badges"),
    )
    more = len(changes) - _MOST_CHANGES
    return tag(
        "details",
        summary,
        *map(_change, changes[:_MOST_CHANGES]),
        tag("p", f"And {more:,} more.", class_="note") if more > 0 else None,
        class_="card",
        **({"open": ""} if opened else {}),
    )


def _change(change: Change) -> Markup:
    verdicts = badge(change.before, change.before), " \u2192 ", badge(change.after, change.after)
    return tag(
        "div",
        tag("time", when(change.time)),
        name(change.tool, "code") or tag("span", change.event),
        tag("span", *verdicts, tag("small", " uncertain") if change.uncertain else None),
        tag("span", change.guard, " ", tag("code", change.code) if change.code else None),
        tag("pre", change.content) if change.content else None,
        class_="change",
    )
