"""Nested values, as in tool arguments and results: freezing them, and reaching their strings."""

from __future__ import annotations

import copy
import dataclasses
import re
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import date, time, timedelta
from enum import Enum
from numbers import Number
from operator import is_
from typing import Any, NoReturn

_TEXTLESS = (type(None), Number, bytes, bytearray, date, time, timedelta, Enum)

# Keys that look like this name a field. Any other key, such as an address, is data.
_is_field_name = re.compile(r"[A-Za-z_-]{0,40}(?:\d{1,3}[A-Za-z_-]{0,40})?").fullmatch


class Refused(RuntimeError):
    """A value cannot be read in full, or cannot take a rewrite. The event is denied with `code`."""

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code = code
        self.message = message

    def __str__(self) -> str:
        return self.message


def _refuse(self: object, *args: object, **kwargs: object) -> NoReturn:
    raise TypeError(
        "Events cannot be changed in place. Return Rewrite(event.map_text(...)) or "
        "Rewrite(dataclasses.replace(event, ...)) instead."
    )


class FrozenDict(dict[Any, Any]):
    """Compares and serialises as a dict. A copy of it is a plain dict."""

    __slots__ = ()
    __setitem__ = __delitem__ = __ior__ = _refuse
    clear = pop = popitem = setdefault = update = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


class FrozenList(list[Any]):
    """Compares and serialises as a list. A copy of it is a plain list."""

    __slots__ = ()
    __setitem__ = __delitem__ = __iadd__ = __imul__ = _refuse
    append = clear = extend = insert = pop = remove = reverse = sort = _refuse

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (list(self),)


_ALREADY_FROZEN = frozenset({str, int, float, bool, type(None), FrozenDict, FrozenList})


def freeze(value: Any) -> Any:
    kind = type(value)
    if kind in _ALREADY_FROZEN:
        return value
    if isinstance(value, dict):
        return FrozenDict({key: freeze(item) for key, item in value.items()})
    if isinstance(value, list):
        return FrozenList([freeze(item) for item in value])
    if kind is tuple:
        return tuple(freeze(item) for item in value)
    return value


def thaw(value: Any) -> Any:
    """A copy of an event's `args` or `value` that is made of plain dicts and lists."""
    kind = type(value)
    if kind is FrozenDict:
        return {key: thaw(item) for key, item in value.items()}
    if kind is FrozenList:
        return [thaw(item) for item in value]
    if kind is tuple:
        return tuple(thaw(item) for item in value)
    return value


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply `change` to every string in `value`, and return `value` itself if none changed.

    An object of an unknown type is judged by its `str()`, since that is what a model would get.
    """
    if type(value) is str:  # the usual cases come first: a test for an abstract class is slow
        return _map_text(value, value, change)
    if isinstance(value, (list, tuple, set, frozenset)) and not isinstance(value, Enum):
        items = [map_strings(item, change) for item in value]
        if all(map(is_, items, value)):
            return value
        return tuple(items) if isinstance(value, tuple) else items
    if isinstance(value, _TEXTLESS):
        return value
    if isinstance(value, Mapping):
        return _map_mapping(value, change)
    if not isinstance(value, str) and (names := _field_names(value)):
        return _map_fields(value, names, change)
    return _map_text(value, str(value), change)


def unread_in(value: Any) -> tuple[str, ...]:
    """The class name of each part of `value` that cannot be read."""
    if isinstance(value, (bytes, bytearray, Iterator, AsyncIterator)):
        return (type(value).__name__,)
    if isinstance(value, Mapping):
        value = list(value.values())
    if isinstance(value, (list, tuple)):
        return tuple(name for item in value for name in unread_in(item))
    return ()


def _map_text(value: Any, text: str, change: Callable[[str], str]) -> Any:
    changed = change(text)
    if not isinstance(changed, str):
        raise TypeError("The function given to map_text must return a str.")
    return value if changed == text else changed


def _map_mapping(mapping: Mapping[Any, Any], change: Callable[[str], str]) -> Any:
    mapped: dict[Any, Any] = {}
    same = True
    for key, item in mapping.items():
        new_key = key
        if isinstance(key, str) and not _is_field_name(key):
            new_key = map_strings(key, change)
            if new_key is not key and (new_key in mapped or new_key in mapping):
                new_key = f"{new_key} ({len(mapped) + 1})"  # two keys, one placeholder
        new_item = mapped[new_key] = map_strings(item, change)
        same = same and new_key is key and new_item is item
    return mapping if same else mapped


def _field_names(value: object) -> list[str]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return [field.name for field in dataclasses.fields(value)]
    if hasattr(type(value), "model_fields"):  # pydantic, without importing it
        return [name for name, _ in value]  # type: ignore[attr-defined]
    return []


def _map_fields(value: Any, names: list[str], change: Callable[[str], str]) -> Any:
    fields = {name: getattr(value, name) for name in names}
    mapped = {name: map_strings(item, change) for name, item in fields.items()}
    if all(mapped[name] is fields[name] for name in names):
        return value
    if hasattr(value, "model_copy"):
        return value.model_copy(update=mapped)
    duplicate = copy.copy(value)
    for name, item in mapped.items():
        object.__setattr__(duplicate, name, item)
    return duplicate
