"""Identifies the guards of a chain, so that a replay can tell which of them have changed."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass

from guardbus._bus.bus import Bus, config_of

AROUND_HOOKS = frozenset({"around_model", "around_tool"})

_without_address = re.compile(r" at 0x[0-9a-fA-F]+").sub


@dataclass(frozen=True, slots=True)
class Member:
    """One guard of a bus. `settings` is a hash that is the same in every process."""

    name: str
    settings: str
    hooks: frozenset[str]
    tools: frozenset[str]
    shadow: bool


def fingerprints(bus: Bus) -> list[tuple[str, str, bool]]:
    """Describe the chain of a bus as a recording stores it.

    `Recorder` writes this list with each turn, and `replay` uses it to find the guards that were
    added, removed or changed. You need it only to write a recorder of your own.

    :param bus: the bus to describe
    :return: for each guard that is not a shadow, in order: its name, a hash of its settings, and
        whether it has an around hook
    """
    enforced = [each for each in members_of(bus) if not each.shadow]
    return [(each.name, each.settings, bool(each.hooks & AROUND_HOOKS)) for each in enforced]


def members_of(bus: Bus) -> Iterator[Member]:
    chain = config_of(bus).chain
    for name, guard in zip(chain.names, bus.guards, strict=True):
        options = guard.guard_options
        hooks = frozenset(
            hook for hook, links in chain.links.items() if any(one.name == name for one in links)
        )
        tools = frozenset({*guard.named_tools(), *(options.tools or ())})
        on_failure = options.on_failure and options.on_failure.code
        settings = [guard.describe_settings(), hooks, tools, options.tools]
        settings += [float(options.timeout), options.fail_open, on_failure]  # type: ignore[list-item]
        digest = hashlib.sha256(json.dumps(_canonical(settings)).encode()).hexdigest()
        yield Member(name, digest[:12], hooks, tools, options.shadow)


def _canonical(value: object) -> object:
    """`value` as JSON data that depends on neither hash order nor memory addresses."""
    if isinstance(value, Mapping):
        return sorted(([str(key), _canonical(item)] for key, item in value.items()), key=str)
    if isinstance(value, Set):
        return sorted(map(_canonical, value), key=str)
    if isinstance(value, list | tuple):
        return list(map(_canonical, value))
    return _without_address("", repr(value))
