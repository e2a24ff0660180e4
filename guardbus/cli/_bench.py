"""`guardbus bench`: time the user's own chain."""

from __future__ import annotations

import argparse
import re
import sys
from contextlib import redirect_stdout
from importlib.util import find_spec
from typing import TYPE_CHECKING, Any

import anyio

from guardbus import Bus, ConfigError

from . import _options
from ._target import add_target, load_bus

if TYPE_CHECKING:
    from guardbus.bench import Result

_NUMBER = r"(\d+(?:\.\d*)?|\.\d+)"
_SECONDS = {"s": 1.0, "ms": 1e-3, "ns": 1e-9} | dict.fromkeys(("us", "\xb5s", "\u03bcs"), 1e-6)


def register(subparsers: argparse._SubParsersAction[Any]) -> None:
    parser = subparsers.add_parser(
        "bench",
        help="time each guard of your chain",
        description="Time each guard on each hook. Your store, observers and approver are not "
        "used. The exit status is 1 if a limit is exceeded or a guard fails.",
    )
    add_target(parser)
    _add_traffic_options(parser.add_argument_group("traffic"))
    _add_limits(parser.add_argument_group("baselines and budgets"))
    parser.set_defaults(handler=_bench)


def _add_traffic_options(group: argparse._ArgumentGroup) -> None:
    option = group.add_argument
    option(
        "--traffic",
        metavar="FILE",
        help="a recording, or a JSON Lines file of turns; default: the built-in traffic",
    )
    option(
        "--rounds", type=int, metavar="N", help="how often to play the traffic; default: for 2 s"
    )
    option("--remote", action="store_true", help="include the guards that call a remote service")
    option("--model", metavar="NAME", help="the model name to use in every model call")
    option(
        "--tag",
        type=_options.tag,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="give every run this tag; if a guard needs a missing tag, a value is made up",
    )
    option("--store", metavar="URL", help="use this store instead of a temporary one")
    option("--trio", action="store_true", help="run on trio instead of asyncio")


def _add_limits(group: argparse._ArgumentGroup) -> None:
    option = group.add_argument
    option("--save", metavar="FILE", help="write the result as JSON, for use as a baseline")
    option("--baseline", metavar="FILE", help="fail if a turn is slower than in this saved result")
    option(
        "--tolerance",
        type=_percentage,
        metavar="PERCENT",
        help="how much slower than the baseline a turn may be; default: 50%%",
    )
    option(
        "--budget",
        type=_budget,
        action="append",
        default=[],
        metavar="[GUARD=]TIME",
        help="fail if the p95 of a turn (5ms), or of a guard's hook (PII=800us), is higher",
    )


def _percentage(text: str) -> float:
    if match := re.fullmatch(rf"{_NUMBER} ?%", text):
        return float(match[1]) / 100
    raise argparse.ArgumentTypeError(f"{text!r} is not a percentage with its sign, such as 20%")


def _budget(text: str) -> tuple[str, float]:
    guard, _, time = text.rpartition("=")
    match = re.fullmatch(rf"{_NUMBER} ?({'|'.join(_SECONDS)})", time)
    if not match or not float(match[1]):
        raise argparse.ArgumentTypeError(
            f"{time!r} is not a time above 0 with its unit, such as 500us, 5ms or 0.2s"
        )
    return guard, float(match[1]) * _SECONDS[match[2]]


def _bench(args: argparse.Namespace) -> int:
    from guardbus.bench import Result

    if args.tolerance is not None and args.baseline is None:
        raise ConfigError("--tolerance needs something to compare with. Add --baseline FILE.")
    if args.trio and find_spec("trio") is None:
        raise ConfigError("--trio needs trio. Install it, or leave the option out.")
    if args.save is not None:
        _check_save(args)
    baseline = None if args.baseline is None else Result.load(args.baseline)
    bus = load_bus(args.target)
    with redirect_stdout(sys.stderr):  # a guard may print
        result = anyio.run(_measured, bus, args, backend="trio" if args.trio else "asyncio")
    print(result.table(baseline), flush=True)
    breaches = _breaches(result, baseline, args)
    if args.save is not None:
        _save(result, args, passed=not breaches)
    for breach in breaches:
        print(f"guardbus: {breach}", file=sys.stderr)
    if not breaches and (args.budget or baseline):
        print("\nWithin every limit.")
    return 1 if breaches else 0


def _check_save(args: argparse.Namespace) -> None:
    """Refuse a bad destination before the run, which may take long and cost money."""
    from guardbus._formats.files import is_same_file
    from guardbus.bench._result import check_destination

    if args.traffic is not None and is_same_file(args.save, args.traffic):
        raise ConfigError("--save would overwrite the traffic. Name another file: baseline.json.")
    check_destination(args.save)


def _breaches(result: Result, baseline: Result | None, args: argparse.Namespace) -> list[str]:
    budgets = dict(args.budget)
    whole_turn = budgets.pop("", None)
    tolerance = {} if args.tolerance is None else {"tolerance": args.tolerance}
    return result.breaches(budget=whole_turn, guard_budgets=budgets, baseline=baseline, **tolerance)


def _save(result: Result, args: argparse.Namespace, *, passed: bool) -> None:
    from guardbus._formats.files import is_same_file

    if not passed and args.baseline and is_same_file(args.save, args.baseline):
        print("guardbus: The baseline was kept, since this result fails.", file=sys.stderr)
    else:
        result.save(args.save)


async def _measured(bus: Bus, args: argparse.Namespace) -> Result:
    from guardbus.bench import measure

    async with bus:
        return await measure(
            bus,
            traffic=args.traffic,
            rounds=args.rounds,
            remote=args.remote,
            tags=dict(args.tag),
            model=args.model,
            store=args.store,
        )
