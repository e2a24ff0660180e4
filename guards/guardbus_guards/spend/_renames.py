"""Detects that a ledger was renamed, and moves its accounts to the new ledger.

Two keys cannot be updated atomically, so an account moves in three steps that are each safe to
repeat. First, the old account packs its charges into a parcel, stored as the note `giving`. Second,
the new account adds those charges, and stores the parcel's id as the note `took-<old ledger>`.
Third, the old account deletes its note.
"""

from __future__ import annotations

import logging
import os
import time
from collections.abc import Callable, Collection
from decimal import Decimal
from zlib import crc32

from guardbus import ConfigError, Store
from guardbus.stores import keys_after

from ._account import Account, checked_store
from ._books import Books
from ._ledger import Ledger, split_key
from ._queue import run_limited
from ._tally import Tally

_LOOK_SECONDS = 1.0


class Lookout:
    """Warns once if `ledger` is new and its meter has spending in a ledger outside `in_use`."""

    def __init__(self, ledger: Ledger, in_use: Collection[str]) -> None:
        self._ledger, self._in_use = ledger, in_use
        self.done = False

    async def look(self, store: Store) -> None:
        """Concurrent calls must each look, because the first write makes the ledger seem old."""

        async def find() -> None:
            if not await keys_after(store, self._ledger.key(""), "", 1):
                others.extend(await self._others(store))

        others: list[str] = []
        if not self.done:
            await run_limited(find, _LOOK_SECONDS)  # A warning is not worth failing a call for.
        if others and not self.done:
            logging.getLogger("guardbus").warning(
                "SpendCap starts the empty ledger %r, but the same meter has spending in %s. If "
                "the cap was renamed, what was spent no longer counts. To carry it over, run this, "
                "with --namespace if the bus has one: "
                "guardbus spend STORE carry %r %r",
                *(self._ledger.name, " and ".join(map(repr, others)), others[0], self._ledger.name),
            )
        self.done = True

    async def _others(self, store: Store) -> list[str]:
        prefix, after, names = self._ledger.meter_prefix(), "", []
        while page := await keys_after(store, prefix, after, 1):
            other = Ledger.named(split_key(page[0])[0])
            if other.meter == self._ledger.meter and other.name not in self._in_use:
                names.append(other.name)
            after = other.key("").removesuffix("|") + "}"  # past all of its accounts
        return names


async def carry_over(
    store: Store, old: str, new: str, *, clock: Callable[[], float] | None = None
) -> list[Account]:
    """Move the charges and the accounts' own limits from one ledger to another.

    The charges are added to what the new ledger already has. Open holds stay in the old ledger
    until their calls end. They also count in the new ledger, as a single hold, until you call this
    function again. A move is safe to interrupt and to repeat, but run only one at a time.

    :param store: The store that has the ledgers, such as `bus.store`.
    :param old: The old ledger's name, as in `Account.ledger`.
    :param new: The new ledger's name.
    :param clock: A function that returns Unix time. Pass `bus.now` if the bus has its own clock.
    :return: The accounts of the new ledger that were moved.
    :raises ConfigError: If a name is not a ledger's name, the names are equal, the old ledger has
        no accounts, or the two ledgers differ in the number or order of the names in `per`.
    """
    store, source, target = checked_store(store), Ledger.named(old), Ledger.named(new)
    if old == new:
        raise ConfigError("The old and the new ledger are the same. Give two different names.")
    if not _same_owners(source, target):
        raise ConfigError(
            f"The accounts of {old!r} cannot be moved to {new!r}, since per= differs. Enter the "
            "spending in the new accounts with `guardbus spend STORE adjust` instead."
        )
    mark, clock = f"{crc32(old.encode()):08x}", clock or time.time
    subjects = {split_key(key)[1] for key in await store.keys(source.key(""))}
    # An old account vanishes when its holds are released, but its `carried-` hold must go too.
    for key in await store.keys(target.key("")):
        if f"took-{mark}" in (await Books(store, target, split_key(key)[1], clock).read()).notes:
            subjects.add(split_key(key)[1])
    if not subjects:
        raise ConfigError(
            f"The ledger {old!r} has no accounts. Check its spelling, and the namespace."
        )
    for subject in sorted(subjects):
        books = Books(store, source, subject, clock), Books(store, target, subject, clock)
        if await _carry(*books, mark):
            await _carry(*books, mark)
    return [Account(store, target, subject, clock) for subject in sorted(subjects)]


def _same_owners(old: Ledger, new: Ledger) -> bool:
    """Whether each account keeps its meaning. A tag may be renamed, but may not change position."""
    return len(old.per) == len(new.per) and all(
        before == after or after not in old.per
        for before, after in zip(old.per, new.per, strict=True)
    )


async def _carry(old: Books, new: Books, mark: str) -> bool:
    """Move one parcel. True if it was left by an earlier try, and so there may be more."""
    fresh, parcel, held = os.urandom(8).hex(), "", Decimal(0)

    def pack(tally: Tally) -> None:
        nonlocal parcel, held
        if "giving" not in tally.notes:
            charges = [f"{lapses or ''}/{amount!s}" for lapses, amount in tally.take_charges()]
            limits = tally.code_limit, tally.notes.pop("limit", "")
            tally.notes["giving"] = ";".join([fresh, *limits, *charges])
        parcel, held = tally.notes["giving"], tally.holds.total()

    def unpack(tally: Tally) -> None:
        parcel_id, code_limit, own_limit, *charges = parcel.split(";")
        if tally.notes.get(f"took-{mark}") != parcel_id:
            tally.notes[f"took-{mark}"] = parcel_id
            pairs = (charge.split("/") for charge in charges)
            tally.put_charges((int(at) if at else None, Decimal(amount)) for at, amount in pairs)
            tally.code_limit = tally.code_limit or code_limit
            if own_limit:
                tally.notes.setdefault("limit", own_limit)
        tally.holds.release(f"carried-{mark}")
        if held:
            tally.hold(f"carried-{mark}", held)

    def finish(tally: Tally) -> None:
        if tally.notes.get("giving") == parcel:
            del tally.notes["giving"]

    await old.edit(pack)
    await new.edit(unpack)
    await old.edit(finish)
    return not parcel.startswith(fresh)
