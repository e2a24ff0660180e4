"""Python values as the JSON that interceptors are shown, and a transformed copy back again."""

from __future__ import annotations

import dataclasses
import json
from collections.abc import Mapping
from datetime import date, time
from decimal import Decimal
from enum import Enum
from typing import Any

from guardbus import GuardFailed


def to_json(value: Any) -> Any:
    """An object of an unknown type is shown as its `str()`, which is what a model would get."""
    if isinstance(value, Enum):
        return to_json(value.value)
    if value is None or isinstance(value, (str, int, float)):
        return value
    if isinstance(value, Mapping):
        shown = {str(to_json(key)): to_json(item) for key, item in value.items()}
        if len(shown) != len(value):
            raise GuardFailed("two keys of a mapping are the same in JSON. Use strings as keys.")
        return shown
    if isinstance(value, (list, tuple, set, frozenset)):
        return [to_json(item) for item in value]
    if isinstance(value, Decimal):  # a number, since interceptors compare amounts
        return int(value) if value.is_finite() and value == value.to_integral() else float(value)
    if isinstance(value, (date, time)):
        return value.isoformat()
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return to_json({f.name: getattr(value, f.name) for f in dataclasses.fields(value)})
    if hasattr(type(value), "model_fields"):  # pydantic, without importing it
        return to_json(value.model_dump())
    return str(value)


def fingerprint(shown: Any) -> str:
    """Equal for equal JSON. Unlike `==`, it tells `true` from 1."""
    return json.dumps(shown, sort_keys=True)


def merged(original: Any, wanted: Any) -> Any:
    """`wanted`, in which whatever a transform left alone keeps its Python type."""
    if fingerprint(to_json(original)) == fingerprint(wanted):
        return original
    if isinstance(original, Mapping) and isinstance(wanted, dict):
        kept = {key: merged(item, wanted[key]) for key, item in original.items() if key in wanted}
        return kept | {key: item for key, item in wanted.items() if key not in kept}
    if isinstance(original, list) and isinstance(wanted, list) and len(original) == len(wanted):
        return list(map(merged, original, wanted))
    return wanted


def member(holder: Any, name: str, kind: type, *, default: Any = None) -> Any:
    """A member of a transformed object. `default`, if given, stands in for null or absence."""
    value = shaped(holder, dict, f"what holds {name}").get(name)
    return shaped(default if value is None else value, kind, name)


def shaped(value: Any, kind: type, what: str) -> Any:
    if not isinstance(value, kind):
        raise GuardFailed(
            f"an interceptor's transform cannot be applied: {what} must be a {kind.__name__}, "
            f"not {type(value).__name__}."
        )
    return value
