"""`guardbus aiceberg`: run the local stand-in, or try a real account."""

from __future__ import annotations

import argparse
import math
import time
from contextlib import suppress
from functools import partial
from typing import Any


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    parser = subparsers.add_parser("aiceberg", help="run the Aiceberg stand-in, or try an account")
    commands = parser.add_subparsers(required=True, metavar="{standin,check}")
    _add_standin(commands)
    _add_check(commands)


def _add_standin(commands: argparse._SubParsersAction[Any]) -> None:
    parser = commands.add_parser(
        "standin",
        help="serve a local stand-in for the event API",
        description="Serve a stand-in for Aiceberg's event API on loopback, until Ctrl-C. "
        "It detects nothing but the phrases that it is given.",
    )
    option = parser.add_argument
    option("--port", type=int, default=0, help="the port to listen on; default: any free port")
    option(
        "--api-key",
        default="stand-in-key",
        metavar="KEY",
        help="the key to accept; default: %(default)s",
    )
    for name, effect in (("block", "block"), ("flag", "flag"), ("modify", "redact")):
        option(
            f"--{name}",
            action="append",
            default=[],
            metavar="PHRASE",
            help=f"{effect} content that has this phrase",
        )
    option(
        "--event-type",
        action="append",
        dest="event_types",
        metavar="TYPE",
        help="apply the phrases to this type of event only",
    )
    option("--delay", type=_seconds, default=0.0, metavar="SECONDS", help="wait before each reply")
    option(
        "--fault",
        type=lambda text: int(text) if text.isdecimal() else text,
        help="fail each request with an HTTP status, or with hang, drop, not_json, error_body, "
        "no_verdict or unknown_verdict",
    )
    option("--retry-after", metavar="VALUE", help="the header to send with 429 and 503")
    option("--block-word", default="blocked", metavar="WORD", help="the event_result of a block")
    option(
        "--signals",
        choices=("present", "absent", "null"),
        default="present",
        help="whether replies include the signal fields",
    )
    for name, text in _SWITCHES.items():
        option(f"--{name.replace('_', '-')}", action="store_true", help=text)
    parser.set_defaults(handler=_serve)


_SWITCHES = {
    "open_without_id": "leave event_id out of opening replies",
    "close_without_id": "leave event_id out of closing replies",
    "close_needs_input": "refuse a close that lacks input",
    "refuse_close_after_block": "refuse to close a blocked event",
    "refuse_second_close": "refuse to close an event twice",
    "echo": "repeat the content in each reply",
}
_VALUES = ("port", "api_key", "block", "flag", "modify", "delay", "fault", "retry_after")
_OPTIONS = (*_VALUES, "event_types", "block_word", "signals", *_SWITCHES)


def _add_check(commands: argparse._SubParsersAction[Any]) -> None:
    parser = commands.add_parser(
        "check",
        help="send one harmless event to your account and compare the replies",
        description="Open and close one harmless event, configured by the environment and .env, "
        "and report whether each field of the replies fits what the guard assumes.",
    )
    parser.add_argument(
        "--env-file", metavar="PATH", help="the file of settings; default: .env, if it exists"
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=15.0,
        metavar="SECONDS",
        help="how long to wait for a reply; default: %(default)s",
    )
    parser.set_defaults(handler=_check)


def _seconds(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) < math.inf:
            return float(text)
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds, such as 0.2")


def _serve(args: argparse.Namespace) -> int:
    from guardbus_guards.aiceberg.standin import StandIn

    options = {name: getattr(args, name) for name in _OPTIONS if getattr(args, name) is not None}
    with suppress(KeyboardInterrupt), StandIn(**options) as standin:
        print("# A local stand-in, not Aiceberg. Put these lines in .env; stop it with Ctrl-C.")
        print(f"AICEBERG_API_URL={standin.url}")
        print(f"AICEBERG_API_KEY={standin.api_key}")
        print("AICEBERG_PROFILE_ID=stand-in", flush=True)
        while True:
            time.sleep(3600)
    return 0


def _check(args: argparse.Namespace) -> int:
    import anyio

    from guardbus_guards.aiceberg._probe import probe

    findings = anyio.run(partial(probe, env_file=args.env_file, timeout=args.timeout))
    for finding in findings:
        print(f"{finding.step:<6} {finding.field:<21} {finding.fit:<8} {finding.detail}")
    if differing := {finding.field for finding in findings if finding.fit == "differs"}:
        if differing <= {"connection", "status"}:
            print("\nThe event did not go through. Fix what is marked 'differs', and try again.")
        else:
            print("\nThe replies do not fit what the guard assumes: see what is marked 'differs'.")
        return 1
    print(
        "\nThe replies fit what the guard assumes. To check that your profile blocks "
        "content, try a prompt that it should block."
    )
    return 0
