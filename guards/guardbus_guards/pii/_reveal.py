"""The guard that puts real values back in place of pseudonyms."""

from __future__ import annotations

import json
import re
from collections import Counter
from collections.abc import Awaitable, Callable, Iterable, Mapping
from typing import TypeAlias

from guardbus import (
    Bus,
    ConfigError,
    Gate,
    Guard,
    Output,
    PassThrough,
    Rewrite,
    Run,
    ToolCall,
    Verdict,
)
from guardbus_guards.pii import _config, _json
from guardbus_guards.pii._vault import LONGEST_PLACEHOLDER, PLACEHOLDER

Reader: TypeAlias = Callable[[Iterable[str]], Awaitable[Mapping[str, str]]]  # by placeholder

_UNFINISHED = re.compile(rf"\[[A-Za-z0-9_]{{0,{LONGEST_PLACEHOLDER}}}\Z")


def _escaped(value: str) -> str:
    return json.dumps(value, ensure_ascii=False)[1:-1]


def _restored(text: str, values: Mapping[str, str]) -> str:
    spell = _escaped if PLACEHOLDER.search(text) and _json.is_json(text) else str
    return PLACEHOLDER.sub(lambda found: spell(values.get(found[0], found[0])), text)


class Reveal(Guard):
    """Made by `PII.reveal`. Guards before it see placeholders, and later ones see values."""

    masking = "reveals"

    def __init__(
        self,
        reader: Callable[[Run], Reader],
        is_source: Callable[[Guard], bool],
        *,
        tools: Iterable[str],
        caller: bool,
    ) -> None:
        names = _config.listed(tools, "tools")
        if not all(isinstance(name, str) for name in names) or not isinstance(caller, bool):
            raise ConfigError("reveal() takes a list of names as tools=, and a bool as caller=.")
        if not (names or caller):
            raise ConfigError('reveal() needs tools=["send_mail"], caller=True, or both.')
        self._reader = reader
        self._is_source = is_source
        self._tools = frozenset(names)
        self._caller = caller

    def on_install(self, bus: Bus) -> None:
        if not any(map(self._is_source, bus.guards[: bus.guards.index(self)])):
            raise ConfigError(
                "reveal() must come after the PII guard that made it, as in "
                "Bus([pii, ..., pii.reveal(...)])."
            )

    def uses_hook(self, hook: str) -> bool:
        return bool(self._tools) if hook == "before_tool" else self._caller

    def named_tools(self) -> Iterable[str]:
        return self._tools

    async def before_tool(self, call: ToolCall, run: Run) -> Verdict:
        return await self._reveal(call, run) if call.name in self._tools else None

    async def on_output(self, event: Output, run: Run) -> Verdict:
        # A sub-agent's caller is another model.
        return await self._reveal(event, run) if run.parent is None else None

    def gate(self, run: Run) -> Gate:
        return _RevealingGate(self._reader(run)) if run.parent is None else PassThrough()

    async def _reveal(self, event: ToolCall | Output, run: Run) -> Verdict:
        named = [found for text in event.texts() for found in PLACEHOLDER.finditer(text)]
        values = await self._reader(run)(found[0] for found in named) if named else {}
        kinds = Counter(found[1] for found in named if found[0] in values)
        if not kinds:
            return None
        revealed = event.map_text(lambda text: _restored(text, values))
        return Rewrite(revealed, code="pii_revealed", details={"kinds": dict(kinds)})


class _RevealingGate:
    def __init__(self, read: Reader) -> None:
        self._read = read
        self._held = ""
        self._shut = False

    async def feed(self, text: str, /) -> str:
        if self._shut:
            return ""
        text = self._held + text
        unfinished = _UNFINISHED.search(text, max(len(text) - LONGEST_PLACEHOLDER, 0))
        cut = unfinished.start() if unfinished else len(text)
        text, self._held = text[:cut], text[cut:]
        if not (named := [found[0] for found in PLACEHOLDER.finditer(text)]):
            return text
        values = await self._read(named)
        # How such a value is spelt depends on whether the whole reply is JSON.
        self._shut = any(_escaped(values[name]) != values[name] for name in named if name in values)
        return "" if self._shut else _restored(text, values)
