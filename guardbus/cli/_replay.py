"""`guardbus replay`: what a chain would have done with recorded traffic."""

from __future__ import annotations

import argparse
import json
import sys
import time
from collections.abc import Sequence
from contextlib import AsyncExitStack, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

import anyio

from guardbus import Bus
from guardbus._formats.text import counted
from guardbus._types.printable import printable

from . import _options
from ._target import add_target, load_bus

if TYPE_CHECKING:
    from guardbus.replay import Result

_HOW_TO_ACCEPT = (
    "To accept a difference that you have tested in another way, record new traffic, or compare "
    "with the approved chain by using --against."
)
_QUIET_SECONDS = 2.0
_SECONDS_BETWEEN_LINES = 10.0  # in a log; a terminal's one line is rewritten more often
_SECONDS_BETWEEN_UPDATES = 0.2


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    parser = subparsers.add_parser(
        "replay",
        help="show what your chain would have done with recorded traffic",
        description="Play the files that a Recorder wrote through your chain, and list each "
        "verdict that would change. No model or tool is called, and your store is not used. The "
        "exit status is 1 if a guard fails, a malformed line is skipped, or the check of "
        "--max-changes fails.",
    )
    add_target(parser)
    option = parser.add_argument
    option("files", nargs="+", metavar="RECORDING", help="a file from Recorder; may be gzipped")
    option("--against", metavar="MODULE:NAME", help="compare with this bus, not with the recording")
    option(
        "--seed",
        type=_options.name,
        metavar="STORE",
        help="start from the spending and state in this store, which is only read",
    )
    option("--remote", action="store_true", help="include the guards that call a remote service")
    option(
        "--max-changes",
        type=_options.count,
        metavar="N",
        help="fail if more than N verdicts change, or if the chain differs in a way that the "
        "recording cannot test",
    )
    option("--content", action="store_true", help="show the text or arguments of each change")
    option("--html", metavar="FILE", help="also write an HTML page that lists the changes")
    option("--json", action="store_true", help="print JSON instead of the summary")
    parser.set_defaults(handler=_replay)


def _replay(args: argparse.Namespace) -> int:
    from guardbus._formats.files import matching_files, write_text

    from ._replay_page import render

    files = matching_files(args.files)
    if args.html is not None:
        _options.check_page(args.html, files, "a recording")
    bus = load_bus(args.target)
    against = None if args.against is None else load_bus(args.against)
    with redirect_stdout(sys.stderr):  # a guard may print
        result = anyio.run(_replayed, bus, against, files, args)
    for message in result.damage:
        print(f"guardbus: {message}", file=sys.stderr)
    if args.html is not None:
        names = [Path(file).name for file in files]
        write_text(args.html, render(result, args.target, args.against, names), mode=0o600)
    if args.json:
        print(json.dumps(result.to_dict(), indent=2))
    else:
        print(result, f"\n\nWrote {args.html}." if args.html is not None else "", sep="")
    sys.stdout.flush()
    breaches = result.breaches(max_changes=args.max_changes)
    for breach in breaches:
        print(f"guardbus: {printable(breach)}", file=sys.stderr)
    if result.untested and args.max_changes is not None:
        print(f"guardbus: {_HOW_TO_ACCEPT}", file=sys.stderr)
    return 1 if breaches else 0


async def _replayed(
    bus: Bus, against: Bus | None, files: Sequence[str], args: argparse.Namespace
) -> Result:
    from guardbus.replay import replay

    progress = _Progress()
    async with AsyncExitStack() as closing:
        closing.callback(progress.close)
        for each in filter(None, (bus, against)):
            await closing.enter_async_context(each)
        result = await replay(
            bus,
            files,
            against=against,
            seed=args.seed,
            remote=args.remote,
            content=args.content,
            progress=progress.show,
        )
    return result


class _Progress:
    """Shows progress on standard error, once a replay has run for a while."""

    def __init__(self) -> None:
        self._due = time.monotonic() + _QUIET_SECONDS
        self._in_place = sys.stderr.isatty()
        self._width = 0

    def show(self, done: int, total: int | None) -> None:
        if (now := time.monotonic()) < self._due:
            return
        text = f"Read {counted(done, 'turn')}"
        if total is not None:
            text = f"Replayed {done:,} of {counted(total, 'turn')} ({done / total:.0%})"
        if self._in_place:
            self._due, self._width = now + _SECONDS_BETWEEN_UPDATES, max(self._width, len(text))
            print(f"\r{text:<{self._width}}", end="", file=sys.stderr, flush=True)
        else:
            self._due = now + _SECONDS_BETWEEN_LINES
            print(text, file=sys.stderr, flush=True)

    def close(self) -> None:
        if self._width:
            print(f"\r{'':<{self._width}}\r", end="", file=sys.stderr, flush=True)
