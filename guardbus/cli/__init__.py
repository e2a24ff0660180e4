"""The `guardbus` command. It sits above the layers: it may import guards, and nothing imports it."""

from __future__ import annotations

import argparse
import sys
from collections.abc import Sequence

from guardbus import ConfigError

from . import _aiceberg


def main(argv: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="guardbus", description="Inspect and run guard chains.")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (_aiceberg,):
        module.register(commands)
    arguments = parser.parse_args(argv)
    try:
        code: int = arguments.handler(arguments)
    except ConfigError as error:
        print(f"guardbus: {error}", file=sys.stderr)
        return 2
    except KeyboardInterrupt:
        return 130
    return code
