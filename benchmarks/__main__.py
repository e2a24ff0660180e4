"""Runs every benchmark, each in a new process, so that none inherits another's heap."""

import argparse
import json
import os
import platform
import sys
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from importlib import import_module, metadata
from multiprocessing import get_context
from pathlib import Path

from ._table import skipped, tables
from ._worker import measure

TOPICS = (
    *("hops", "dispatch", "agent", "scaling", "streams", "redaction", "observers", "imports"),
    *("pii", "names", "attachments", "injection", "ledger", "burst", "operations"),
    *("adapters", "replay", "aiceberg", "soak"),
)
FORMAT_VERSION = 1

_PACKAGES = (
    *("guardbus", "anyio", "trio", "agent-framework-core"),
    *("agent-hooks-sdk", "pluggy", "blinker", "langchain"),
)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m benchmarks", description="Measure the guards' cost."
    )
    parser.add_argument("--quick", action="store_true", help="a smoke test, with rough figures")
    parser.add_argument(
        "--only", nargs="+", choices=TOPICS, metavar="NAME", help=f"of: {', '.join(TOPICS)}"
    )
    parser.add_argument("--json", type=Path, metavar="FILE", help="write every row to this file")
    parser.add_argument("--charts", type=Path, metavar="DIR", help="draw SVG charts in this folder")
    return parser


def _prepare_outputs(parser: argparse.ArgumentParser, options: argparse.Namespace) -> None:
    """Fail now, rather than after ten minutes."""
    if options.charts and skipped("matplotlib"):
        parser.error("--charts needs matplotlib. Install it with: pip install -e '.[bench]'")
    try:
        if options.charts:
            options.charts.mkdir(parents=True, exist_ok=True)
        if options.json:
            options.json.open("a").close()
    except OSError as error:
        parser.error(f"cannot write {error.filename}: {error.strerror}. Choose another place.")


def _machine() -> dict:
    installed = {package.name: package.version for package in metadata.distributions()}
    return {
        "processor": _processor(),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "python": f"{platform.python_implementation()} {platform.python_version()}",
        "packages": {name: installed[name] for name in _PACKAGES if name in installed},
    }


def _processor() -> str:
    details = Path("/proc/cpuinfo")
    lines = details.read_text().splitlines() if details.exists() else []
    names = (line.partition(":")[2].strip() for line in lines if line.startswith("model name"))
    return next(names, platform.processor() or platform.machine())


def _run(topic: str, quick: bool) -> list[dict]:
    try:
        with ProcessPoolExecutor(1, get_context("spawn")) as process:
            return process.submit(measure, topic, quick).result()
    except Exception as error:  # the other topics are still worth having
        traceback.print_exc()
        return [{"crashed": f"{type(error).__name__}: {error}"}]


def _summary(topics: dict[str, list[dict]]) -> str:
    verdicts = [(topic, row["met"]) for topic in topics for row in topics[topic] if "met" in row]
    missed = [topic for topic, met in verdicts if not met]
    summary = f"{len(verdicts) - len(missed)} of {len(verdicts)} targets met."
    return summary + (f" Missed in: {', '.join(dict.fromkeys(missed))}." if missed else "")


def _is_broken(topic: str, rows: list[dict]) -> bool:
    """A missed ratio may be the machine's doing. A heavy import or a leftover hold is not."""
    exact = topic in ("imports", "soak")
    return any("crashed" in row or (exact and row.get("met") is False) for row in rows)


def main(arguments: list[str] | None = None) -> int:
    parser = _parser()
    options = parser.parse_args(arguments)
    _prepare_outputs(parser, options)
    names = list(dict.fromkeys(options.only or TOPICS))
    topics: dict[str, list[dict]] = {}
    report = {"version": FORMAT_VERSION, "quick": options.quick, "machine": _machine()}
    for number, topic in enumerate(names, 1):
        print(f"[{number}/{len(names)}] {topic}...", end=" ", file=sys.stderr, flush=True)
        started = time.monotonic()
        topics[topic] = _run(topic, options.quick)
        print(f"{time.monotonic() - started:.0f} s", file=sys.stderr, flush=True)
        print(f"\n## {topic}\n\n{tables(topics[topic])}\n", flush=True)
        if options.json:  # after each topic, so that an interrupted run loses only one
            options.json.write_text(json.dumps(report | {"topics": topics}, indent=1) + "\n")
    if options.charts:
        import_module("._charts", __package__).draw(topics, options.charts)
    print(_summary(topics) + (" Quick figures are rough." if options.quick else ""))
    return int(any(_is_broken(topic, rows) for topic, rows in topics.items()))


if __name__ == "__main__":
    sys.exit(main())
