"""The guard: which runs it records, what it is shown, and when a turn is written."""

from __future__ import annotations

import hashlib
import json
import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TypeAlias

from guardbus import (
    Bus,
    ConfigError,
    Guard,
    GuardOptions,
    Input,
    Memory,
    ModelCall,
    ModelResult,
    Outcome,
    Output,
    Record,
    Run,
    Settlement,
    ToolBatch,
    ToolCall,
    ToolResult,
)
from guardbus.observers import LineFile

from . import _content as content
from ._content import Data
from ._repeats import Repeats
from ._steps import Turn, moment
from ._tool_steps import step_for_call, step_for_result
from ._transcriber import step_for_output, step_for_reply, transcribe
from ._verdicts import Place

VERSION = 1

_Chain: TypeAlias = tuple[tuple[str, str, bool], ...]  # as from `guardbus.replay.fingerprints`

_encode = json.JSONEncoder(separators=(",", ":"), default=str, check_circular=False).encode


@dataclass(frozen=True)
class _State:
    #: By file. None for a run that is not in the sample.
    turns: dict[object, Turn | None] = field(default_factory=dict)


class Recorder(Guard):
    """Appends each turn to a file, with the verdicts that the whole chain gave.

    `guardbus replay` and `guardbus bench` read the file. The recorder stores content as the guards
    before it left the content, so put it after `PII` and before `pii.reveal(...)`. It never changes
    a verdict, delays a stream or fails a run. If a write fails, the lost turn is logged.

    :param path: the file to append to. A new file can be read only by its owner
    :param sample: the share of sessions to record, above 0 and up to 1. A replay of a sample
        undercounts any spend cap that spans several sessions
    :raises ConfigError: if the file cannot be written or `sample` is out of range.
        `Bus(...)` raises the same error if the recorder comes after `pii.reveal(...)`
    """

    guard_options = GuardOptions(shadow=True)
    records_traffic = True

    def __init__(self, path: str | os.PathLike[str], *, sample: float = 1.0) -> None:
        if isinstance(sample, bool) or not isinstance(sample, int | float) or not 0 < sample <= 1:
            raise ConfigError("sample= takes a number above 0 and up to 1, such as 0.1 for 10%.")
        self._sample = sample
        self._file = LineFile(path, kind="traffic")
        self._key = str(self._file.path)
        self._repeats = Repeats(self._file.path)
        self._revealers: set[str] = set()
        self._chains: list[_Chain] = []  # one entry, in a list so that `.using()` copies share it

    def describe_settings(self) -> Mapping[str, object]:
        sample = f"{self._sample:g} of sessions, so a replay undercounts caps"
        return {"path": self._key, "sample": sample if self._sample < 1 else None}

    def on_install(self, bus: Bus, /) -> None:
        options = self.guard_options
        if not options.shadow or options.tools is not None:
            raise ConfigError(
                "A Recorder is always a shadow guard and sees every tool. Remove shadow= and "
                "tools= from its .using()."
            )
        if sum(_name_of(guard) == _name_of(self) for guard in bus.guards) > 1:
            raise ConfigError('Two Recorders need two names. Rename one with .using(name="...").')
        if sum(isinstance(each, Recorder) and each._key == self._key for each in bus.guards) > 1:
            raise ConfigError("Two Recorders would write each turn to one file twice. Remove one.")
        enforced = [g for g in bus.guards if g is self or not g.guard_options.shadow]
        earlier = {guard.masking for guard in enforced[: enforced.index(self)]}
        if "reveals" in earlier:
            raise ConfigError(
                "A Recorder after reveal() would store the real values. Put the Recorder "
                "before reveal(), as in Bus([pii, Recorder(...), pii.reveal(...)])."
            )
        if "hides" in earlier:
            self._revealers.update(_name_of(g) for g in enforced if g.masking == "reveals")
        self._note_chain(bus)

    def on_start(self, run: Run, /) -> None:
        self._turn(run)

    def on_input(self, event: Input, run: Run, /) -> None:
        if turn := self._turn(run):
            turn.begin("input", run.now()).see(_of_input, event)

    def on_memory(self, event: Memory, run: Run, /) -> None:
        if turn := self._turn(run):
            turn.begin("memory", run.now()).see(_of_memory, event)

    def before_model(self, call: ModelCall, run: Run, /) -> None:
        if turn := self._turn(run):
            turn.begin("model", run.now()).see(content.of_request, call)

    def after_model(self, result: ModelResult, run: Run, /) -> None:
        if turn := self._turn(run):
            step_for_reply(turn, run.now()).see(_of_reply, result)

    def on_output(self, event: Output, run: Run, /) -> None:
        if turn := self._turn(run):
            step_for_output(turn, run.now()).see(_of_output, event)

    def before_batch(self, batch: ToolBatch, run: Run, /) -> None:
        """Does nothing. The hook's hop in the record shows that the batch reached the recorder."""

    def before_tool(self, call: ToolCall, run: Run, /) -> None:
        if turn := self._turn(run):
            step_for_call(turn, call, run.now()).see(content.of_call, call)

    def after_tool(self, result: ToolResult, run: Run, /) -> None:
        if turn := self._turn(run):
            step_for_result(turn, result.call, run.now()).see(content.of_result, result)

    def settle(self, settlement: Settlement, run: Run, /) -> None:
        """Does nothing. Having the hook makes the bus write a record for each attempt."""

    def on_record(self, record: Record, subject: object, run: Run, /) -> None:
        if record.hook != "on_end" and (turn := self._turn(run)):
            transcribe(turn, record, subject)
            if record.namespace:
                turn.data["namespace"] = record.namespace

    def on_end(self, outcome: Outcome, run: Run, /) -> None:
        if not (turn := self._turn(run)):
            return
        data = turn.finished(outcome, run.tools, moment(run.now()))
        if turn.caller and turn.caller.is_open and turn.caller.turn.is_open:
            turn.caller.runs.append(data)
            return
        try:
            self._write(data, run)
        except (OSError, ValueError) as error:
            reason = getattr(error, "strerror", None) or type(error).__name__
            logging.getLogger("guardbus").error("%r lost a turn: %s.", self, reason)

    def __repr__(self) -> str:
        return f"Recorder({self._key!r})"

    def _note_chain(self, bus: Bus) -> None:
        from guardbus.replay import fingerprints  # slow to import, since it needs pydantic

        chain = tuple(fingerprints(bus))
        self._chains[:] = [_merged(self._chains[0], chain) if self._chains else chain]

    def _write(self, data: Data, run: Run) -> None:
        session, first = run.session_id, (data["steps"] or [{}])[0]
        written = self._repeats.shorten(session, run.id, first) if session else None
        sample = {"sample": self._sample} if self._sample < 1 else {}
        self._file.append(_encode({"version": VERSION, **data, **sample}))
        if session and written:
            self._repeats.remember(session, written)

    def _turn(self, run: Run) -> Turn | None:
        turns = run.state.get(_State).turns
        if self._key not in turns:
            turns[self._key] = self._begin(run) if self._is_sampled(run) else None
        return turns[self._key]

    def _begin(self, run: Run) -> Turn:
        parent = run.parent and run.parent.state.get(_State).turns.get(self._key)
        data = {"run": run.id, "at": moment(run.now()), "chain": self._chains[0]} | content.given(
            session=run.session_id, tags=run.tags, resumed=run.resumed, can_ask=run.can_ask
        )
        place = Place(_name_of(self), self._revealers)
        return Turn(data, parent.calling() if parent else None, place)

    def _is_sampled(self, run: Run) -> bool:
        """Decided by a hash, so that every process picks the same sessions."""
        if self._sample == 1:
            return True
        name = (run.session_id or run.root.id).encode(errors="surrogatepass")
        return int.from_bytes(hashlib.sha256(name).digest()[:8]) < self._sample * 2**64


def _merged(old: _Chain, new: _Chain) -> _Chain:
    """One description for two buses that share a recorder, which cannot tell their runs apart.

    A guard on which the buses disagree gets no hash, so a replay never takes it for unchanged.
    """
    shared = [each for each in old if each in new]
    if shared != [each for each in new if each in old]:
        shared = []
    merged = {each[0]: each if each in shared else (each[0], "", each[2]) for each in (*old, *new)}
    return tuple(merged.values())


def _name_of(guard: Guard) -> str:
    return guard.guard_options.name or type(guard).__name__


def _of_input(event: Input) -> Data:
    return {"messages": [content.of_message(message) for message in event.messages]}


def _of_memory(event: Memory) -> Data:
    return {"history": content.of_history(event.messages)}


def _of_reply(result: ModelResult) -> Data:
    return content.of_words(result) | content.given(
        calls=[content.of_call(call) for call in result.tool_calls]
    )


def _of_output(event: Output) -> Data:
    return content.of_words(event) | {"final": event.final}
