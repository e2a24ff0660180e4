"""Checks the options of `PII`, and builds its parts from them."""

from __future__ import annotations

import inspect
import re
from collections.abc import Callable, Collection, Iterable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar, get_args

from guardbus import ConfigError
from guardbus.adapter import signature_of
from guardbus_guards.pii._actions import ACTIONS, Action, Actions, keyed
from guardbus_guards.pii._names import Names
from guardbus_guards.pii._patterns import compile_pattern
from guardbus_guards.pii._rules import KINDS
from guardbus_guards.pii._scanner import AllowList, Scanner
from guardbus_guards.pii._spans import is_kind

T = TypeVar("T")

Place: TypeAlias = Literal[
    "input", "history", "replies", "tool_calls", "tool_results", "instructions"
]
PLACES: tuple[Place, ...] = get_args(Place)
DEFAULT_PLACES = PLACES[:-1]
_SHORTEST_KEY = 16


def listed(values: Iterable[T], option: str) -> list[T]:
    if isinstance(values, (str, bytes, Mapping)) or not isinstance(values, Iterable):
        raise ConfigError(f"{option}= takes a list, even for one item: {option}=[...].")
    return list(values)


def by_kind(values: Mapping[str, T] | None, option: str) -> dict[str, T]:
    if values is not None and not (isinstance(values, Mapping) and all(map(is_kind, values))):
        raise ConfigError(
            f'{option}= takes a dict by kind, as in {option}={{"ACCOUNT": ...}}. '
            "A kind's name has letters, digits and underscores."
        )
    return dict(values or {})


def require_known(names: Iterable[object], known: Collection[str], option: str) -> None:
    for name in names:
        if not isinstance(name, str) or name not in known:
            raise ConfigError(
                f"{option}= does not accept {name!r}. Choose from: {', '.join(known)}."
            )


def require_positive(value: object, option: str, unit: str) -> None:
    if isinstance(value, bool) or not isinstance(value, (int, float)) or not 0 < value < 1e12:
        raise ConfigError(f"{option}= takes a number of {unit} above 0, not {value!r}.")


def places(scan: Iterable[Place]) -> frozenset[Place]:
    chosen = listed(scan, "scan")
    require_known(chosen, PLACES, "scan")
    if not chosen:
        raise ConfigError("scan= is empty, so nothing would be scanned. Leave it out.")
    return frozenset(chosen)


def actions(
    default: Action, chosen: Mapping[str, Action] | None, key: str | bytes | None
) -> Actions:
    require_known([default], ACTIONS, "action")
    chosen = by_kind(chosen, "actions")
    require_known(chosen.values(), ACTIONS, "actions")
    secret = key.encode() if isinstance(key, str) else key
    built = Actions(default, chosen, keyed(secret if isinstance(secret, bytes) else b""))
    if built.uses("hash") and not (isinstance(secret, bytes) and len(secret) >= _SHORTEST_KEY):
        raise ConfigError(
            f'"hash" needs a secret key= of {_SHORTEST_KEY} bytes or more, since a plain hash of '
            "a phone or card number is easy to reverse. Make one with secrets.token_hex()."
        )
    return built


def scanner(
    *,
    kinds: Iterable[str],
    patterns: Mapping[str, str | re.Pattern[str]] | None,
    allow: Iterable[str | re.Pattern[str]],
    validators: Mapping[str, Callable[[str], bool]] | None,
    actions: Actions,
    detected: list[str],
    has_detectors: bool,
) -> Scanner:
    """Build the scanner.

    `detected` lists the kinds that `Names` finds. `has_detectors` is true if there is any other
    detector.
    """
    compiled = [compile_pattern(*entry) for entry in by_kind(patterns, "patterns").items()]
    custom = [pattern.kind for pattern in compiled] + detected
    kinds = listed(kinds, "kinds")
    require_known(kinds, [*KINDS, *custom], "kinds")
    if not (kinds or custom or has_detectors):
        raise ConfigError("kinds= is empty, so nothing would be found. Leave it out.")
    validators = _validators(validators)
    _require_sought(actions.by_kind, [*kinds, *custom], "actions", has_detectors=has_detectors)
    _require_sought(validators, [*kinds, *custom], "validators", has_detectors=has_detectors)
    return Scanner(
        frozenset(kinds).intersection(KINDS),
        compiled,
        AllowList(_allowed(allow), KINDS),
        validators,
        actions.strictness(),
    )


def _require_sought(
    names: Iterable[str], sought: list[str], option: str, *, has_detectors: bool
) -> None:
    """Reject a kind that nothing finds. With a custom detector, reject only misspellings."""
    spellings = {_letters(kind): kind for kind in sought}
    for name in names:
        if name in sought:
            continue
        if meant := spellings.get(_letters(name)):
            raise ConfigError(f"{option}= does not accept {name!r}. Write {meant!r}.")
        if name in KINDS and not has_detectors:
            raise ConfigError(f"{option}= names {name}, which kinds= leaves out. Add it to kinds=.")
        if not has_detectors:
            require_known([name], sought, option)


def _letters(kind: str) -> str:
    return kind.replace("_", "").upper()


def _takes_one_argument(function: Any) -> bool:
    try:
        signature_of(function).bind("")
    except TypeError:
        return False
    except ValueError:  # some built-ins have no signature
        pass
    return True


def detectors(given: Iterable[T]) -> tuple[list[T], list[Names]]:
    """Split detectors into custom functions and `Names` instances, which can read a stream."""
    functions = listed(given, "detectors")
    if any(function is Names for function in functions):
        raise ConfigError("detectors= takes an instance of Names. Write Names().")
    if not all(map(_takes_one_argument, functions)):
        raise ConfigError(
            "detectors= takes functions of one argument. Each gets a text and returns its spans."
        )
    names: list[Names] = [function for function in functions if isinstance(function, Names)]
    return [function for function in functions if not isinstance(function, Names)], names


def _validators(given: Mapping[str, Any] | None) -> dict[str, Callable[[str], bool]]:
    validators = by_kind(given, "validators")
    for kind, validator in validators.items():
        if not _takes_one_argument(validator) or is_async(validator):
            raise ConfigError(
                f"The validator for {kind} must be a synchronous function of the value. For "
                "async work, use detectors=."
            )
    return validators


def _allowed(given: Iterable[str | re.Pattern[str]]) -> list[str | re.Pattern[str]]:
    entries = listed(given, "allow")
    if not all(isinstance(getattr(entry, "pattern", entry), str) for entry in entries):
        raise ConfigError("allow= takes strings, and patterns from re.compile(...).")
    return entries


def is_async(function: object) -> bool:
    return any(map(inspect.iscoroutinefunction, (function, type(function).__call__)))
