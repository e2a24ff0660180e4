"""How to read each container and text type, and how to build a copy with other contents.

Each is read and filled through its built-in base class, so that a subclass cannot hide its contents
or refuse a change.
"""

from __future__ import annotations

import io
import json
import re
from collections import OrderedDict, defaultdict, deque
from collections.abc import Callable
from contextlib import closing
from enum import Enum
from functools import lru_cache
from types import BuiltinFunctionType, MappingProxyType
from typing import Any, NamedTuple

_NO_INSTANCES = 1 << 7  # the flag of a built-in class that Python code cannot call

#: Text has none of these. Tabs, line ends and the escape of terminal colours are not among them.
has_control_code = re.compile(r"[\x00-\x08\x0e-\x19\x1c-\x1f]").search


class Contents(NamedTuple):
    """`read(value)` gives plain data, and `make(value, data)` a value of the same type.

    Where there is a `fill(new, data)`, `make` ignores the data, so that a cycle can be copied.
    `whole` says that the type's attributes and printed forms hold nothing more.
    """

    read: Callable[[Any], Any]
    make: Callable[[Any, Any], Any]
    fill: Callable[[Any, Any], object] | None = None
    whole: bool = False


class Fields(dict[Any, Any]):
    """A dict whose keys are field names, which guards are not shown as text."""


class Members(list[Any]):
    """The items of a set, which must stay distinct."""


class Numbers(NamedTuple):
    """Data that holds no strings. Only `map_values`, which visits numbers too, fetches it."""

    fetch: Callable[[], Any]


def is_native(kind: type) -> bool:
    """Whether this class itself is compiled, so that it may hold more than attributes."""
    return type(vars(kind).get("__new__")) is BuiltinFunctionType or bool(
        kind.__flags__ & _NO_INSTANCES
    )


def _new(value: Any, *data: Any) -> Any:
    """Create an instance of the value's class without running any of that class's own code."""
    base: Any = next(filter(is_native, type(value).__mro__))
    return base.__new__(type(value), *data)


def _blank(value: Any, _: Any) -> Any:
    return _new(value)


def _called(value: Any, data: Any) -> Any:
    return type(value)(data)


def _decoded(value: Any) -> str:
    text = str(value, _encoding(value))
    if has_control_code(text):
        raise ValueError("binary data")
    return text


def _encoded(value: Any, text: str) -> bytes:
    return text.encode(_encoding(value))


def _encoding(value: Any) -> str:
    return json.detect_encoding(bytes(value[:4]))


def _make_bytearray(value: Any, text: str) -> Any:
    new = _new(value)
    bytearray.extend(new, _encoded(value, text))
    return new


def _read_element(element: Any) -> list[Any]:
    """The element's tag is the label of its text, as a key is the label of its value."""
    return [{element.tag: element.text}, element.attrib, element.tail, [*element]]


def _make_element(element: Any, data: list[Any]) -> Any:
    [(tag, text)] = data[0].items()
    new = element.makeelement(tag, data[1])
    new.text, new.tail, new[:] = text, data[2], data[3]
    return new


def _blank_defaultdict(value: Any, _: Any) -> Any:
    new = _new(value)
    defaultdict.__init__(new, value.default_factory)
    return new


def _blank_deque(value: Any, _: Any) -> Any:
    new = _new(value)
    deque.__init__(new, (), value.maxlen)
    return new


def _fill_ordered(new: Any, data: dict[Any, Any]) -> None:
    for key, item in data.items():
        OrderedDict.__setitem__(new, key, item)


def _read_tuple(value: Any) -> Any:
    items = [*tuple.__iter__(value)]
    names = getattr(type(value), "_fields", ())
    return Fields(zip(names, items, strict=True)) if len(names) == len(items) else items


def _make_tuple(value: Any, data: Any) -> Any:
    return _new(value, data.values() if isinstance(data, dict) else data)


def _read_error(error: BaseException) -> Fields:
    return Fields(args=error.args, __cause__=error.__cause__, __context__=error.__context__)


def _fill_error(new: BaseException, data: dict[str, Any]) -> None:
    for name, item in data.items():
        object.__setattr__(new, name, item)


def _make_group(group: Any, data: dict[str, Any]) -> Any:
    new = _new(group, *data["group"])
    _fill_error(new, {name: item for name, item in data.items() if name != "group"})
    return new


def _make_buffer(buffer: Any, data: Any) -> Any:
    new = type(buffer)(data)
    new.seek(0, io.SEEK_END if buffer.tell() else io.SEEK_SET)
    return new


@lru_cache(maxsize=32)
def _cursor_with(columns: tuple[str, ...]) -> Any:
    """A row takes the names of its columns from a cursor, and from nowhere else."""
    import sqlite3

    quoted = (name.replace('"', '""') for name in columns)
    with closing(sqlite3.connect(":memory:")) as database:
        return database.execute("SELECT " + ", ".join(f'0 AS "{name}"' for name in quoted))


def _make_row(row: Any, cells: list[dict[str, Any]]) -> Any:
    names, values = zip(*(entry for cell in cells for entry in cell.items()), strict=True)
    return type(row)(_cursor_with(names), values)


def _read_dict(value: Any) -> dict[Any, Any]:
    return dict(dict.items(value))


OBJECT = Contents(lambda _: None, _blank, lambda new, _: None)
ENUM = Contents(lambda member: member.value, _called, whole=True)
_SPELT = Contents(str, _called, whole=True)

#: By the class, or for one that need not be imported, by its package and name.
CONTENTS: dict[type | str, Contents] = {
    dict: Contents(_read_dict, _blank, dict.update),
    defaultdict: Contents(_read_dict, _blank_defaultdict, dict.update),
    OrderedDict: Contents(lambda value: dict(OrderedDict.items(value)), _blank, _fill_ordered),
    MappingProxyType: Contents(dict, _called, whole=True),
    type({}.keys()): Contents(Members, lambda _, keys: dict.fromkeys(keys).keys()),
    type({}.values()): Contents(list, lambda _, items: dict(enumerate(items)).values()),
    type({}.items()): Contents(dict, lambda _, entries: entries.items()),
    list: Contents(list.copy, _blank, list.extend),
    deque: Contents(lambda value: [*deque.__iter__(value)], _blank_deque, deque.extend),
    tuple: Contents(_read_tuple, _make_tuple),
    set: Contents(lambda value: Members(set.__iter__(value)), _blank, set.update),
    frozenset: Contents(lambda value: Members(frozenset.__iter__(value)), _new),
    str: Contents(str.__str__, _new),
    bytes: Contents(_decoded, lambda value, text: _new(value, _encoded(value, text))),
    bytearray: Contents(_decoded, _make_bytearray),
    memoryview: Contents(_decoded, lambda view, text: memoryview(_encoded(view, text)), whole=True),
    io.StringIO: Contents(io.StringIO.getvalue, _make_buffer, whole=True),
    io.BytesIO: Contents(
        lambda buffer: _decoded(buffer.getvalue()),
        lambda buffer, text: _make_buffer(buffer, _encoded(buffer.getvalue(), text)),
        whole=True,
    ),
    BaseException: Contents(_read_error, _blank, _fill_error),
    BaseExceptionGroup: Contents(
        lambda group: Fields(_read_error(group), group=(group.message, group.exceptions)),
        _make_group,
    ),
    Enum: ENUM,
    "sqlite3.Row": Contents(
        lambda row: [{name: cell} for name, cell in zip(row.keys(), row, strict=True)], _make_row
    ),
    "xml.Element": Contents(_read_element, _make_element),
    **dict.fromkeys(("pathlib.PurePath", "uuid.UUID", "ipaddress._IPAddressBase"), _SPELT),
    **dict.fromkeys(("httpx.URL", "httpx2.URL", "yarl.URL", "starlette.URL"), _SPELT),
    **dict.fromkeys(("pydantic.AnyUrl", "pydantic._BaseMultiHostUrl", "pydantic_core.Url"), _SPELT),
}
