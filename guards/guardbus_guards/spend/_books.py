"""Reads and writes one account: at once if the store can, and otherwise through its queue."""

from __future__ import annotations

from collections.abc import Awaitable, Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from decimal import Decimal
from functools import partial
from typing import Any, TypeAlias

from anyio import WouldBlock

from guardbus import Store

from ._amounts import ZERO, add, subtract
from ._holds import LONGEST_CALL, Holds, PagesNeeded
from ._ledger import Ledger
from ._pages import Shelf, delete_pages, write_page
from ._queue import Work, take_turn
from ._tally import Tally

_FOR_GOOD = 200 * 366 * 86400  # seconds. A store cannot take an expiry back.
_READS = 3

#: An update that the store could not make at once. It is made when this is awaited.
Pending: TypeAlias = Awaitable[None]


@dataclass(slots=True)
class Reservation:
    """Holds `most`, or else all that is left if that is `least` or more.

    Afterwards `held` is the amount, or None for a refusal, with `committed` and `limit` as it found
    them. `first` is awaited before it is written.
    """

    hold_id: str
    least: Decimal
    most: Decimal
    code_limit: Decimal
    ask_above: Decimal | None
    first: Callable[[], Awaitable[None]] | None = None
    held: Decimal | None = None
    committed: Decimal = ZERO
    limit: Decimal = ZERO
    needs_approval: bool = False

    def __call__(self, tally: Tally) -> bool:
        own = tally.own_limit()
        self.limit = self.code_limit if own is None else own
        self.committed, self.held = tally.committed(), None
        left = subtract(self.limit, self.committed)
        fits, above = self.least <= left, self.ask_above
        self.needs_approval = fits and above is not None and add(self.committed, self.most) > above
        if not fits or self.needs_approval:
            return False
        self.held = self.most if self.most <= left else left
        tally.hold(self.hold_id, self.held)
        tally.code_limit = str(self.code_limit)
        return True


@dataclass(slots=True)
class Charge:
    """Turns a hold into a charge of `cost`, or of its own amount. A repeat changes nothing."""

    hold_id: str
    cost: Decimal | None
    charged: Decimal = ZERO

    def __call__(self, tally: Tally) -> bool:
        if (held := tally.holds.release(self.hold_id)) is None:
            return False
        self.charged = held if self.cost is None else self.cost
        tally.charge(self.charged)
        return True


#: Changes a tally, or gives False if it did not. It may be called again, on a fresh one.
Entry: TypeAlias = Callable[[Tally], bool | None]


class _Unchanged(Exception):
    """Leaves the key as it is, with its expiry."""


class _MustLast(Exception):
    """The account may not expire when its charges do."""


class Books:
    """One use of one account. `clock` gives Unix time."""

    __slots__ = ("_clock", "_key", "_ledger", "_shelf", "_store")

    def __init__(
        self, store: Store, ledger: Ledger, subject: str, clock: Callable[[], float]
    ) -> None:
        self._store, self._ledger, self._clock = store, ledger, clock
        self._key = ledger.key(subject)
        self._shelf = Shelf()

    def post(self, entry: Reservation | Charge, patience: float) -> Pending | None:
        """Write `entry`. An update that has to be awaited may take `patience` seconds."""
        settles = isinstance(entry, Charge)
        if isinstance(entry, Charge) or entry.first is None:
            try:
                self._write_at_once(entry, None if settles else self._lifetime())
                return None
            except (WouldBlock, OSError, PagesNeeded):
                pass
        return take_turn(self._store, self._key, entry, self, settles=settles, patience=patience)

    async def read(self) -> Tally:
        """With its pages at hand, unless they are replaced faster than they can be read."""
        for _ in range(_READS):
            tally = self._parse(await self._store.update(self._key, lambda same: same))
            await self._shelf.load(self._store, pages := tally.holds.pages())
            if all(page and page.holds for page in map(self._shelf.get, pages)):
                break
        return tally

    async def edit(self, edit: Callable[[Tally], None]) -> None:
        """For operators. If `edit` raises, nothing is written."""
        tally = await self._write([edit], self._lifetime())
        await delete_pages(self._store, tally.holds.dropped)

    # What the queue asks of the call that is first in line.

    async def prepare(self, entries: Sequence[Reservation | Charge], /) -> None:
        for entry in entries:
            if isinstance(entry, Reservation) and entry.first is not None:
                await entry.first()

    async def commit(self, entries: Sequence[Reservation | Charge], /) -> Work | None:
        reserves = isinstance(entries[-1], Reservation)
        with suppress(_Unchanged):
            holds = (await self._write(entries, self._lifetime() if reserves else None)).holds
            if holds.untidy():
                return partial(self._tidy, holds)
        return None

    async def _tidy(self, holds: Holds) -> None:
        """Delete the pages that are done with, and move a crowd of holds to a new one."""
        await delete_pages(self._store, holds.dropped)
        if not holds.crowded():
            return
        await self._shelf.load(self._store, small := holds.small_pages())
        move = holds.plan_move(small)
        ttl = move.lapses and (move.lapses + LONGEST_CALL - self._now()) / 1000
        await write_page(self._store, move.page, ttl)
        tally = await self._write([lambda tally: tally.holds.move(move)], None)
        await delete_pages(self._store, tally.holds.dropped)

    def _write_at_once(self, entry: Entry, ttl: float | None) -> None:
        def change(stored: Any) -> Any:
            tally = self._changed(stored, (entry,), ttl)
            if tally.holds.untidy():  # That takes more than one update.
                raise WouldBlock
            return tally.stored()

        try:
            self._update_nowait(change, ttl)
        except _Unchanged:
            pass
        except _MustLast:
            self._write_at_once(entry, _FOR_GOOD)

    async def _write(self, entries: Sequence[Entry], ttl: float | None) -> Tally:
        """Gives what was written. Raises `_Unchanged`."""
        tallies: list[Tally] = []

        def change(stored: Any) -> Any:
            tallies[:] = [self._changed(stored, entries, ttl)]
            return tallies[0].stored()

        while True:
            try:
                try:
                    self._update_nowait(change, ttl)
                    return tallies[0]
                except WouldBlock:
                    pass
                await self._store.update(self._key, change, ttl=ttl)
                return tallies[0]
            except _MustLast:
                ttl = _FOR_GOOD
            except PagesNeeded as needed:
                await self._shelf.load(self._store, needed.names)

    def _update_nowait(self, change: Callable[[Any], Any], ttl: float | None) -> None:
        # Looked up on the class, so that a wrapper which forwards attributes is not gone round.
        if (update_nowait := getattr(type(self._store), "update_nowait", None)) is None:
            raise WouldBlock
        update_nowait(self._store, self._key, change, ttl=ttl)

    def _changed(self, stored: Any, entries: Sequence[Entry], ttl: float | None) -> Tally:
        tally, changed = self._parse(stored), False
        for entry in entries:
            changed |= entry(tally) is not False
        if not changed:
            raise _Unchanged
        if tally.notes and tally.lasts() and ttl not in (None, _FOR_GOOD):
            raise _MustLast
        return tally

    def _parse(self, stored: object) -> Tally:
        return Tally(stored, self._ledger.window, self._now(), self._shelf)

    def _lifetime(self) -> float | None:
        return self._ledger.lifetime(self._now())

    def _now(self) -> int:
        return int(self._clock() * 1000)
