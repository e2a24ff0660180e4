"""Copies of a host's objects. The kit knows an unchanged part by its being the same object."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from operator import is_
from typing import Any, TypeVar

T = TypeVar("T")


def with_fields(item: T, **values: Any) -> T:
    """`item` if it already holds `values`, or else a shallow copy that does.

    Unlike `dataclasses.replace`, it calls no constructor. The fields must be in `vars(item)`.
    """
    if all(getattr(item, name) is value for name, value in values.items()):
        return item
    item = copy.copy(item)
    vars(item).update(values)
    return item


def same_or(old: Sequence[T], new: Sequence[T]) -> Sequence[T]:
    """`old` if `new` holds the very same objects, or else `new`.

    Use it in place of `==`, since a host's classes may leave fields out of their comparison.
    """
    return old if len(old) == len(new) and all(map(is_, old, new)) else new
