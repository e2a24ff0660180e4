"""A summary as one page, with no script and nothing to fetch."""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterable, Sequence
from importlib.resources import files

from guardbus import Record
from guardbus._formats.text import counted

from .markup import Markup, badge, joined, name, tag, time
from .summary import KINDS, Finding, Spent, Summary, Total
from .waterfall import waterfall

_HEAD = Markup(
    '<meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width, initial-scale=1">'
    '<meta http-equiv="Content-Security-Policy" '
    "content=\"default-src 'none'; style-src 'unsafe-inline'\">"
)
_FILTER = Markup('<label><input type="checkbox" id="findings-only"> Only with findings</label>')
_TILES = {"deny": "denied", "failed": "failed", "skipped": "skipped", "shadow": "shadow findings"}
_OPEN_RUNS = 3


def render(sources: Sequence[str], summary: Summary, runs: Sequence[Sequence[Record]]) -> str:
    style = Markup(files(__package__).joinpath("page.css").read_text(encoding="utf-8"))
    source = ", ".join(sources)
    spent, reasons = summary.spent(), summary.why_guards_failed()
    head = tag("head", _HEAD, tag("title", f"guardbus report: {source}"), tag("style", style))
    body = tag(
        "body",
        tag("h1", "guardbus report ", tag("span", source)),
        tag("p", summary.headline(), " ", tag("strong", str(summary.damage)), class_="note"),
        _tiles(summary, spent),
        *(_findings(kind, found) for kind, found in summary.findings.items() if found),
        *map(_total, summary.totals()),
        _reasons(reasons) if reasons else None,
        _times(spent) if spent else None,
        _runs(runs, len(summary.runs)) if runs else None,
    )
    return f"<!doctype html>\n{tag('html', head, body, lang='en')}\n"


def _tiles(summary: Summary, spent: Sequence[Spent]) -> Markup:
    per_run = sum(row.total for row in spent) / max(len(summary.runs), 1)
    counts = {kind: summary.findings[kind].total() for kind in _TILES}
    tiles = [
        ("", f"{len(summary.runs):,}", "run" if len(summary.runs) == 1 else "runs"),
        *((kind if count else "", f"{count:,}", _TILES[kind]) for kind, count in counts.items()),
        ("", time(per_run), "in guards, per run"),
    ]
    return tag(
        "div",
        *(tag("div", tag("b", figure), label, class_=kind) for kind, figure, label in tiles),
        class_="tiles",
    )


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
    table = _table("findings", ["Guard", "Hook", "Verdict", "Code", "Tool", "Times"], rows)
    return tag("section", tag("h2", KINDS[kind], tag("span", f" {findings.total():,}")), table)


def _total(total: Total) -> Markup:
    rows = [[*map(name, row[:-1]), row[-1]] for row in total.rows]
    table = _table("totals", [each.capitalize() for each in total.header], rows)
    return tag("section", tag("h2", total.title), table)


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
    return tag("section", title, _table("times", header, rows))


def _table(kind: str, header: Sequence[str], rows: Iterable[Sequence[str | None]]) -> Markup:
    head = tag("thead", tag("tr", *(tag("th", cell) for cell in header)))
    body = tag("tbody", *(tag("tr", *(tag("td", cell) for cell in row)) for row in rows))
    return tag("div", tag("table", head, body, class_=kind), class_="card")


def _runs(runs: Sequence[Sequence[Record]], total: int) -> Markup:
    note = "Latest first. Bars show the time in guards; waits between events are not to scale."
    if len(runs) < total:
        note += f" These are the gravest and latest of {counted(total, 'run')}; --runs shows more."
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
