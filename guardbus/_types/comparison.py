"""Tells whether a guard changed a value. `==` is not enough, because 1 == 1.0 == True."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from guardbus._types.messages import ToolCall


def identical(left: Any, right: Any) -> bool:
    """Compare two values or tool calls. Unlike `==`, this tells 1, 1.0 and `True` apart.

    :param left: One value.
    :param right: The other value.
    :return: Whether they are equal, with the same types of scalar at every depth. Two arrays or
        DataFrames count as equal only if they are the same object.
    """
    if left is right:
        return True
    if isinstance(left, ToolCall) and isinstance(right, ToolCall):
        return (left.name, left.id) == (right.name, right.id) and identical(left.args, right.args)
    if isinstance(left, Mapping) and isinstance(right, Mapping):
        return left.keys() == right.keys() and all(identical(left[k], right[k]) for k in left)
    if isinstance(left, (list, tuple)) and isinstance(right, (list, tuple)):
        return len(left) == len(right) and all(map(identical, left, right))
    try:  # `==` on an array or a DataFrame gives no plain True, so these count as changed
        return type(left) is type(right) and (left == right) is True
    except Exception:
        return False
