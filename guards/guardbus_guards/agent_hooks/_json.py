"""Converts Python values to the JSON that interceptors see, and transformed JSON back."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from guardbus import GuardFailed
from guardbus.adapter import map_values


def to_json(value: Any) -> Any:
    try:
        return _as_json(value)
    except RecursionError:  # a cycle
        return _strings_in(value)


def _as_json(value: Any) -> Any:
    if isinstance(value, Enum):
        return _as_json(value.value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        shown = {str(_as_json(key)): _as_json(item) for key, item in value.items()}
        if len(shown) != len(value):
            raise GuardFailed("two keys of a mapping are the same in JSON. Use strings as keys.")
        return shown
    if isinstance(value, (list, tuple, set, frozenset)):
        return [_as_json(item) for item in value]
    if isinstance(value, Decimal):  # a number, since interceptors compare amounts
        return int(value) if value.is_finite() and value == value.to_integral() else float(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return _as_json({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if hasattr(type(value), "model_fields"):  # pydantic, without importing it
        return _as_json(value.model_dump())
    return _as_strings(value)


def _as_strings(value: Any) -> str | list[str]:
    """The object's `str()` if that is its only text, or else every string in the object."""
    strings = _strings_in(value)
    with suppress(Exception):  # its `__str__` may raise
        if {printed := str(value)}.issuperset(strings):
            return printed
    return strings


def _strings_in(value: Any) -> list[str]:
    found: dict[str, str] = {}
    map_values(value, lambda _, text: found.setdefault(text, text))
    return list(found)


def fingerprint(shown: Any) -> str:
    """Equal for equal JSON. Unlike `==`, it tells `true` from 1."""
    return json.dumps(shown, sort_keys=True)


def merged(original: Any, wanted: Any) -> Any:
    """`wanted`, in which whatever a transform left alone keeps its Python type."""
    shown = to_json(original)
    if fingerprint(shown) == fingerprint(wanted):
        return original
    if _is_strings(wanted) and shown == _strings_in(original) and len(shown) == len(wanted):
        edits = dict(zip(shown, wanted, strict=True))
        return map_values(original, lambda _, text: edits.get(text, text))
    if isinstance(original, Mapping) and isinstance(wanted, dict):
        kept = {key: merged(item, wanted[key]) for key, item in original.items() if key in wanted}
        return kept | {key: item for key, item in wanted.items() if key not in kept}
    if type(original) is tuple and isinstance(wanted, list) and len(original) == len(wanted):
        return tuple(map(merged, original, wanted))
    if isinstance(original, list) and isinstance(wanted, list) and len(original) == len(wanted):
        return list(map(merged, original, wanted))
    return wanted


def _is_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)


def member(holder: Any, name: str, kind: type, *, default: Any = None) -> Any:
    """A member of a transformed object. `default` replaces a null or missing value."""
    value = shaped(holder, dict, f"the value that contains {name}").get(name)
    return shaped(default if value is None else value, kind, name)


def shaped(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise GuardFailed(
            f"an interceptor's transform cannot be applied: {what} must be a {kind.__name__}, "
            f"not {type(value).__name__}."
        )
    return value
