"""Finds the work of a guard that the traffic never reached, and the cause.

A guard that is handed only calls which it ignores has fast times, and they prove nothing.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set

from guardbus._bus.bus import Bus, config_of
from guardbus._engine.chain import Chain, Link
from guardbus._types.events import ModelCall
from guardbus._types.messages import ToolCall
from guardbus._types.records import Record

from ._figures import Unreached

# A call that is stopped on one of these hooks does not reach the later ones.
_PATHS: dict[type, tuple[str, ...]] = {
    ToolCall: ("before_tool", "around_tool", "reserve", "settle"),
    ModelCall: ("before_model", "around_model", "reserve", "settle"),
}
_METERING = ("reserve", "settle")
_STOPS = {"deny": "denied", "failed": "failed on"}


class Reach:
    def __init__(self, bus: Bus) -> None:
        self._bus = bus
        self._called: set[str | None] = set()
        # By guard and hook, the tools that it saw. None stands for any other event.
        self._seen: defaultdict[tuple[str, str], set[str | None]] = defaultdict(set)
        # The hook, the tool and the description of each stop, in the order of first occurrence.
        self._stops: dict[tuple[str, str | None, str], None] = {}

    def add(self, records: Iterable[Record]) -> None:
        for record in records:
            self._called.add(record.tool)
            for hop in record.hops:
                self._seen[hop.name, record.hook].add(record.tool)
                if hop.verdict in _STOPS and not hop.shadow:
                    self._stops[record.hook, record.tool, f"{hop.name} {_STOPS[hop.verdict]}"] = (
                        None
                    )

    def unreached(self) -> Iterator[Unreached]:
        chain = config_of(self._bus).chain
        for name, guard in zip(chain.names, self._bus.guards, strict=True):
            tools = {*guard.named_tools(), *(guard.guard_options.tools or ())}
            hooks: defaultdict[str, list[str]] = defaultdict(list)  # by reason
            for hook, links in chain.links.items():
                for link in (each for each in links if each.name == name):
                    if reason := self._reason(name, hook, _kinds(chain, link, hook), tools):
                        hooks[reason].append(hook)
            for reason, own in hooks.items():
                yield Unreached(guard=name, hooks=tuple(own), reason=reason)

    def _reason(self, guard: str, hook: str, kinds: list[type], tools: Set[str]) -> str | None:
        """Why the hook did none of its work. None if it did some, or had no work to do."""
        seen = self._seen[guard, hook]
        earlier = {(kind, each) for kind in kinds for each in _up_to(hook, kind)}
        if tools and ToolCall in kinds:
            if seen & tools:
                return None
            if not (called := sorted(tools & self._called)):
                listed = " or ".join(sorted(tools))
                return f"the traffic has no call of {listed}" if hook in _METERING else None
            stops = [
                s for at, tool, s in self._stops if tool in tools and (ToolCall, at) in earlier
            ]
            events = f"every call of {' and '.join(called)}"
        elif seen:
            return None
        else:
            stops = [
                stop
                for at, tool, stop in self._stops
                if at == hook or (ToolCall if tool else ModelCall, at) in earlier
            ]
            events = "every call" if kinds else "every event"
        return f"{' or '.join(dict.fromkeys(stops))} {events}" if stops else None


def _kinds(chain: Chain, link: Link, hook: str) -> list[type]:
    """The kinds of call that pass through `link` on their way to being made."""
    if hook in _METERING:
        return [k for k in _PATHS if any(getattr(r, hook) == link for r in chain.reservers[k])]
    return [kind for kind, path in _PATHS.items() if hook in path]


def _up_to(hook: str, kind: type) -> tuple[str, ...]:
    return _PATHS[kind][: _PATHS[kind].index(hook) + 1]
