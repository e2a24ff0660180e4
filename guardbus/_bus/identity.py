"""Tells the guards of a chain apart: in records, in stored state and in grants."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from zlib import crc32

from guardbus._engine.chain import Slot
from guardbus._guard.base import Guard
from guardbus._guard.decorator import FunctionGuard


def name_of(guard: Guard) -> str:
    source = _source_of(guard)
    return guard.guard_options.name or getattr(source, "__name__", type(source).__name__)


def names_of(guards: Sequence[Guard]) -> list[str]:
    """Number equal names as `Name`, `Name #2`. Shadows come last, so they rename no other guard."""
    order = sorted(range(len(guards)), key=lambda at: guards[at].guard_options.shadow)
    numbers = dict(zip(order, _numbers([name_of(guards[at]) for at in order]), strict=True))
    return [_numbered(name_of(guard), numbers[at], " #") for at, guard in enumerate(guards)]


def keys_of(guards: Sequence[Guard]) -> list[str]:
    """The key by which a stored approval refers to each guard."""
    names = list(map(name_of, guards))
    return [f"{name}#{number}" for name, number in zip(names, _numbers(names), strict=True)]


def fingerprints_of(guards: Sequence[Guard]) -> dict[str, str]:
    """Each enforced guard's name and settings, by key. Reordering the list does not change them."""
    marks = {
        key: f"{name_of(guard)}:{crc32(_settings_of(guard).encode(errors='replace')):x}"
        for key, guard in zip(keys_of(guards), guards, strict=True)
        if not guard.guard_options.shadow
    }
    return dict(
        zip(marks, map(_numbered, marks.values(), _numbers([*marks.values()])), strict=True)
    )


def slots_of(guards: Sequence[Guard]) -> list[Slot]:
    """Where each guard keeps its state. See `guardbus._guard.state` for the rules."""
    classes = [
        (getattr(source := _source_of(guard), "__code__", source), guard.guard_options.shadow)
        for guard in guards
    ]
    given = [guard.guard_options.name or "" for guard in guards]
    instances = list(zip(classes, given, strict=True))
    slots = []
    for guard, (cls, name), number in zip(guards, instances, _numbers(instances), strict=True):
        shadow, alone = guard.guard_options.shadow, classes.count(cls) == 1
        own = _numbered(name, number)
        in_run = "shadow:" * shadow + ("" if alone else own)
        if alone and not name:
            slots.append(Slot(in_run, shadow))
            continue
        source = _source_of(guard)
        kind = getattr(source, "__qualname__", type(source).__qualname__)
        # An unnamed guard can only use the shared value, so no named guard may take that from it.
        claims = number == 1 and not (name and (cls, "") in instances)
        slots.append(Slot(in_run, shadow, kind, own, claims))
    return slots


def _source_of(guard: Guard) -> object:
    return guard.__wrapped__ if isinstance(guard, FunctionGuard) else type(guard)


def _settings_of(guard: Guard) -> str:
    return repr([sorted(guard.guard_options.tools or ()), guard.describe_settings()])


def _numbers(values: Sequence[Hashable]) -> list[int]:
    return [values[:at].count(value) + 1 for at, value in enumerate(values)]


def _numbered(name: str, number: int, mark: str = "#") -> str:
    return name if number == 1 else f"{name}{mark}{number}"
