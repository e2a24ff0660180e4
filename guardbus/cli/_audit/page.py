"""A summary as one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from guardbus import Record
from guardbus._formats.text import counted

from .layout import document, table, tiles
from .markup import Markup, badge, joined, name, tag, time
from .summary import KINDS, Finding, Spent, Summary, Total
from .waterfall import waterfall

_FILTER = Markup('<label><input type="checkbox" id="findings-only"> Only with findings</label>')
_TILES = {"deny": "denied", "failed": "failed", "skipped": "skipped", "shadow": "shadow findings"}
_OPEN_RUNS = 3


def render(sources: Sequence[str], summary: Summary, runs: Sequence[Sequence[Record]]) -> str:
    source = ", ".join(sources)
    spent, reasons = summary.spent(), summary.why_guards_failed()
    return document(
        "guardbus report",
        source,
        tag("p", summary.headline(), " ", tag("strong", str(summary.damage)), class_="note"),
        _tiles(summary, spent),
        *(_findings(kind, found) for kind, found in summary.findings.items() if found),
        *map(_total, summary.totals()),
        _reasons(reasons) if reasons else None,
        _times(spent) if spent else None,
        _runs(runs, len(summary.runs)) if runs else None,
    )


def _tiles(summary: Summary, spent: Sequence[Spent]) -> Markup:
    per_run = sum(row.total for row in spent) / max(len(summary.runs), 1)
    counts = {kind: summary.findings[kind].total() for kind in _TILES}
    errors = summary.findings["error"].total()
    figures = [
        ("", f"{len(summary.runs):,}", "run" if len(summary.runs) == 1 else "runs"),
        *((kind if count else "", f"{count:,}", _TILES[kind]) for kind, count in counts.items()),
        *([("error", f"{errors:,}", "failed outside guards")] if errors else []),
        ("", time(per_run), "in guards, per run"),
    ]
    return tiles(figures)


def _findings(kind: str, findings: Counter[Finding]) -> Markup:
    rows = [
        (
            name(each.guard),
            name(each.hook),
            badge(each.verdict, each.verdict),
            name(each.code, "code"),
            name(each.tool, "code"),
            f"{count:,}",
        )
        for each, count in findings.most_common()
    ]
    listed = table("findings", ["Guard", "Hook", "Verdict", "Code", "Tool", "Times"], rows)
    return tag("section", tag("h2", KINDS[kind], tag("span", f" {findings.total():,}")), listed)


def _total(total: Total) -> Markup:
    rows = [[*map(name, row[:-1]), row[-1]] for row in total.rows]
    listed = table("totals", [each.capitalize() for each in total.header], rows)
    return tag("section", tag("h2", total.title), listed)


def _reasons(reasons: Sequence[str]) -> Markup:
    items = tag("ul", *(tag("li", reason) for reason in reasons), class_="card reasons")
    return tag("section", tag("h2", "Why guards failed"), items)


def _times(spent: Sequence[Spent]) -> Markup:
    whole = sum(row.total for row in spent)
    rows = [
        (
            name(row.guard),
            name(row.hook),
            *row.figures(whole, time),
            tag("i", class_="bar", style=f"width:{row.total / spent[0].total:.2%}"),
        )
        for row in spent
    ]
    header = ["Guard", "Hook", "Calls", "p50", "p95", "p99", "Total", "Share", ""]
    title = tag("h2", "Where the time went", tag("span", f" {time(whole)}"))
    return tag("section", title, table("times", header, rows))


def _runs(runs: Sequence[Sequence[Record]], total: int) -> Markup:
    note = "Latest first. Bars show the time in guards; waits between events are not to scale."
    if len(runs) < total:
        note += f" These are the most severe of {counted(total, 'run')}. Use --runs to show more."
    shown = {records[0].run_id for records in runs}
    return tag(
        "section",
        tag("h2", "Runs", tag("span", f" {len(runs):,}"), _FILTER),
        tag("p", note, class_="note"),
        joined(
            waterfall(records, shown, opened=len(runs) <= _OPEN_RUNS or index == 0)
            for index, records in enumerate(runs)
        ),
    )
