"""Reads a recording, plays it through one chain or two, and builds the result."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from guardbus._bus.bus import Bus
from guardbus._engine.context import calling
from guardbus._formats.files import FilePath, matching_files
from guardbus._types.errors import ConfigError
from guardbus.stores import Store
from guardbus.stores._open import open_existing

from ._chain import ReplayChain
from ._events import settlement_of
from ._format import Line
from ._notes import notes_on
from ._result import Result, Spending
from ._run import RunReplay
from ._scratch import Conversation, Pasts, ScratchStore
from ._spool import Spool, conversation_of
from ._state import Stage, Tally
from ._tally import Changes, Deviations, Totals
from ._timeline import Job, Timeline
from ._untested import Comparison

Progress: TypeAlias = Callable[[int, int | None], object]

_KINDS = ("ledger", "model_calls", "tokens", "tool_calls")


async def replay(
    bus: Bus,
    path: FilePath | Iterable[FilePath],
    *,
    against: Bus | None = None,
    seed: FilePath | Store | None = None,
    remote: bool = False,
    content: bool = False,
    progress: Progress | None = None,
) -> Result:
    """Play recorded traffic through the guards of a bus, and report what would change.

    No model or tool is called. The store, approver, observers, listeners and recorders of the bus
    are not used. A damaged line is skipped, and named in `Result.damage`. A guard that crashes does
    not make this function raise: call `Result.breaches` to learn whether the chain passed. If
    just one hook times out, the traffic is played a second time, unless `remote` is true.

    :param bus: the bus whose guards judge the traffic
    :param path: a file that `Recorder` wrote, a pattern such as `"traffic.jsonl*"`, or a list of
        files and patterns
    :param against: a bus to compare with, instead of the recorded verdicts
    :param seed: a store, or its path or URL, whose ledgers and state the replay starts from. The
        store is only read
    :param remote: whether to run the guards that call a remote service. If false, these guards
        repeat their recorded verdicts
    :param content: whether each change includes the text or the arguments that it is about
    :param progress: called as `progress(done, total)` with numbers of turns. `total` is `None`
        while the files are being read
    :return: the changed verdicts, the spending, and what the replay could not test
    :raises ConfigError: if a file or the seed cannot be read, a file is in a newer format, or the
        files hold no turn
    """
    for given in (bus, against or bus):
        if not isinstance(given, Bus):
            raise ConfigError(f"replay() takes a Bus, not {type(given).__name__}.")
    one = isinstance(path, str | os.PathLike) or not isinstance(path, Iterable)
    if not (files := matching_files([path] if one else path)):  # type: ignore[arg-type, list-item]
        raise ConfigError("replay() has no file to read. Pass a file that Recorder wrote.")
    report = progress or (lambda done, total: None)
    with ExitStack() as stack:
        store = _opened(seed, stack)
        spool = stack.enter_context(closing(Spool()))
        await spool.read(files, lambda done: report(done, None))
        player = _Player(spool, store, remote, report, spool.turns * (2 if against else 1))
        result, timeouts = await _compare(player, bus, against, content)
        # Hooks run one at a time, so a pause of the whole process makes exactly one of them late.
        # A guard that is really slow is late again. A remote service is not made to work twice.
        if len(timeouts) == 1 and not remote:
            result, _ = await _compare(replace(player, done=0), bus, against, content)
            note = f"{timeouts[0]} timed out on one event, so the traffic was played a second time."
            return replace(result, notes=[*result.notes, note])
        return result


async def _compare(
    player: _Player, bus: Bus, against: Bus | None, content: bool
) -> tuple[Result, list[str]]:
    """The result of playing the traffic, and the guard of each hook that timed out."""
    spool = player.spool
    before, after, old = Totals(bus.guards), Totals(bus.guards), Deviations()
    old_chain = await player.play(against, old, before) if against else None
    found = Changes(old.baseline, content=content)
    chain = await player.play(bus, found, after, None if against else before)
    keys = {*before.amounts, *after.amounts}
    spending = [
        Spending(*key, *(each.amounts.get(key, Decimal()) for each in (before, after)))  # type: ignore[arg-type]
        for key in sorted(keys, key=lambda key: (_KINDS.index(key[0]), key[1]))
    ]
    has_caps = any(each.kind == "ledger" for each in spending)
    comparison = Comparison(spool.evidence, chain, old_chain, found.changes)
    notes = notes_on(
        found, comparison, sample=spool.sample, empty_ledgers=has_caps and player.seed is None
    )
    failures = list(chain.failures())
    if old_chain:
        failures += [f"In the chain to compare with, {each}" for each in old_chain.failures()]
    result = Result(
        changes=found.changes,
        untested=list(comparison.untested()),
        failures=failures,
        spending=spending,
        turns=spool.turns,
        conversations=spool.conversations(),
        since=spool.since or 0,
        until=spool.until or 0,
        notes=list(notes),
        unknown=dict(+found.unknowns),
        damage=list(spool.damage.messages()),
        torn=spool.damage.torn,
        malformed=spool.damage.malformed,
    )
    return result, chain.timeouts + (old_chain.timeouts if old_chain else [])


def _opened(seed: FilePath | Store | None, stack: ExitStack) -> Store | None:
    if isinstance(seed, str | os.PathLike):
        store: Any = open_existing(os.fspath(seed))
        return stack.enter_context(closing(store))  # type: ignore[no-any-return]
    if not isinstance(seed, Store | None):
        raise ConfigError("seed= takes a store's path or URL, or a Store such as bus.store.")
    return seed


@dataclass(slots=True)
class _Player:
    spool: Spool
    seed: Store | None
    remote: bool
    progress: Progress
    total: int
    done: int = 0

    async def play(
        self, bus: Bus, tally: Tally, spent: Totals, spent_then: Totals | None = None
    ) -> ReplayChain:
        """Play every turn through `bus`. The recorded attempts are added to `spent_then`."""
        timeline, pasts = Timeline(), Pasts()
        store = ScratchStore(lambda: timeline.real_time)
        if self.seed is not None:
            await store.seed(self.seed)
        chain = ReplayChain(bus, store, timeline, spent.add, remote=self.remote)
        stage = Stage(chain, timeline, tally)
        conversations: dict[str, Conversation] = {}

        async def play_turn(line: Line) -> None:
            calling.set(None)  # the replay itself may have been started by a guarded tool
            if (key := conversation_of(line)) not in conversations:
                conversations[key] = Conversation(key, self.spool.length_of(key))
            conversation = conversations[key]
            past = pasts.of(conversation)
            player = RunReplay(stage, line, conversation, past)
            await player.play()
            conversation.turns_left -= 1
            if conversation.turns_left:
                pasts.keep(conversation, past, player.run.added if chain.reads_history else ())
            else:
                pasts.drop(conversations.pop(key))
                store.forget(line.namespace, line.session or "")

        def jobs() -> Iterator[Job]:
            for line in self.spool.in_order():
                for turn, step, attempt in line.attempts() if spent_then else ():
                    assert spent_then is not None
                    spent_then.add(settlement_of(turn, step, attempt), attempt.charged or {})
                yield line.at, partial(play_turn, line)
                self.done += 1
                self.progress(self.done, self.total)

        await timeline.run(jobs())
        return chain
