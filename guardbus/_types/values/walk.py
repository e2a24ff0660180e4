"""The one walk over a value, which both reads and rewrites it.

- `change` gets the same strings in the same order, whatever it answers.
- The original is never changed, and a part in which nothing changed is not copied.
- A copy has the type of its original. Where none can be made, the walk raises `Refused`.
"""

from __future__ import annotations

import re
from collections import Counter
from collections.abc import Callable, Collection
from decimal import Decimal
from numbers import Integral
from typing import Any

from guardbus._types.values.contents import OBJECT, Fields, Members, Numbers
from guardbus._types.values.frozen import FrozenDict, FrozenList
from guardbus._types.values.limits import (
    MAX_DEPTH,
    MAX_ITEMS,
    Refused,
    not_rewritable,
    too_deep,
    too_large,
)
from guardbus._types.values.shapes import NUMBER, TEXTLESS, Shape, shape_of

# Keys that look like this name a field. Any other key, such as an address, is data.
_is_field_name = re.compile(r"[A-Za-z_-]{0,40}(?:\d{1,3}[A-Za-z_-]{0,40})?").fullmatch
_is_plain_word = re.compile(r"[A-Za-z_]{0,19}").fullmatch
_tokens = re.compile(r"\w+|\S").findall

_DICTS = frozenset({dict, FrozenDict, Fields})
_LISTS = frozenset({list, FrozenList, tuple, Members})
_EMPTY = frozenset({type(None), bool})
_SCALARS = _EMPTY | {int, float}
_LEAVES = _SCALARS | {str}
_LARGEST_NUMBER = 10**40
_OPEN = object()  # stands for the result of a part that the walk is still inside


def map_strings(value: Any, change: Callable[[str], str]) -> Any:
    """Apply a function to every string in a value of any type.

    :param value: The value, which is not changed.
    :param change: Takes one string and returns its replacement.
    :return: A copy of the same type, or `value` itself if no string changed.
    :raises RuntimeError: If the value is too large or too deeply nested to read, or if its type
        cannot hold the change. In a guard, let the error pass, and the bus denies the event.
    """
    if type(value) is str:
        return value if (new := change(value)) == value else _checked(new)
    if type(value) is tuple and len(value) == 1 and type(text := value[0]) is str:  # most messages
        return value if (new := change(text)) == text else (_checked(new),)
    return _Walk(change, False).run(value)


def map_values(value: Any, change: Callable[[str, str], str]) -> Any:
    """Apply a function to every string, whole number and `Decimal` in a value, with its label.

    Keys count as text too, unless they are one short word. A changed number becomes a string.

    :param value: The value, which is not changed.
    :param change: Takes a label and a text, and returns the replacement for the text. The label is
        the name of the field that holds the text, or `""`.
    :return: A copy of the same type, or `value` itself if nothing changed.
    :raises RuntimeError: In the same cases as `map_strings`.
    """
    if type(value) is str:
        return value if (new := change("", value)) == value else _checked(new)
    return _Walk(change, True).run(value)


def unread_in(value: Any) -> tuple[str, ...]:
    """The class name of each part of `value` that cannot be read. Raises as `map_strings` does."""
    if value is None or type(value) is str or (type(value) is FrozenDict and _is_flat(value)):
        return ()
    walk = _Walk(str, False)
    walk.run(value)
    return walk.unread()


def _is_flat(entries: dict[Any, Any]) -> bool:
    for name, item in entries.items():
        if type(name) is not str or type(item) not in _LEAVES:
            return False
    return True


def _checked(text: object) -> str:
    if not isinstance(text, str):
        raise TypeError("The function given to map_text must return a str.")
    return text


class _Walk:
    _left = MAX_ITEMS
    _cyclic = False
    _blanks: dict[object, Any] | None = None

    def __init__(self, change: Callable[..., str], labelled: bool) -> None:
        self._change = change
        self._labelled = labelled
        self._results: dict[object, Any] = {}
        self._originals: list[Any] = []  # kept alive, so that no id is used twice
        self._names: set[str] = set()  # keys that are known to name a field
        self._edits: dict[tuple[str, str], str] = {}
        self._unread: list[str] = []
        self._unverified: list[tuple[Shape, Any, Any, Any]] = []

    def unread(self) -> tuple[str, ...]:
        return tuple(self._unread)

    def run(self, value: Any) -> Any:
        try:
            new = self._value(value, "", 0)
            if new is value:
                return value
            if self._cyclic:
                new = self._relinked(value)
            for shape, copy, shown, wanted in self._unverified:
                self._verify(shape, copy, shown, wanted)
        except RecursionError:
            raise too_deep() from None
        return new

    def _relinked(self, value: Any) -> Any:
        """The copy again, with each cycle leading back into the copy instead of the original."""
        edits = self._edits

        def replay(*field: str) -> str:
            return edits.get((field[0] if self._labelled else "", field[-1]), field[-1])

        self._change, self._left, self._edits = replay, MAX_ITEMS, {}
        self._results, self._blanks, self._unverified = {}, {}, []
        return self._value(value, "", 0)

    def _value(self, value: Any, label: str, depth: int) -> Any:
        kind: type = type(value)
        if kind is str:
            new = self._change(label, value) if self._labelled else self._change(value)
            return value if new == value else self._edited(label, value, new)
        if kind is int:
            return self._number(value, label) if self._labelled else value
        key: object = id(value)
        visit: Callable[[Any, str, int, object], Any]
        if kind in _DICTS:
            visit = self._dict
        elif kind in _LISTS:
            visit, key = self._list, (key, label) if label else key
        elif kind is Numbers:
            return self._numbers(value, label, depth)
        elif (shape := shape_of(kind)) is NUMBER:
            return self._number(value, label) if self._labelled else value
        elif shape is TEXTLESS:
            return value
        else:
            visit = self._object
            if label and shape.contents is not OBJECT and not issubclass(kind, dict):
                key = key, label
        results = self._results
        if key in results:
            return self._cycle(value, key) if results[key] is _OPEN else results[key]
        if depth > MAX_DEPTH:
            raise too_deep()
        results[key] = _OPEN
        self._originals.append(value)
        new = results[key] = visit(value, label, depth + 1, key)
        return new

    def _cycle(self, value: Any, key: object) -> Any:
        self._cyclic = True
        if self._blanks is None:
            return value
        if key not in self._blanks:
            kind: type = type(value)
            contents = shape_of(kind).contents
            if contents.fill is None:
                raise not_rewritable(value)
            plain = {} if kind is FrozenDict else [] if kind is FrozenList else value
            self._blanks[key] = contents.make(plain, None)
        return self._blanks[key]

    def _edited(self, label: str, text: str, new: object) -> str:
        new = self._edits[label, text] = _checked(new)
        return new

    def _number(self, number: Any, label: str) -> Any:
        whole = type(number) is int or (
            number.is_integer() if isinstance(number, float) else isinstance(number, Integral)
        )
        if not (-_LARGEST_NUMBER < number < _LARGEST_NUMBER if whole else type(number) is Decimal):
            return number
        text = str(number)
        new = self._change(label, text)
        return number if new == text else self._edited(label, text, new)

    def _numbers(self, numbers: Numbers, label: str, depth: int) -> Any:
        cells = numbers.fetch() if self._labelled else None
        new = self._value(cells, label, depth)
        return numbers if new is cells else new

    def _list(self, items: Any, label: str, depth: int, key: object) -> Any:
        self._left -= len(items)
        if self._left < 0:
            raise too_large()
        change, labelled = self._change, self._labelled
        skipped = _EMPTY if labelled else _SCALARS
        copy = None
        for place, item in enumerate(items):
            if (kind := type(item)) is str:  # spares the usual case a call
                if (new := change(label, item) if labelled else change(item)) == item:
                    continue
                new = self._edited(label, item, new)
            elif kind in skipped or (new := self._value(item, label, depth)) is item:
                continue
            if copy is None:
                copy = list(items)
            copy[place] = new
        if copy is None:
            return items
        if self._blanks and key in self._blanks:
            self._blanks[key].extend(copy)
            return self._blanks[key]
        if type(items) is Members:
            return _distinct(items, copy)
        return tuple(copy) if type(items) is tuple else copy

    def _dict(self, entries: Any, label: str, depth: int, key: object) -> Any:
        self._left -= len(entries)
        if self._left < 0:
            raise too_large()
        change, labelled, names = self._change, self._labelled, self._names
        skipped = _EMPTY if labelled else _SCALARS
        is_name: Any = _is_plain_word if labelled else _is_field_name
        if type(entries) is Fields:
            is_name, names = str.isidentifier, set()
        copy = renamed = None
        for name, item in entries.items():
            if type(name) is not str or name not in names:
                if type(name) is str and is_name(name):
                    names.add(name)
                elif (new := self._key(name, depth)) is not name:
                    renamed = renamed or {}
                    renamed[name] = new
            if labelled:
                label = name if type(name) is str else _label_of(name)
            if (kind := type(item)) is str:
                if (new := change(label, item) if labelled else change(item)) == item:
                    continue
                new = self._edited(label, item, new)
            elif kind in skipped or (new := self._value(item, label, depth)) is item:
                continue
            if copy is None:
                copy = dict(entries)
            copy[name] = new
        if renamed:
            keys = _distinct(entries, [renamed.get(name, name) for name in entries])
            copy = dict(zip(keys, (copy or entries).values(), strict=True))
        if self._blanks and key in self._blanks:
            self._blanks[key].update(copy)
            return self._blanks[key]
        return entries if copy is None else copy

    def _key(self, name: Any, depth: int) -> Any:
        is_name = _is_plain_word if self._labelled else _is_field_name
        return name if isinstance(name, str) and is_name(name) else self._value(name, "", depth)

    def _object(self, value: Any, label: str, depth: int, key: object) -> Any:
        kind: type = type(value)
        if kind.__module__ == "ipaddress":  # like a number, it becomes its new text
            text = str(value)
            return value if (new := self._value(text, label, depth)) is text else new
        shape = shape_of(kind).of(value)
        opaque = shape.opaque
        try:
            data = shape.contents.read(value)
        except (Refused, RecursionError):
            raise
        except Exception:  # such as bytes that are not text
            data, opaque = None, True
        attributes, shown = shape.attributes(value), shape.shown(value)
        if opaque or not (attributes or shape.may_be_empty) or not shape.lazy <= attributes.keys():
            self._unread.append(kind.__name__)
        new_data = self._value(data, label, depth - 1)
        new_attributes = self._dict(attributes, "", depth, None) if attributes else attributes
        wanted = self._list(shown, label, depth, None) if shown else shown
        if new_data is data and new_attributes is attributes:
            if wanted is shown:
                return value
            raise not_rewritable(value)
        try:
            copy = shape.rebuilt(value, new_data, new_attributes, (self._blanks or {}).get(key))
        except Exception:
            raise not_rewritable(value) from None  # its message may quote the content
        if wanted is not shown:
            self._unverified.append((shape, copy, shown, wanted))
        return copy

    def _verify(self, shape: Shape, copy: Any, shown: Any, wanted: Any) -> None:
        """A view cannot be set, so check that the copy's views lack what `change` removed."""
        before, allowed, after = map(self._tokens_in, (shown, wanted, shape.shown(copy)))
        if any(after[token] > allowed[token] for token in before - allowed):
            raise not_rewritable(copy)

    def _tokens_in(self, value: Any) -> Counter[str]:
        tokens: Counter[str] = Counter()

        def note(*field: str) -> str:
            tokens.update(_tokens(field[-1]))
            return field[-1]

        self._change, self._results, self._blanks = note, {}, None
        self._value(value, "", 0)
        return tokens


def _label_of(key: Any) -> str:
    return str.__str__(key) if isinstance(key, str) else ""


def _distinct(old: Collection[Any], new: list[Any]) -> list[Any]:
    """Keep `new` keys or set members distinct, by numbering any that became equal."""
    taken = set(old)
    for place, (before, after) in enumerate(zip(old, new, strict=True)):
        if after is not before:
            while after in taken and not (type(after) is not str and after == before):
                after = new[place] = _numbered(after, place + 1)
            taken.add(after)
    return new


def _numbered(key: Any, number: int) -> Any:
    first = [f" ({number})"]
    new = map_strings(key, lambda text: text + first.pop() if first else text)
    if new == key:
        raise not_rewritable(key)
    return new
