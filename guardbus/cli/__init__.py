"""The `guardbus` command. Unlike the rest of the core, it may import guards."""

from __future__ import annotations

import argparse
import io
import os
import sys
from collections.abc import Sequence

from guardbus import ConfigError

from . import _aiceberg, _approvals, _bench, _explain, _replay, _report, _spend


class _Version(argparse.Action):
    """Looks the version up only when asked, since a copy that is not installed has none."""

    def __call__(self, parser: argparse.ArgumentParser, *_: object, **__: object) -> None:
        from importlib.metadata import version

        print(f"guardbus {version('guardbus')}")
        parser.exit()


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="guardbus",
        description="Inspect, time and backtest a chain of guards, and manage its store.",
    )
    parser.add_argument("--version", action=_Version, nargs=0, help="show the version and exit")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (_explain, _bench, _report, _replay, _approvals, _spend, _aiceberg):
        module.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    parser = _parser()
    if not (sys.argv[1:] if argv is None else argv):
        parser.print_help(sys.stderr)
        return 2
    arguments = parser.parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its code page may lack a character of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        code: int = arguments.handler(arguments)
        sys.stdout.flush()
    except ConfigError as error:
        print(f"guardbus: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:  # as under `| head`; Python would complain again when it exits
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    return code
