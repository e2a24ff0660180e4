"""`guardbus report`: what the guards did, from an audit file."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from guardbus import ConfigError, Record
from guardbus._formats.text import counted

from . import _options
from ._audit.selection import Selection

if TYPE_CHECKING:
    from guardbus._formats.damage import Damage

    from ._audit.summary import Summary

_RUNS = 200


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    parser = subparsers.add_parser(
        "report",
        help="summarize an audit file",
        description="Show what was denied and by which guard, what shadow guards would have done, "
        "approvals, spending, and where the time went. The exit status is 1 if a malformed "
        "line was skipped.",
    )
    option = parser.add_argument
    option("files", nargs="+", metavar="AUDIT_FILE", help="a file from AuditFile; may be gzipped")
    option("--html", metavar="FILE", help="also write an HTML page with a timeline of each run")
    option(
        "--runs",
        type=_options.count,
        metavar="N",
        help=f"show at most N runs on the page, the most severe first; default: {_RUNS}",
    )
    option(
        "--tag",
        type=_options.tag,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="only runs with this tag, which must be in AuditFile(tags=); may be repeated",
    )
    option("--session", type=_options.name, metavar="ID", help="only this session")
    option("--namespace", type=_options.name, metavar="NAME", help="only buses with this namespace")
    option(
        "--since",
        type=_options.moment,
        metavar="TIME",
        help="only records from this time on, such as 2026-12-01; UTC by default",
    )
    option("--until", type=_options.moment, metavar="TIME", help="only records before this time")
    parser.set_defaults(handler=_report)


def _report(args: argparse.Namespace) -> int:
    from guardbus._formats.files import matching_files

    from ._audit.summary import Summary
    from ._audit.terminal import describe

    if args.runs is not None and args.html is None:
        raise ConfigError("--runs limits the runs on the page. Add --html FILE.")
    most_runs = _RUNS if args.runs is None else args.runs
    files = matching_files(args.files)
    if args.html is not None:
        _check_page(args.html, files)
    summary = Summary()
    selection = Selection(args.tag, args.session, args.namespace, args.since, args.until)
    for record in filter(selection.includes, _records(files, summary.damage.add)):
        summary.add(record)
    summary.remarks = selection.remarks()
    if summary.damage.malformed and not (summary.records or selection.left_out):
        first = summary.damage.first_malformed
        raise ConfigError(f"No line is a record. Name a file that AuditFile wrote. {first}")
    for message in summary.damage.messages():
        print(f"guardbus: {message}", file=sys.stderr)
    if args.html is not None:
        _write_page(args.html, files, selection, summary, most_runs)
    print(describe(summary))
    if args.html is not None:
        shown = min(most_runs, len(summary.runs))
        print(f"\nWrote {args.html}, with {shown:,} of {counted(len(summary.runs), 'run')}.")
    return 1 if summary.damage.malformed else 0


def _records(files: Sequence[str], on_damage: Callable[[Damage], object]) -> Iterator[Record]:
    from guardbus.observers._audit_reader import salvage

    for file in files:
        yield from salvage(file, on_damage)


def _check_page(page: str, files: Sequence[str]) -> None:
    from guardbus._formats.files import expanded

    _options.check_page(page, files, "an audit file")
    for file in files:
        if expanded(file).is_fifo():
            raise ConfigError(f"--html reads twice, and {file} is a pipe. Save it to a file first.")


def _write_page(
    page: str, files: Sequence[str], selection: Selection, summary: Summary, most_runs: int
) -> None:
    from guardbus._formats.files import write_text

    from ._audit.page import render

    # A second pass, so that only the records of the runs on the page are ever in memory.
    runs: dict[str, list[Record]] = {run: [] for run in summary.most_telling_runs(most_runs)}
    for record in _records(files, lambda _: None):
        if record.run_id in runs and selection.includes(record):
            runs[record.run_id].append(record)
    names = [Path(file).name for file in files]
    write_text(page, render(names, summary, [each for each in runs.values() if each]), mode=0o600)
