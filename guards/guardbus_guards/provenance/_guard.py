"""Tracks where a conversation's values came from, and asks about values of unknown origin."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import combinations, groupby
from typing import Any, TypeVar

from guardbus import (
    Ask,
    Bus,
    ConfigError,
    Denied,
    Guard,
    Input,
    Memory,
    Message,
    Run,
    Tool,
    ToolCall,
    ToolResult,
)

from .._tool_patterns import ToolPatterns
from ._knowledge import CAPACITY, Knowledge, State
from ._values import require_targets, spellings, values_at
from ._words import Echoes, links, words

T = TypeVar("T")

_RETRIEVED = "retrieved context"
_MOST_CHARACTERS = 25 * CAPACITY  # a longer text has more words than can be remembered


@dataclass(frozen=True)
class _Tree:
    """What a run shares with its sub-agents, which may be on other buses."""

    tainted_by: str | None = None
    #: What models have passed to trusted tools, as this guard saw it.
    passed: tuple[str, ...] = ()


@dataclass(frozen=True)
class _Seen:
    """Marks a conversation whose earlier history this guard has already examined."""

    __module__ = "guardbus_guards.provenance"  # part of its key in the store

    before: bool = False


class _RunState:
    """Takes the place of `run.session` in a run that has no session."""

    def __init__(self, run: Run) -> None:
        self._state = run.root.state

    async def get(self, kind: type[T]) -> T:
        return self._state.get(kind)

    async def update(self, kind: type[T], change: Callable[[T], T]) -> T:
        return self._state.update(kind, change)


class Provenance(Guard):
    """Requires approval for a call whose destination may have come from a prompt injection.

    A conversation becomes tainted when a tool that is not in `trusted` returns a result. From then
    on, a tool in `targets` runs freely only if its target values, and every link in the call,
    appear whole in a user's message or in a trusted tool's result. Tools in `reads` and `trusted`
    always run. Every other call needs approval, with the code `tainted`.

    Taint lasts for the session, so the bus needs a store. A tool's name may be a pattern such as
    `"github_*"`.

    :param reads: Tools that have no side effect, and whose results an outsider may have written.
    :param trusted: Tools that have no side effect, and whose results no outsider can write.
    :param targets: A mapping from a tool with a side effect to the arguments that say where the
        effect goes, as in `{"send_mail": ["to", "message.cc"]}`.
    :raises ConfigError: If an option is invalid, or a tool is listed in two options.
    """

    def __init__(
        self,
        *,
        reads: Iterable[str] = (),
        trusted: Iterable[str] = (),
        targets: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        self._paths = _checked_targets({} if targets is None else targets)
        given = {"targets": self._paths, "reads": reads, "trusted": trusted}  # the strictest first
        self._kinds = {kind: ToolPatterns(names, kind) for kind, names in given.items()}
        for (one, first), (other, second) in combinations(self._kinds.items(), 2):
            if both := set(first.names).intersection(second.names):
                raise ConfigError(f"{min(both)} is in both {one}= and {other}=. Choose one.")

    async def clear(self, bus: Bus, session: str) -> None:
        """Declare a session clean again, so that its calls run without approval.

        The session's history is not changed. The next untrusted result taints the session again.

        :param bus: The bus that this guard is on.
        :param session: The session's id.
        :raises ConfigError: If this guard is not on `bus`.
        """
        copies = [each for each in getattr(bus, "guards", ()) if isinstance(each, Provenance)]
        for guard in [each for each in copies if each._kinds is self._kinds] or [self]:
            await (await Knowledge.load(bus.session_of(guard, session))).clear()

    def on_install(self, bus: Bus, /) -> None:
        if bus.store is None:
            raise ConfigError(
                "Provenance needs a store to remember which sessions have read untrusted text. "
                'Pass Bus(..., store="guardbus.db").'
            )
        place = bus.guards.index(self)
        for at, guard in enumerate(bus.guards):
            misplaced = guard.masking == ("reveals" if at < place else "hides")
            if misplaced and not guard.guard_options.shadow:
                raise ConfigError(
                    "Provenance must see values as the model does. Put it after PII and before "
                    "reveal, as in Bus([pii, Provenance(...), pii.reveal(...)])."
                )
        if self.guard_options.tools is not None:
            raise ConfigError(
                "Provenance must see every tool's result. Remove tools= from its .using(...)."
            )

    def on_tools(self, tools: Sequence[Tool], /) -> None:
        for tool in tools:
            if tool in self._kinds["targets"].exact:
                for path in require_targets(tool, self._paths[tool]):
                    _warn(f"Provenance checks {path!r}, but the tool {tool} has no such argument.")

    def named_tools(self) -> Iterable[str]:
        return [name for patterns in self._kinds.values() for name in patterns.exact]

    def describe_settings(self) -> Mapping[str, object]:
        return {kind: each.names for kind, each in self._kinds.items()} | {"targets": self._paths}

    async def on_input(self, event: Input, run: Run, /) -> None:
        await self._taint(run, self._source_among(event.messages))
        if run.parent is None:  # a sub-agent's input is a model's words
            said = [m for m in event.messages if m.role == "user" and not m.retrieved]
            passages = [_last_words(part) for message in said for part in message.parts]
            await (await _knowledge(run)).vouch(passages)

    async def on_memory(self, event: Memory, run: Run, /) -> None:
        state = _state(run)
        if not (await state.get(_Seen)).before:
            await self._taint(run, self._source_among(event.messages))
            await state.update(_Seen, lambda _: _Seen(before=True))
        elif not (await _knowledge(run)).tainted_by and any(m.retrieved for m in event.messages):
            await self._taint(run, _RETRIEVED)

    async def before_tool(self, call: ToolCall, run: Run, /) -> Ask | None:
        knowledge, tree = await _knowledge(run), run.root.state
        source = knowledge.tainted_by or tree.get(_Tree).tainted_by
        kind = self._kind_of(call.name)
        if source or kind == "trusted":
            # Note the arguments now, before a later guard replaces pseudonyms with real values.
            passed = _texts(call.args) if kind == "trusted" else []
            tree.update(_Tree, lambda old: _Tree(old.tainted_by or source, (*old.passed, *passed)))
        if source is None or kind in ("reads", "trusted"):
            return None
        argument, problem = await self._unaccounted(call, knowledge)
        if problem is None:
            return None
        details = {"tainted_by": source} | ({"argument": argument} if argument else {})
        message = f"The conversation has read untrusted text from {source}, and {problem}."
        return Ask("tainted", message, details=details)

    async def after_tool(self, result: ToolResult, run: Run, /) -> None:
        if isinstance(result.error, Denied):  # an approver's note: the tool did not run
            return
        call, tree = result.call, run.root.state.get(_Tree)
        is_trusted = self._kind_of(call.name) == "trusted"
        await self._taint(run, tree.tainted_by or (None if is_trusted else call.name))
        if is_trusted and result.error is None and not call.delegates:
            echoes = Echoes([*tree.passed, *_texts(call.args)])
            rows = map(_last_words, _last(_texts(result.data)))
            passages = (groupby(row, echoes.__contains__) for row in rows)
            own = [list(row) for groups in passages for is_echo, row in groups if not is_echo]
            await (await _knowledge(run)).vouch(own)

    def _kind_of(self, tool: str) -> str | None:
        """The option that lists `tool`. An exact name wins over a pattern."""
        exact = (kind for kind, patterns in self._kinds.items() if tool in patterns.exact)
        matched = (kind for kind, patterns in self._kinds.items() if tool in patterns)
        return next(exact, None) or next(matched, None)

    def _source_among(self, messages: Iterable[Message]) -> str | None:
        """The first source of taint in messages that this guard did not see being added."""
        tools: dict[str, str] = {}
        for message in messages:
            if message.retrieved:
                return _RETRIEVED
            tools |= {call.id: call.name for call in message.tool_calls}
            for reply in message.tool_replies:
                if self._kind_of(tool := tools.get(reply.call_id, "")) != "trusted":
                    return tool if tool.isidentifier() else "a tool's result"
        return None

    async def _taint(self, run: Run, source: str | None) -> None:
        if source is not None:
            run.root.state.update(
                _Tree, lambda old: replace(old, tainted_by=old.tainted_by or source)
            )
            await (await _knowledge(run)).taint(source)

    async def _unaccounted(self, call: ToolCall, known: Knowledge) -> tuple[str | None, str | None]:
        """The argument of unknown origin, if any, and the reason to ask. No reason means allow."""
        paths = [
            p for name in self._kinds["targets"].matching(call.name) for p in self._paths[name]
        ]
        values = [
            (path, value) for path in paths for value in values_at(call.args, path.split("."))
        ]
        if not values:
            return None, f"this call of {call.name} has no target whose origin can be checked"
        whence = "neither from the user nor from a trusted tool"
        for path, value in values:
            if not await _is_known(known, spellings(value)):
                return path, f"the argument {path!r} has a value that came {whence}"
        for name, value in call.args.items():
            for link in {link for text in _texts({name: value}) for link in links(text)}:
                if not await _is_known(known, [link]):
                    name = name if str(name).isidentifier() else "?"
                    return name, f"the argument {name!r} has a link that came {whence}"
        return None, None


@cache
def _warn(message: str) -> None:
    """Log each message once. A wrong target name may leave the real argument unchecked."""
    logging.getLogger("guardbus").warning("%s Correct or remove that name in targets=.", message)


def _state(run: Run) -> State:
    return _RunState(run) if run.session_id is None else run.session


async def _knowledge(run: Run) -> Knowledge:
    return await Knowledge.load(_state(run))


async def _is_known(known: Knowledge, spellings: Iterable[str]) -> bool:
    for text in spellings:
        if any(map(str.isalnum, text)) and await known.has(words(text) or [text]):
            return True
    return False


def _texts(value: Any) -> list[str]:
    """Every string and number in `value`, keys included, in order."""
    if isinstance(value, Mapping):
        return [text for pair in value.items() for text in _texts(pair)]
    if isinstance(value, (list, tuple)):
        return [text for item in value for text in _texts(item)]
    if isinstance(value, (str, int, float)):
        return [str(value)]
    return ToolResult(ToolCall(""), value).texts()


def _last(texts: Sequence[str]) -> Iterator[str]:
    start, size = len(texts), 0
    while start and size < _MOST_CHARACTERS:
        start -= 1
        size += len(texts[start]) + 1
    return iter(texts[start:])


def _last_words(text: str) -> list[str]:
    if len(text) > _MOST_CHARACTERS:  # the cut may split a value, so drop the first word too
        text = "".join(text[-_MOST_CHARACTERS:].split(maxsplit=1)[1:])
    return words(text)


def _checked_targets(targets: object) -> dict[str, list[str]]:
    example = 'as in targets={"send_mail": ["to", "cc"]}'
    if not isinstance(targets, Mapping):
        raise ConfigError(f"targets= maps each tool to a list of its arguments, {example}.")
    checked = {}
    for tool, given in targets.items():
        paths = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else []
        if not (paths and all(isinstance(path, str) and all(path.split(".")) for path in paths)):
            raise ConfigError(
                f"targets= needs a list of arguments for {tool!r}, {example}. Leave out a tool "
                "that should always ask."
            )
        checked[tool] = paths
    return checked
