"""`PII`: its options, and which part of an event each hook scans."""

from __future__ import annotations

import re
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from inspect import isawaitable
from typing import Literal

from guardbus import (
    Bus,
    ConfigError,
    Deny,
    Gate,
    Guard,
    GuardOptions,
    Input,
    Memory,
    ModelCall,
    ModelResult,
    Output,
    PassThrough,
    Rewrite,
    Run,
    ToolCall,
    ToolResult,
    Verdict,
)
from guardbus_guards.pii import _config, _walk
from guardbus_guards.pii._actions import Action
from guardbus_guards.pii._config import DEFAULT_PLACES, Place
from guardbus_guards.pii._finder import Detector, Field, Finder
from guardbus_guards.pii._gate import RedactingGate, SentenceGate
from guardbus_guards.pii._name_finder import NameFinder
from guardbus_guards.pii._redactor import Judgement, Redactor, fields_of
from guardbus_guards.pii._reveal import Reader, Reveal
from guardbus_guards.pii._rules import KINDS
from guardbus_guards.pii._spans import Span
from guardbus_guards.pii._vault import Vault, kind_of

_HOOKS: dict[str, set[Place]] = {
    "on_input": {"input"},
    "on_memory": {"history"},
    "before_model": {"history", "instructions"},
    "after_model": {"replies", "tool_calls"},
    "on_output": {"replies"},
    "before_tool": {"tool_calls"},
    "after_tool": {"tool_results"},
}
_as_span = partial(tuple.__new__, Span)  # a third of the cost of Span(...)


@dataclass(frozen=True, repr=False)
class _State:
    vault: Vault | None = None
    reply: frozenset[Field] = frozenset()  # the last reply that held anything, as it was left
    clean: set[Field] = field(default_factory=set)  # spares the digests of each further request


class PII(Guard):
    """Finds personal data and secrets, and redacts, masks, hashes, pseudonymises or blocks them.

    The built-in kinds are `EMAIL`, `PHONE`, `CREDIT_CARD`, `US_SSN`, `IBAN`, `IP_ADDRESS` and
    `SECRET`. They are recognised by format, checksum and nearby words, with no model or network.
    Put this guard first, so that later guards never see the values.

    :param action: What to do with a value whose kind is not in `actions`: `"block"`, `"redact"`,
        `"hash"`, `"pseudonymize"`, `"mask"` or `"flag"`.
    :param actions: An action for each kind, as in `{"CREDIT_CARD": "block"}`.
    :param kinds: The built-in kinds to look for. The default is all of them.
    :param patterns: A regular expression for each of your own kinds.
    :param detectors: `Names()`, or functions that take a text and return `(start, end, kind)`
        tuples. A function may be async, and must always give the same answer for the same text.
    :param validators: A synchronous function for each kind. A value is acted on only if the
        function returns true for it.
    :param allow: Values to leave unchanged. A compiled pattern allows every value that it matches
        whole.
    :param scan: What to scan, out of `"input"`, `"history"`, `"replies"`, `"tool_calls"`,
        `"tool_results"` and `"instructions"`. The default is all but `"instructions"`.
    :param key: The secret for the `"hash"` action, of 16 bytes or more.
    :param ttl: How many seconds a session's pseudonyms are kept after its last run.
    :param max_size: The most characters in one event. A larger event is denied.
    :param unread: What to do with an event that has unreadable content, such as an image. `"flag"`
        records the event and lets it pass, and `"deny"` denies it.
    :raises ConfigError: If an option is invalid.
    """

    guard_options = GuardOptions(timeout=30.0)  # enough for the slowest text of the largest size
    masking = "hides"

    def __init__(
        self,
        *,
        action: Action = "redact",
        actions: Mapping[str, Action] | None = None,
        kinds: Iterable[str] = KINDS,
        patterns: Mapping[str, str | re.Pattern[str]] | None = None,
        detectors: Iterable[Detector] = (),
        validators: Mapping[str, Callable[[str], bool]] | None = None,
        allow: Iterable[str | re.Pattern[str]] = (),
        scan: Iterable[Place] = DEFAULT_PLACES,
        key: str | bytes | None = None,
        ttl: float = 30 * 24 * 3600.0,
        max_size: int = 10 * 2**20,
        unread: Literal["flag", "deny"] = "flag",
    ) -> None:
        detectors, names = _config.detectors(detectors)
        allow = _config.listed(allow, "allow")
        _config.require_positive(ttl, "ttl", "seconds")
        _config.require_positive(max_size, "max_size", "characters")
        _config.require_known([unread], ("flag", "deny"), "unread")
        # A type of its own, or a subclass with other rules would be told that a text is clean.
        self._state: type[_State] = type("_State", (_State,), {})
        self._ttl = ttl
        self._places = _config.places(scan)
        self._actions = _config.actions(action, actions, key)
        self._scanner = _config.scanner(
            kinds=kinds,
            patterns=patterns,
            allow=allow,
            validators=validators,
            actions=self._actions,
            detected=[kind for each in names for kind in each.kinds],
            has_detectors=bool(detectors),
        )
        self._names = NameFinder(names, allow, self._scanner) if names else None
        finder = Finder(self._scanner, detectors, self._names)
        self._redactor = Redactor(finder, self._actions, max_size, unread == "deny")
        self._streams = not detectors and all(p.reach is not None for p in self._scanner.patterns)

    def find(self, text: str) -> list[Span]:
        """Find values in a text, without a bus.

        This uses the built-in kinds and `patterns`. It does not call `detectors`.

        :param text: The text to search.
        :return: The spans that were found, in order and without overlaps.
        :raises TypeError: If `text` is not a string.
        :raises ValueError: If `text` is longer than `max_size`.
        """
        if not isinstance(text, str):
            raise TypeError(f"find() takes a str, not {type(text).__name__}.")
        if len(text) > self._redactor.max_size:
            raise ValueError("The text is longer than max_size. Split it, or raise PII(max_size=).")
        return list(map(_as_span, self._scanner.find(text)))

    def reveal(self, *, tools: Iterable[str] = (), caller: bool = False) -> Guard:
        """Create a second guard that replaces pseudonyms with the real values.

        Put the new guard after this guard, as late in the chain as you can. Later guards, approvers
        and around hooks see the real values.

        :param tools: The names of the tools that receive real values in their arguments.
        :param caller: Whether the reply to the caller contains real values too.
        :return: The guard to add to the bus.
        :raises ConfigError: If no kind has the action `"pseudonymize"`, if neither `tools` nor
            `caller` is given, or if `caller` is true and `scan` leaves out `"history"`.
        """
        if not self._actions.uses("pseudonymize"):
            raise ConfigError('reveal() has nothing to restore. Use PII(action="pseudonymize").')
        if caller and "history" not in self._places:
            raise ConfigError(
                'reveal(caller=True) stores real values in the history. Add "history" to scan=, '
                "so that the model does not get them back."
            )
        return Reveal(self._reader, self._is_copy, tools=tools, caller=caller)

    async def forget(self, bus: Bus, session: str) -> None:
        """Delete the real values behind a session's pseudonyms.

        Placeholders that remain in the session's history can then not be restored.

        :param bus: The bus whose store has the values.
        :param session: The session's id.
        :raises ConfigError: If `bus` has no store, or `session` is not a string.
        """
        if not isinstance(bus, Bus) or bus.store is None or not isinstance(session, str):
            raise ConfigError("forget() takes a bus that has a store, and a session's id.")
        await Vault(bus.store, session, self._ttl).forget()

    def describe_settings(self) -> Mapping[str, object]:
        """Its kinds and their actions, for `bus.explain()`. The key and `allow` are left out."""
        custom = {pattern.kind for pattern in self._scanner.patterns}
        settings: dict[str, object] = {
            "kinds": sorted(self._scanner.kinds | custom),
            "action": self._actions.default,
        }
        if self._actions.by_kind:
            settings["actions"] = dict(sorted(self._actions.by_kind.items()))
        if self._places != set(DEFAULT_PLACES):
            settings["scan"] = sorted(self._places)
        return settings

    def on_install(self, bus: Bus) -> None:
        if self._actions.uses("pseudonymize") and bus.store is None:
            raise ConfigError('Pseudonyms are kept in a store. Pass Bus(..., store="guardbus.db").')

    def uses_hook(self, hook: str) -> bool:
        if hook == "on_start":  # in shadow mode nothing is replaced, so no values are stored
            return self._actions.uses("pseudonymize") and not self.guard_options.shadow
        if hook == "gate":
            return self._streams if "replies" in self._places else "tool_calls" in self._places
        return not self._places.isdisjoint(_HOOKS[hook]) if hook in _HOOKS else True

    async def on_start(self, run: Run) -> None:
        vault = self._vault(run)
        await vault.open()
        run.state.update(self._state, lambda _: self._state(vault))

    def on_input(self, event: Input, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.judge(event, _walk.messages, state.vault, state.clean)

    def on_memory(self, event: Memory, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.judge(event, _walk.messages, state.vault, state.clean, history=True)

    def before_model(self, call: ModelCall, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.judge(
            call,
            self._request,
            state.vault,
            state.clean,
            history=True,
            attachments="history" in self._places,
        )

    def after_model(self, result: ModelResult, run: Run) -> Judgement:
        # A blocked value in a call is only marked here. `before_tool` denies that call alone.
        state = run.state.get(self._state)
        verdict = self._redactor.judge(
            result,
            self._reply,
            state.vault,
            state.clean,
            recall=False,
            reply=self._words,
            attachments="replies" in self._places,
        )
        if verdict is not None and isawaitable(verdict):
            return self._remembered(verdict, result, run)
        return verdict

    def on_output(self, event: Output, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.judge(
            event, _walk.output, state.vault, state.clean, recall=False, done=state.reply
        )

    def before_tool(self, call: ToolCall, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.marked(call) or self._redactor.judge(
            call, _walk.tool_call, state.vault, state.clean, done=state.reply
        )

    def after_tool(self, result: ToolResult, run: Run) -> Judgement:
        state = run.state.get(self._state)
        return self._redactor.judge(result, _walk.tool_result, state.vault, state.clean)

    def gate(self, run: Run) -> Gate:
        if "replies" not in self._places:
            return PassThrough()
        vault = run.state.get(self._state).vault
        if self._names:
            return SentenceGate(self._scanner, self._actions, vault, self._names)
        return RedactingGate(self._scanner, self._actions, vault)

    def _request(self, call: ModelCall, change: _walk.Change) -> ModelCall:
        if "instructions" in self._places:
            call = _walk.instructions(call, change)
        return _walk.messages(call, change) if "history" in self._places else call

    def _words(self, result: ModelResult, change: _walk.Change) -> ModelResult:
        return _walk.words(result, change) if "replies" in self._places else result

    def _reply(self, result: ModelResult, change: _walk.Change) -> ModelResult:
        result = self._words(result, change)
        if "tool_calls" not in self._places:
            return result
        return _walk.calls(result, change, self.guard_options.tools)

    async def _remembered(
        self, pending: Awaitable[Verdict], result: ModelResult, run: Run
    ) -> Verdict:
        """Note the reply as it was left, so that later hooks do not judge it a second time."""
        verdict = await pending
        if not isinstance(verdict, Deny):
            left = verdict.event if isinstance(verdict, Rewrite) else result
            reply = frozenset(fields_of(left, self._reply))
            run.state.update(self._state, lambda state: replace(state, reply=reply))
        return verdict

    def _vault(self, run: Run) -> Vault:
        if run.session_id is None:
            raise ConfigError(
                "Pseudonyms need a session, and this run has none. See 'Sessions and tags' "
                "on your framework's page. In plain Python, pass session= to bus.run()."
            )
        return Vault(run.store, run.session_id, self._ttl)

    def _reader(self, run: Run) -> Reader:
        """Reads the values of placeholders, of the kinds that this guard pseudonymizes."""
        vault, action = self._vault(run), self._actions.of
        return lambda names: vault.read(n for n in names if action(kind_of(n)) == "pseudonymize")

    def _is_copy(self, guard: Guard) -> bool:
        return isinstance(guard, PII) and guard._redactor is self._redactor
