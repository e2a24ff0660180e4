"""A ledger whose name has changed: noticing that, and carrying its accounts over.

Two keys cannot change together, so an account moves in three steps that are each safe to repeat.
The old one packs its charges into a note, `giving`. The new one adds them, and notes the parcel's
id under `took-<old ledger>`. Then the old one drops its note.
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
from ._queue import attempt
from ._tally import Tally

_LOOK_SECONDS = 1.0


class Lookout:
    """Warns, once, if `ledger` is new and its meter has a live one that is not among `in_use`."""

    def __init__(self, ledger: Ledger, in_use: Collection[str]) -> None:
        self._ledger, self._in_use = ledger, in_use
        self.done = False

    async def look(self, store: Store) -> None:
        """Calls that come together each look, since the first of them to write hides the answer."""

        async def find() -> None:
            if not await keys_after(store, self._ledger.key(""), "", 1):
                others.extend(await self._others(store))

        others: list[str] = []
        if not self.done:
            await attempt(find, _LOOK_SECONDS)  # A warning is not worth failing a call for.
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
    """Move the spending and the set limits of the ledger `old` into the ledger `new`.

    The names are as `Account.ledger` gives them. What `new` has already is kept. Open holds stay
    in `old`, where their calls will settle, and count in `new` as one hold until this is run
    again. It can be repeated, and is safe to interrupt. `clock` is as for `accounts`.

    Gives the accounts of `new` that it carried. Raises `ConfigError` if a name is not a ledger's,
    `old` has no accounts, or the two ledgers differ in the number or order of `per`.
    """
    store, source, target = checked_store(store), Ledger.named(old), Ledger.named(new)
    if old == new:
        raise ConfigError("The old and the new ledger are the same. Give two different names.")
    if not _has_places(source, target):
        raise ConfigError(
            f"The accounts of {old!r} have no place in {new!r}, since per= differs. Open the new "
            "accounts with adjust instead."
        )
    mark, clock = f"{crc32(old.encode()):08x}", clock or time.time
    subjects = {split_key(key)[1] for key in await store.keys(source.key(""))}
    for key in await store.keys(target.key("")):  # whose old holds have all been released since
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


def _has_places(old: Ledger, new: Ledger) -> bool:
    """Whether each account keeps its meaning. A tag may have been renamed, but not moved."""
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
