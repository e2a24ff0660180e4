"""Copies a framework's objects only if they change: the kit detects changes by identity."""

from __future__ import annotations

import copy
from collections.abc import Sequence
from operator import is_
from typing import Any, TypeVar

T = TypeVar("T")


def with_fields(item: T, **values: Any) -> T:
    """Set fields on a copy of an object, unless the object already holds those values.

    Values are compared with `is`. Unlike `dataclasses.replace`, this calls no constructor.

    :param item: The object. It is never changed.
    :param values: The new values, by field name. Each field must be in `vars(item)`.
    :return: `item` itself if no value differs, or else a shallow copy.
    """
    if all(getattr(item, name) is value for name, value in values.items()):
        return item
    item = copy.copy(item)
    vars(item).update(values)
    return item


def same_or(old: Sequence[T], new: Sequence[T]) -> Sequence[T]:
    """Keep the old sequence if the new sequence holds the very same objects.

    Use this in place of `==`, because a framework's classes may ignore some fields in a comparison.

    :param old: The original sequence.
    :param new: The sequence that was built from `old`.
    :return: `old` if both hold the same objects in the same order, or else `new`.
    """
    return old if len(old) == len(new) and all(map(is_, old, new)) else new
