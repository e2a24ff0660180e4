"""Validates the options that several guards have in common."""

from __future__ import annotations

from collections.abc import Iterable

from guardbus import ConfigError


def seconds(value: float, option: str, *, or_zero: bool = False) -> float:
    is_number = isinstance(value, (int, float)) and not isinstance(value, bool)
    if not (is_number and (value > 0 or (or_zero and value == 0))):
        least = "0 or more" if or_zero else "above 0"
        raise ConfigError(f"{option}= takes a number of seconds, {least}, not {value!r}.")
    return value


def count(value: int, option: str) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or value < 1:
        raise ConfigError(f"{option}= takes a whole number, 1 or more, not {value!r}.")
    return value


def tool_names(names: Iterable[str], option: str) -> frozenset[str]:
    if isinstance(names, Iterable) and not isinstance(names, str):
        listed = list(names)
        if all(isinstance(name, str) and name for name in listed):
            return frozenset(listed)
    raise ConfigError(f'{option}= takes a list of tool names, such as {option}=["get_order"].')
