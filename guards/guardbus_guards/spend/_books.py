"""Reads and writes one account, immediately if the store allows and otherwise through a queue."""

from __future__ import annotations

import time
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from contextlib import suppress
from typing import Any, TypeAlias

from anyio import WouldBlock

from guardbus import Store

from ._amounts import ZERO
from ._entries import Charge, Entry, Reservation
from ._holds import LONGEST_CALL, Holds, Move, PagesNeeded
from ._ledger import Ledger
from ._pages import Shelf, delete_pages, write_page
from ._queue import Work, run_limited, take_turn
from ._tally import Tally

_FOR_GOOD = 200 * 366 * 86400  # seconds. Means "never", since a store cannot remove an expiry.
_READS = 3

# Holds kept inline before they move to a page. Moving costs more if the store needs round trips.
_CROWD_AT_ONCE = 24
_CROWD = 64

#: An update that the store could not make at once. It is made when this is awaited.
Pending: TypeAlias = Awaitable[object]


class _Unchanged(Exception):
    """Aborts an update, so that the key keeps its value and its expiry."""


class _MustLast(Exception):
    """Aborts an update, because the account has a note that must outlive its charges."""


class Books:
    """Access to one account, for one operation. `clock` returns Unix time."""

    __slots__ = ("_at_once", "_clock", "_key", "_ledger", "_nowait", "_shelf", "_store")

    def __init__(
        self, store: Store, ledger: Ledger, subject: str, clock: Callable[[], float]
    ) -> None:
        self._store, self._ledger, self._clock = store, ledger, clock
        self._key = ledger.key(subject)
        self._shelf = Shelf()
        # Looked up on the class, so that a wrapper which forwards attributes is not bypassed.
        self._nowait: Any = getattr(type(store), "update_nowait", None)
        self._at_once = False

    def post(self, entry: Reservation | Charge, patience: float) -> Pending | None:
        """Write `entry`. An update that has to be awaited may take `patience` seconds."""
        settles = isinstance(entry, Charge)
        if self._nowait and (isinstance(entry, Charge) or entry.first is None):
            try:
                tidy = self._commit_at_once(entry, None if settles else self._lifetime())
            except (WouldBlock, OSError):
                pass
            else:
                return None if tidy is None else self._follow_up(tidy, patience)
        return take_turn(self._store, self._key, entry, self, settles=settles, patience=patience)

    async def read(self) -> Tally:
        """Read the account and load its pages, unless they are replaced too fast to be read."""
        for _ in range(_READS):
            stored = await self._store.update(self._key, lambda same: same)
            tally = Tally(stored, self._ledger.window, self._now(), self._shelf)
            await self._shelf.load(self._update, pages := tally.holds.pages())
            if all(page and page.holds for page in map(self._shelf.get, pages)):
                break
        return tally

    async def edit(self, edit: Callable[[Tally], None]) -> None:
        """Apply an operator's change. If `edit` raises, nothing is written."""
        tally = await self._write([edit], self._lifetime())
        with suppress(OSError):
            await delete_pages(self._update, tally.holds.dropped)

    # The queue calls the next two methods on the `Books` of the first call in line.

    async def prepare(self, entries: Sequence[Reservation | Charge], /) -> None:
        for entry in entries:
            if isinstance(entry, Reservation) and entry.first is not None:
                await entry.first()

    async def commit(
        self, entries: Sequence[Reservation | Charge], /, *, again: bool
    ) -> Work | None:
        ttl = self._lifetime() if isinstance(entries[-1], Reservation) else None
        if again:
            undo = [Charge(each.hold_id, ZERO) for each in entries if isinstance(each, Reservation)]
            entries = [*undo, *entries]
        try:
            holds = (await self._write(entries, ttl)).holds
        except _Unchanged:
            return None
        crowded = holds.crowded(_CROWD)
        return self._tidying(holds, crowded) if crowded or holds.dropped else None

    def _commit_at_once(self, entry: Entry, ttl: float | None) -> Work | None:
        """Like `commit`, but without coroutines, which would add a tenth to the cost of a call."""
        holds: Holds

        def change(stored: Any) -> Any:
            nonlocal holds
            tally = self._changed(stored, (entry,), ttl)
            holds = tally.holds
            return tally.stored()

        try:
            self._nowait(self._store, self._key, change, ttl=ttl)
        except _Unchanged:
            return None
        except _MustLast:
            return self._commit_at_once(entry, _FOR_GOOD)
        except PagesNeeded as needed:
            self._without_waiting(self._shelf.load(self._update, needed.names))
            return self._commit_at_once(entry, ttl)
        crowded = holds.crowded(_CROWD_AT_ONCE)
        return self._tidying(holds, crowded) if crowded or holds.dropped else None

    def _tidying(self, holds: Holds, crowded: bool) -> Work:
        """Work that moves excess holds to a page and deletes old pages. It can be resumed."""
        move: Move | None = None

        async def tidy() -> None:
            nonlocal move, crowded
            if crowded and move is None:
                crowd = holds.next_to_move()
                await self._shelf.load(self._update, small := holds.small_pages(crowd))
                move = holds.plan_move(crowd, small)
            if crowded and (plan := move):
                ttl = plan.lapses and (plan.lapses + LONGEST_CALL - self._now()) / 1000
                await write_page(self._update, plan.page, ttl)
                tally = await self._write([lambda tally: tally.holds.move(plan)], None)
                holds.dropped += tally.holds.dropped
                crowded = False
            await delete_pages(self._update, holds.dropped)

        return tidy

    def _follow_up(self, tidy: Work, patience: float) -> Pending | None:
        try:
            self._without_waiting(tidy())
        except WouldBlock:
            return run_limited(tidy, patience)
        except Exception:  # The entry is written, and a later call will tidy up.
            pass
        return None

    def _without_waiting(self, steps: Coroutine[Any, Any, None]) -> None:
        """Run `steps` synchronously. They may wait only in `_update`, which raises `WouldBlock`."""
        self._at_once = True
        try:
            steps.send(None)
        except StopIteration:
            return
        finally:
            self._at_once = False
        raise AssertionError("only `_update` may wait")

    async def _update(self, key: str, change: Callable[[Any], Any], ttl: float | None) -> Any:
        if self._nowait:
            try:
                return self._nowait(self._store, key, change, ttl=ttl)
            except WouldBlock:
                if self._at_once:
                    raise
        return await self._store.update(key, change, ttl=ttl)

    async def _write(self, entries: Sequence[Entry], ttl: float | None) -> Tally:
        """Apply `entries` and return the tally that was written. Raises `_Unchanged`."""
        tallies: list[Tally] = []

        def change(stored: Any) -> Any:
            tallies[:] = [self._changed(stored, entries, ttl)]
            return tallies[0].stored()

        while True:
            try:
                await self._update(self._key, change, ttl)
                return tallies[0]
            except _MustLast:
                ttl = _FOR_GOOD
            except PagesNeeded as needed:
                await self._shelf.load(self._update, needed.names)

    def _changed(self, stored: Any, entries: Sequence[Entry], ttl: float | None) -> Tally:
        now = self._now()
        tally, changed = Tally(stored, self._ledger.window, now, self._shelf), False
        for entry in entries:
            changed |= entry(tally) is not False
            if isinstance(entry, Reservation | Charge):
                entry.written = time.time_ns() // 1000, now / 1000
        if not changed:
            raise _Unchanged
        if tally.notes and tally.lasts() and ttl not in (None, _FOR_GOOD):
            raise _MustLast
        return tally

    def _lifetime(self) -> float | None:
        return self._ledger.lifetime(self._now())

    def _now(self) -> int:
        return int(self._clock() * 1000)
