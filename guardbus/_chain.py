"""Turns a list of guards into a list of links for each hook."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any
from weakref import WeakValueDictionary

from ._decorator import FunctionGuard
from ._errors import ConfigError
from ._events import BatchResult, ModelCall, ToolBatch
from ._guard import Guard
from ._hooks import PARAMETERS, TOOL_HOOKS, tool_call_of
from ._messages import ToolCall
from ._slips import refuse_stray_methods, require_guard, require_signature

_FOR_EVER = 1e9  # seconds


@dataclass(frozen=True, slots=True)
class Link:
    """One hook of one guard."""

    position: int
    name: str
    key: str  # tells it from its namesakes, in any process that builds the same chain
    call: Callable[..., Any]
    slot: str  # whose `run.state` it sees
    limit: int  # nanoseconds; comparing an int with a float is slow
    fail_open: bool
    shadow: bool
    tools: frozenset[str] | None

    def covers(self, subject: object) -> bool:
        """False if `subject` is only about tools that `.using(tools=)` hides from the guard."""
        if self.tools is None:
            return True
        if isinstance(subject, ToolBatch):
            return any(call.name in self.tools for call in subject.calls)
        if isinstance(subject, BatchResult):
            return any(result.call.name in self.tools for result in subject.results)
        call = tool_call_of(subject)
        return call is None or call.name in self.tools


@dataclass(frozen=True, slots=True)
class Reserver:
    """The `reserve` and `settle` of one guard, which may have only one of them."""

    reserve: Link | None
    settle: Link | None


class Chain:
    def __init__(self, guards: Sequence[Guard]) -> None:
        if not guards:
            raise ConfigError("The chain is empty, so nothing is guarded. Pass at least one guard.")
        for guard in guards:
            require_guard(guard)
        self.names = [name_of(guard) for guard in guards]
        by_guard = [
            _links_of(guard, position, slot, self.names[:position].count(name_of(guard)))
            for position, (guard, slot) in enumerate(zip(guards, _slots(guards), strict=True))
        ]
        self.links = {
            hook: tuple(links[hook] for links in by_guard if hook in links) for hook in PARAMETERS
        }
        self.reservers = {
            kind: tuple(
                Reserver(links.get("reserve"), links.get("settle"))
                for guard, links in zip(guards, by_guard, strict=True)
                if kind in guard.reserves_for and links.keys() & {"reserve", "settle"}
            )
            for kind in (ModelCall, ToolCall)
        }
        # Each guard that judges replies, with its gate, in the order in which the checks run.
        self.judges = {
            link.position: by_guard[link.position].get("gate")
            for link in self.enforcing("after_model", "on_output")
        }
        self.slots = {"", *(link.slot for links in by_guard for link in links.values())}
        self.named_tools = {
            tool: name_of(guard)
            for guard in guards
            for tool in (*guard.named_tools(), *(guard.guard_options.tools or ()))
        }
        #: The tools that are named by a guard which acts in `reserve`, such as a cap.
        self.reserved_tools = {
            tool: name_of(guard)
            for guard, links in zip(guards, by_guard, strict=True)
            if "reserve" in links and not guard.guard_options.shadow
            for tool in guard.named_tools()
        }
        self.used_gates: WeakValueDictionary[int, object] = WeakValueDictionary()

    def enforcing(self, *hooks: str) -> list[Link]:
        return [link for hook in hooks for link in self.links[hook] if not link.shadow]

    def tool_checkers(self) -> list[str]:
        """The names of the guards that can refuse a tool call or its result."""
        links = self.enforcing("before_batch", "before_tool", "after_tool", "around_tool")
        links += [r.reserve for r in self.reservers[ToolCall] if r.reserve and not r.reserve.shadow]
        return list(dict.fromkeys(link.name for link in links))


def _source_of(guard: Guard) -> object:
    return guard.__wrapped__ if isinstance(guard, FunctionGuard) else type(guard)


def name_of(guard: Guard) -> str:
    source = _source_of(guard)
    return guard.guard_options.name or getattr(source, "__name__", type(source).__name__)


def _slots(guards: Sequence[Guard]) -> list[str]:
    """Guards share state by its type, except twins and shadows, which get slots of their own."""
    twins: defaultdict[object, list[int]] = defaultdict(list)
    for position, guard in enumerate(guards):
        source = _source_of(guard)
        twins[getattr(source, "__code__", source), guard.guard_options.shadow].append(position)
    slots = ["shadow:" if guard.guard_options.shadow else "" for guard in guards]
    for positions in twins.values():
        names = [guards[position].guard_options.name or "" for position in positions]
        for index, position in enumerate(positions if len(positions) > 1 else ()):
            earlier = names[:index].count(names[index])
            slots[position] += names[index] + (f"#{earlier + 1}" if earlier else "")
    return slots


def _links_of(guard: Guard, position: int, slot: str, namesakes: int) -> dict[str, Link]:
    name, options = name_of(guard), guard.guard_options
    refuse_stray_methods(guard, name)
    links = {}
    for hook in PARAMETERS:
        call = getattr(guard, hook)
        if getattr(call, "__func__", None) is getattr(Guard, hook) or not guard.uses_hook(hook):
            continue
        require_signature(call, name, hook)
        links[hook] = Link(
            position=position,
            name=name,
            key=f"{name}#{namesakes + 1}",
            call=_adapted(call, hook, options.tools),
            slot=slot,
            limit=int(min(options.timeout, _FOR_EVER) * 1e9),
            fail_open=options.fail_open,
            shadow=options.shadow,
            tools=options.tools if hook in TOOL_HOOKS else None,
        )
    if not links:
        raise ConfigError(f"{name} has no hook. Override one of: {', '.join(PARAMETERS)}.")
    if "gate" in links and not links.keys() & {"after_model", "on_output"}:
        raise ConfigError(
            f"{name} has a gate but does not judge replies, and a gate only releases text early. "
            "Add after_model or on_output."
        )
    if options.tools is not None and not links.keys() & TOOL_HOOKS:
        raise ConfigError(f"{name} has no hook on tools, so tools= does nothing. Remove it.")
    return links


def _adapted(call: Any, hook: str, tools: frozenset[str] | None) -> Any:
    """`call` as the dispatch calls it: with an event, and shown only its own part of a batch."""
    if hook == "on_start":
        return lambda _, run: call(run)
    if tools and hook == "before_batch":
        return lambda batch, run: call(ToolBatch([c for c in batch.calls if c.name in tools]), run)
    if tools and hook == "after_batch":
        return lambda batch, run: call(
            BatchResult([result for result in batch.results if result.call.name in tools]), run
        )
    return call
