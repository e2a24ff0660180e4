"""Checks the stand-in's options, so that a typo is not mistaken for a simulated fault."""

from __future__ import annotations

import math
from collections.abc import Callable, Collection, Mapping
from typing import Literal, get_args

from guardbus import ConfigError

NamedFault = Literal["hang", "drop", "not_json", "error_body", "no_verdict", "unknown_verdict"]
Fault = int | NamedFault
Signals = Literal["present", "absent", "null"]

EVENT_TYPES = ("user_llm", "user_agt", "agt_llm", "agt_tool", "agt_mem", "agt_agt")

_Test = Callable[[object], bool]


def _is_fault(value: object) -> bool:
    is_status = isinstance(value, int) and 300 <= value <= 599
    return value is None or is_status or value in get_args(NamedFault)


def _is_text(value: object) -> bool:
    return isinstance(value, str) and bool(value)


def _several(fits: _Test) -> _Test:
    return lambda value: (
        isinstance(value, Collection) and not isinstance(value, str) and all(map(fits, value))
    )


_FAULT = f"an HTTP status from 300 to 599, or one of: {', '.join(get_args(NamedFault))}"
_PHRASES = (_several(_is_text), "a list of phrases, none of them empty")
_RULES: dict[str, tuple[_Test, str]] = {
    "api_key": (_is_text, "a string"),
    "block": _PHRASES,
    "flag": _PHRASES,
    "modify": _PHRASES,
    "event_types": (_several(EVENT_TYPES.__contains__), f"a list with some of {list(EVENT_TYPES)}"),
    "signals": (get_args(Signals).__contains__, '"present", "absent" or "null"'),
    "extra": (lambda value: isinstance(value, Mapping), "a mapping of fields"),
    "fault": (_is_fault, _FAULT),
    "faults": (
        lambda value: isinstance(value, list) and all(map(_is_fault, value)),
        f"a list, where each is None, {_FAULT}",
    ),
    "port": (lambda value: isinstance(value, int), "a whole number"),
    "delay": (
        lambda value: isinstance(value, int | float) and 0 <= value < math.inf,
        "a number of seconds",
    ),
}


def check_option(name: str, value: object) -> None:
    if name in _RULES:
        fits, wanted = _RULES[name]
        if not fits(value):
            raise ConfigError(f"The stand-in's {name} cannot be {value!r}. It takes {wanted}.")
