"""Nested values, as in tool arguments and results: freezing them, and reaching their strings."""

from guardbus._types.values.contents import has_control_code
from guardbus._types.values.frozen import FrozenDict, freeze, thaw
from guardbus._types.values.limits import Refused
from guardbus._types.values.walk import map_strings, map_values, unread_in

__all__ = [
    "FrozenDict",
    "Refused",
    "freeze",
    "has_control_code",
    "map_strings",
    "map_values",
    "thaw",
    "unread_in",
]
