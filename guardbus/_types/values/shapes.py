"""Where the instances of a class keep their text, worked out once for each class.

An object has up to three kinds of place. Its contents and its attributes can be set in a copy.
Its views, such as its `repr()` or a property, can only be read.
"""

from __future__ import annotations

import re
import sys
from collections.abc import Callable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, is_dataclass
from datetime import date, time, timedelta, tzinfo
from enum import Enum
from functools import cached_property, lru_cache, partial
from inspect import iscoroutinefunction
from numbers import Number
from operator import methodcaller
from types import MemberDescriptorType, ModuleType, SimpleNamespace
from typing import Any, TypeAlias

from guardbus._types.values.contents import CONTENTS, ENUM, OBJECT, Contents, Fields, is_native
from guardbus._types.values.limits import MAX_ITEMS, Refused, too_large
from guardbus._types.values.tables import TABLES

View: TypeAlias = Callable[[Any], Any]

_KNOWN = CONTENTS | TABLES
_TEXTLESS = {
    *(type(None), type(...), bool, range, date, time, timedelta, tzinfo, type, ModuleType),
    *("numpy.bool", "numpy.bool_", "numpy.datetime64", "numpy.dtype", "typing._Final"),
    *("pandas.NAType", "pandas.Period", "pandas.Interval", "pandas.BaseOffset"),
}
# A connection, a client or a lock leads to the rest of the program, and must never be copied.
_RESOURCE_METHODS = ("close", "aclose", "__enter__", "__aenter__")
_RESOURCES = {
    *("builtins.function", "logging.Logger", "threading.Thread", "asyncio.Future"),
    *("concurrent.Future", "sqlalchemy.InstanceState", "sqlalchemy.Engine"),
    *("sqlalchemy.AsyncEngine", "guardbus.Bus", "guardbus.Run"),
}
# Names that hold a library's bookkeeping, or the object on which a look-up failed.
_NOT_DATA = {("pydantic.BaseModel", "__pydantic_fields_set__"), ("builtins.AttributeError", "obj")}
_STOCK_MODULES = {"builtins", "collections", "types", "pydantic.main", "pydantic.root_model"}
_STOCK_PACKAGES = {*sys.stdlib_module_names, "pydantic"}
_SCALAR_TYPES = (type(None), str, bytes, Number, date, time, timedelta, Enum)
_DATA_DEPTH = 4
_CONSTANT_TYPES = (str, bytes, dict, list, tuple, set, frozenset)
_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_NAME_ONLY = re.compile(r"<[\w.<> ]+ at 0x[0-9a-fA-F]+>")


@dataclass(frozen=True, slots=True)
class Shape:
    """How to read and copy the instances of one class.

    `opaque` means that an instance may hold more than can be read. `lazy` names the cached
    properties, which are never computed here. `closable` means that an instance counts as a
    resource, such as a connection, unless all of its attributes are plain data.
    """

    contents: Contents = OBJECT
    slots: tuple[Any, ...] = ()
    constants: tuple[str, ...] = ()
    has_dict: bool = False
    views: tuple[View, ...] = ()
    opaque: bool = False
    may_be_empty: bool = True
    lazy: frozenset[str] = frozenset()
    closable: bool = False

    def of(self, value: Any) -> Shape:
        if self.closable and not all(map(_is_data, self.attributes(value).values())):
            return _RESOURCE
        return self

    def attributes(self, value: Any) -> Fields:
        found = Fields({name: getattr(type(value), name) for name in self.constants})
        if self.has_dict:
            found.update(object.__getattribute__(value, "__dict__"))
        for slot in self.slots:
            with suppress(AttributeError):
                found[slot.__name__] = slot.__get__(value)
        return found

    def shown(self, value: Any) -> list[Any]:
        """The result of each view. A view that raises gives None, as it shows nobody any text."""
        found: list[Any] = []
        for view in self.views:
            try:
                seen = view(value)
            except (Refused, RecursionError):
                raise
            except Exception:
                seen = None
            repeated = type(seen) is str and any(type(s) is str and s == seen for s in found)
            found.append(None if repeated else seen)
        return found

    def rebuilt(self, value: Any, data: Any, attributes: dict[Any, Any], blank: Any) -> Any:
        """A copy of `value` with these parts. `blank` is the copy, if a cycle has needed it."""
        new = self.contents.make(value, data) if blank is None else blank
        if self.contents.fill:
            self.contents.fill(new, data)
        rest = dict(attributes)
        for slot in self.slots:
            # A built-in exception reads an empty slot as None, but prints one that is set to None.
            if slot.__name__ in rest and (
                (item := rest.pop(slot.__name__)) is not None or not is_native(slot.__objclass__)
            ):
                slot.__set__(new, item)
        for name in self.constants:
            if rest[name] is getattr(type(value), name) and name not in getattr(
                value, "__dict__", ()
            ):
                del rest[name]
        if rest:
            object.__getattribute__(new, "__dict__").update(rest)
        if _is_model(type(value)):
            old = {*(value.model_extra or ())}
            given = (value.model_fields_set - old) | {*(new.model_extra or ())}
            object.__setattr__(new, "__pydantic_fields_set__", given)
        return new


TEXTLESS = Shape()
NUMBER = Shape()


@lru_cache(maxsize=1024)
def shape_of(kind: type) -> Shape:
    lineage: list[type | str] = [key for base in kind.__mro__ for key in (base, _name(base))]
    if issubclass(kind, Enum):
        return Shape(ENUM, views=_printed(kind))
    if not _TEXTLESS.isdisjoint(lineage):
        return TEXTLESS
    if issubclass(kind, Number):
        return NUMBER
    contents = next((_KNOWN[key] for key in lineage if key in _KNOWN), OBJECT)
    if contents.whole:
        return Shape(contents)
    record = is_dataclass(kind) or _is_model(kind) or hasattr(kind, "__attrs_attrs__")
    plain = contents is OBJECT and not record
    native = any(is_native(base) for base in kind.__mro__ if base not in (object, SimpleNamespace))
    closable = plain and _has(kind, *_RESOURCE_METHODS)
    if not _RESOURCES.isdisjoint(lineage) or (closable and (native or _has(kind, "__del__"))):
        return _RESOURCE

    members = _public_members(kind)
    views = [*_printed(kind), *_computed(kind)]
    opaque = closable or _has(kind, "__next__", "__aiter__", "__await__")
    if contents is OBJECT:
        if native:
            views, opaque = [_repr, _str], opaque or not _is_collection(kind)
        elif plain and _has(kind, "__iter__") and not _is_collection(kind):
            opaque = True
        if _is_collection(kind) and not _is_stock_collection(kind) and not closable:
            views.append(_items)
    if not opaque:  # a property of a stream may well read from it
        views += [partial(_property, name) for name in members if _is_getter(members[name])]
    return Shape(
        contents,
        slots=tuple(_slots(kind)),
        constants=() if _is_model(kind) else _constants(members),
        has_dict=kind.__dictoffset__ != 0,
        views=tuple(views),
        opaque=opaque,
        may_be_empty=not plain or bool(views) or kind is SimpleNamespace,
        lazy=frozenset(name for name in members if isinstance(members[name], cached_property)),
        closable=closable,
    )


def _name(kind: type) -> str:
    return f"{str(kind.__module__).partition('.')[0].lstrip('_')}.{kind.__name__}"


def _has(kind: type, *methods: str) -> bool:
    return any(callable(vars(base).get(name)) for base in kind.__mro__ for name in methods)


def _is_model(kind: type) -> bool:
    return hasattr(kind, "__pydantic_fields_set__")


def _is_collection(kind: type) -> bool:
    """Whether it can be iterated without being used up."""
    sized = _has(kind, "__len__") and _has(kind, "__getitem__", "__contains__")
    return sized and _has(kind, "__iter__") and not _has(kind, "__next__")


def _is_stock_collection(kind: Any) -> bool:
    """Whether it is one such as `UserDict`, whose items are plainly in its attributes."""
    return getattr(kind.__len__, "__module__", None) == "collections"


def _slots(kind: type) -> Iterable[Any]:
    for base in kind.__mro__:
        settable = issubclass(base, BaseException) and base is not BaseExceptionGroup
        if settable or not is_native(base):
            for name, slot in vars(base).items():
                if type(slot) is MemberDescriptorType and (_name(base), name) not in _NOT_DATA:
                    yield slot


def _public_members(kind: type) -> dict[str, Any]:
    """The public members of the class, except those from pydantic and the standard library."""
    return {
        name: item
        for base in kind.__mro__[::-1]
        if base is kind or _name(base).partition(".")[0] not in _STOCK_PACKAGES
        for name, item in vars(base).items()
        if not name.startswith("_")
    }


def _constants(members: dict[str, Any]) -> tuple[str, ...]:
    """Data that the class holds for its instances."""
    return tuple(name for name, item in members.items() if type(item) in _CONSTANT_TYPES)


def _is_getter(member: Any) -> bool:
    return isinstance(member, property) and not iscoroutinefunction(member.fget)


def _is_data(value: Any, depth: int = 0) -> bool:
    kind: type = type(value)
    if kind in (dict, list, tuple, set, frozenset):
        items = [*value, *value.values()] if kind is dict else value
        return depth < _DATA_DEPTH and all(_is_data(item, depth + 1) for item in items)
    return issubclass(kind, _SCALAR_TYPES)


def _property(name: str, value: Any) -> Fields | None:
    """Only plain data is read: a property can make new objects without end, as `parent` does."""
    return Fields({name: found}) if _is_data(found := getattr(value, name)) else None


def _field(name: str, value: Any) -> Fields:
    return Fields({name: getattr(value, name)})


def _printed(kind: type) -> tuple[View, ...]:
    """The class's own `repr` and `str`. Generated ones only print attributes, which are read."""
    own_repr = _is_custom(kind.__repr__) or _is_custom(getattr(kind, "__repr_args__", repr))
    return (_repr,) * own_repr + (_str,) * _is_custom(kind.__str__)


def _is_custom(method: Any) -> bool:
    module = getattr(getattr(method, "__objclass__", method), "__module__", None)
    if module in _STOCK_MODULES or module in ("enum", "numpy"):
        return False
    code = getattr(getattr(method, "__wrapped__", method), "__code__", None)
    return not code or not (
        "__create_fn__" in code.co_qualname or code.co_filename.startswith("<attrs generated")
    )


def _computed(kind: type) -> list[View]:
    """What pydantic would add when it serialises an instance."""
    if (decorators := getattr(kind, "__pydantic_decorators__", None)) is None:
        return []
    views: list[View] = [partial(_field, name) for name in decorators.computed_fields]
    if decorators.field_serializers or decorators.model_serializers:
        views.append(methodcaller("model_dump", mode="json", warnings=False))
    return views


def _without_address(text: str) -> str | None:
    """An address differs in a copy, and can look like a phone or card number."""
    return None if _NAME_ONLY.fullmatch(text) else _ADDRESS.sub("", text)


def _repr(value: Any) -> str | None:
    return _without_address(repr(value))


def _str(value: Any) -> str | None:
    return _without_address(str(value))


def _items(value: Any) -> Any:
    if len(value) > MAX_ITEMS:
        raise too_large()
    if isinstance(value, Mapping):
        return dict(value.items())
    return [item for _, item in zip(range(MAX_ITEMS + 1), value, strict=False)]


_RESOURCE = Shape(views=(_repr, _str), opaque=True)
