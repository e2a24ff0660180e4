"""Arguments and results that were not JSON data when they were recorded."""

from __future__ import annotations

from collections.abc import Callable
from contextlib import suppress
from datetime import date, datetime
from decimal import Decimal
from types import SimpleNamespace
from typing import Any
from uuid import UUID

_MAKERS: dict[str, Callable[[Any], object]] = {
    "decimal": Decimal,
    "datetime": datetime.fromisoformat,
    "date": date.fromisoformat,
    "uuid": UUID,
    "object": lambda fields: SimpleNamespace(**fields),
}
_DEEPEST = 250


def revived(value: Any, depth: int = 0) -> Any:
    """`value`, with each `{"$type": ..., "value": ...}` inside it made into that type again."""
    if type(value) not in (dict, list) or depth > _DEEPEST:
        return value
    if type(value) is list:
        return [revived(item, depth + 1) for item in value]
    entries = {key: revived(item, depth + 1) for key, item in value.items()}
    if entries.keys() == {"$type", "value"}:
        with suppress(Exception):  # then it is a user's own data
            return _MAKERS[entries["$type"]](entries["value"])
    return entries


def revived_arguments(args: dict[str, Any]) -> dict[str, Any]:
    return {name: revived(value) for name, value in args.items()}
