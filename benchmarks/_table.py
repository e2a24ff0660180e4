"""Rows as text. Neighbouring rows of one shape share a table."""

import sys
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from itertools import groupby

_VERDICT_KEYS = {"target", "met"}


def tables(rows: list[dict]) -> str:
    shapes = groupby(rows, key=lambda row: row.keys() - _VERDICT_KEYS)
    return "\n\n".join("\n".join(_lines(list(alike))) for _, alike in shapes)


def _lines(rows: list[dict]) -> Iterator[str]:
    columns = []
    for key in dict.fromkeys(key for row in rows for key in row):
        cells = [key, *(cell(key, row.get(key)) for row in rows)]
        numeric = any(type(row.get(key)) in (int, float) for row in rows)
        pad, width = str.rjust if numeric else str.ljust, max(map(len, cells))
        columns.append([pad(text, width) for text in cells])
    return ("  ".join(line).rstrip() for line in zip(*columns, strict=True))


def cell(key: str, value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, bool):
        return "yes" if value else "MISSED" if key == "met" else "no"
    if isinstance(value, list):
        return (" to " if key.endswith("quartiles") else ", ").join(cell(key, v) for v in value)
    return f"{value:,}" if isinstance(value, (int, float)) else str(value)


def skipped(*modules: str) -> list[dict]:
    """A row for each of `modules` that is not installed."""
    return [{"skipped": f"{name} is not installed"} for name in modules if not _exists(name)]


def _exists(module: str) -> bool:
    try:
        return find_spec(module) is not None
    except ModuleNotFoundError:  # its parent package
        return False


def backends() -> list[str]:
    return ["asyncio"] if skipped("trio") else ["asyncio", "trio"]


def show(measure: Callable[[bool], list[dict]]) -> None:
    print(tables(measure("--quick" in sys.argv)))
