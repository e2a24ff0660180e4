"""Finds the values in a call's arguments or in a result."""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from difflib import get_close_matches
from itertools import product
from typing import Any

from guardbus import ConfigError, Tool, require_argument

_SEVERAL = (list, tuple, set, frozenset)


def values_at(value: Any, path: Sequence[str]) -> Iterator[Any]:
    """The values at `path`, which passes through each item of a list. Empty ones are skipped."""
    if isinstance(value, _SEVERAL):
        rest = path[1:] if path and path[0].isdecimal() else path
        for item in value:
            yield from values_at(item, rest)
    elif isinstance(value, Mapping):
        for key, item in value.items():
            if not path:
                if not (isinstance(key, str) and key.isidentifier()):  # the key is data
                    yield key
                yield from values_at(item, ())
            elif str(key) in (path[0], ".".join(path)):
                yield from values_at(item, path[1:] if str(key) == path[0] else ())
    elif value is not None and value != "":
        # Even if `path` goes deeper: the model may have given a string in place of an object.
        yield value


def spellings(value: Any) -> list[str]:
    """The ways in which a person may have written `value`."""
    if isinstance(value, bool) or not isinstance(value, int | float) or abs(value) > 1e18:
        return [str(value)]
    forms = ["", ","] + [".0f", ",.0f"] * (value % 1 == 0) + [".2f", ",.2f"]
    written = [format(value, form) for form in forms]
    return [text for text in written if float(text.replace(",", "")) == value] or written[:1]


def require_targets(tool: Tool, paths: Sequence[str]) -> list[str]:
    """Raise `ConfigError` for a misspelt target, which would leave the real argument unchecked.

    Returns the targets that the tool simply lacks, such as `cc` on a tool that only has `to`.
    """
    errors = {path: error for path in paths if (error := _misfit(tool, path.split(".")))}
    named = {path.split(".")[-1] for path in paths if path not in errors}
    unnamed = {name.lower() for name in _names_in(tool.parameters) if name not in named}
    for path, error in errors.items():
        name = path.lower()
        is_near = get_close_matches(name, unnamed) or not unnamed.isdisjoint(
            re.split(r"[._]", name)
        )
        if is_near or "." in path or len(errors) == len(paths):
            raise error
    return list(errors)


def _names_in(schema: Any) -> Iterator[str]:
    if isinstance(schema, Mapping):
        yield from schema.get("properties", ())
        schema = list(schema.values())
    for part in schema if isinstance(schema, list) else ():
        yield from _names_in(part)


def _misfit(tool: Tool, path: Sequence[str]) -> ConfigError | None:
    # A path does not show where it passes through a list, so each place is tried.
    readings = [
        [step for key, index in zip(path, [*indexes, ()], strict=True) for step in (key, *index)]
        for indexes in product([(), ("0",)], repeat=len(path) - 1)
    ]
    errors = []
    for steps in [*readings, [".".join(path)]]:
        try:
            require_argument(tool, steps, needed_by="targets=")
        except ConfigError as error:
            errors.append(error)
        else:
            return None
    return errors[0]
