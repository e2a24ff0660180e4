"""A summary as plain text."""

from __future__ import annotations

from collections import Counter
from textwrap import indent

from guardbus._formats.text import duration, shortened, table

from .summary import KINDS, Finding, Spent, Summary

_MOST_ROWS = 30
_LONGEST_REASON = 400


def describe(summary: Summary) -> str:
    parts = [f"{summary.headline()} {summary.damage}".strip()]
    for kind, findings in summary.findings.items():
        if findings:
            parts.append(f"{KINDS[kind]}: {findings.total():,}\n{indent(_found(findings), '  ')}")
        elif kind == "deny" and summary.records:
            parts.append("Nothing was denied.")
    for title, header, rows in summary.totals():
        parts.append(f"{title}\n{indent(table(header, rows, align='<<<>'), '  ')}")
    if reasons := [shortened(each, _LONGEST_REASON) for each in summary.why_guards_failed()]:
        parts.append("\n  ".join(["Why guards failed:", *reasons]))
    if spent := summary.spent():
        total = duration(sum(row.total for row in spent))
        parts.append(f"Where the time went: {total} in guards\n{indent(_spent(spent), '  ')}")
    return "\n\n".join(parts)


def _found(findings: Counter[Finding]) -> str:
    rows = [
        [each.guard, each.hook, each.verdict, each.code or "", each.tool or "", f"{count:,}"]
        for each, count in findings.most_common(_MOST_ROWS)
    ]
    text = table(["guard", "hook", "verdict", "code", "tool", "times"], rows, align="<<<<<>")
    if (more := len(findings) - _MOST_ROWS) > 0:
        text += f"\nand {more:,} rarer ones, which --html lists"
    return text


def _spent(spent: list[Spent]) -> str:
    whole = sum(row.total for row in spent)
    rows = [[row.guard, row.hook, *row.figures(whole, duration)] for row in spent]
    header = ["guard", "hook", "calls", "p50", "p95", "p99", "total", "share"]
    return table(header, rows, align="<<>>>>>>")
