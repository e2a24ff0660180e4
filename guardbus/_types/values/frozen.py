"""Dicts and lists that cannot be changed, for the values in events."""

from __future__ import annotations

from typing import Any, NoReturn

from guardbus._types.values.limits import MAX_DEPTH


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


# Subclasses stay as they are, since a plain copy would lose their type and their attributes.
_FROZEN: dict[type, type] = {dict: FrozenDict, list: FrozenList, tuple: tuple}
_THAWED: dict[type, type] = {FrozenDict: dict, FrozenList: list, tuple: tuple}


def freeze(value: Any) -> Any:
    return _copy(value, _FROZEN, {}, 0) if type(value) in _FROZEN else value


def thaw(value: Any) -> Any:
    """Make a changeable copy of an event's read-only `args` or `value`.

    :param value: The value.
    :return: A copy that is made of plain dicts and lists. Other objects are not copied.
    """
    return _copy(value, _THAWED, {}, 0) if type(value) in _THAWED else value


def _copy(value: Any, kinds: dict[type, type], copies: dict[int, Any], depth: int) -> Any:
    """`copies` keeps cycles and shared parts as they were."""
    if (key := id(value)) in copies:
        return copies[key]
    if depth > 2 * MAX_DEPTH:  # no guard reads this far
        return value
    kind = kinds[type(value)]
    if kind is tuple:
        copies[key] = tuple(
            [_copy(one, kinds, copies, depth + 1) if type(one) in kinds else one for one in value]
        )
        return copies[key]
    copy = copies[key] = kind(value)
    base: Any = dict if isinstance(value, dict) else list
    for place, item in value.items() if base is dict else enumerate(value):
        if type(item) in kinds:
            base.__setitem__(copy, place, _copy(item, kinds, copies, depth + 1))
    return copy
