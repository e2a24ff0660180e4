"""Lets an operator read and change accounts."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache
from typing import TypeAlias

from guardbus import ConfigError, Store

from ._amounts import ZERO, Number, plain, setting, subtract
from ._books import Books
from ._ledger import PREFIX, Ledger, split_key, subject_of
from ._tally import Tally

#: The owner of an account: one value for each name in `per`.
Subject: TypeAlias = str | int | tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Hold:
    """An amount that is set aside for a call in progress, or for a call whose process crashed.

    :ivar id: The hold's id, which `Account.release` takes.
    :ivar amount: The amount that is set aside.
    :ivar made: When the hold was made, in UTC.
    """

    id: str
    amount: Decimal
    made: datetime


@dataclass(frozen=True, slots=True)
class Balance:
    """The state of an account at one moment.

    Both `used` and `held` count against `limit`.

    :ivar limit: The account's own limit, or else the cap's limit. An account from `accounts()` has
        the limit that applied to its last allowed call, or `None` if there was no such call.
    :ivar used: The total of the charges that still count.
    :ivar held: The total of the open holds.
    :ivar remaining: How much can still be spent, never below 0. It is `None` if `limit` is `None`.
    :ivar holds: The open holds, oldest first.
    """

    limit: Decimal | None
    used: Decimal
    held: Decimal
    remaining: Decimal | None
    holds: tuple[Hold, ...]


class Account:
    """The spending of one subject, such as a customer, in one ledger.

    Get an account from `SpendCap.account` or `accounts`. Every method reads or writes the store, so
    a change applies to all processes.
    """

    def __init__(
        self,
        store: Store,
        ledger: Ledger,
        subject: str,
        clock: Callable[[], float],
        limit: Decimal | None = None,
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._subject = subject
        self._clock = clock
        self._limit = limit

    @property
    def ledger(self) -> str:
        """The ledger's name, such as `issue_refund.amount,per=customer,window=30d`."""
        return self._ledger.name

    @property
    def subject(self) -> str:
        """The account's owner: a tag's value, a session's id or a run's id.

        The subject is empty if the cap has `per=None`. Several values are joined by `/`, and a `%`
        or `/` inside one of them is written as `%25` or `%2F`.
        """
        return self._subject

    async def balance(self) -> Balance:
        """Read the account's current state.

        :return: The limit, the amounts used and held, and the open holds.
        """
        tally = await self._books().read()
        known = (
            tally.own_limit(),
            self._limit,
            Decimal(tally.code_limit) if tally.code_limit else None,
        )
        limit = next((each for each in known if each is not None), None)
        committed = tally.committed()
        return Balance(
            limit=limit,
            used=_tidy(tally.used),
            held=_tidy(subtract(committed, tally.used)),
            remaining=None if limit is None else _tidy(max(subtract(limit, committed), ZERO)),
            holds=tuple(
                Hold(hold_id, _tidy(amount), datetime.fromtimestamp(made // 1000, UTC))
                for hold_id, amount, made in sorted(tally.holds, key=lambda hold: hold[2])
            ),
        )

    async def adjust(self, by: Number) -> None:
        """Add a charge, or take an amount back.

        :param by: The amount to charge, which may take the account over its limit. A negative
            amount is taken off the oldest charges.
        :raises ConfigError: If `by` is not a number, or would take back more than is used.
        """
        amount = setting(by, "An adjustment", signed=True)

        def edit(tally: Tally) -> None:
            if amount >= 0:
                tally.charge(amount)
            elif amount.copy_abs() <= tally.used:
                tally.credit(amount.copy_abs())
            else:
                raise ConfigError(
                    f"Cannot give back {plain(amount.copy_abs())}, since only {plain(tally.used)} "
                    "is used. Give back less, or release a hold."
                )

        await self._books().edit(edit)

    async def release(self, hold_id: str) -> None:
        """Remove a hold without charging it.

        Use this after a crash, when you know that the hold's call cost nothing.

        :param hold_id: The id of one of the holds in `Balance.holds`.
        :raises ConfigError: If the account has no such hold.
        """

        def edit(tally: Tally) -> None:
            if tally.holds.release(hold_id) is None:
                raise ConfigError(f"There is no hold {hold_id!r}. Its call may have ended already.")

        await self._books().edit(edit)

    async def reset(self) -> None:
        """Remove all of the account's charges and holds.

        A limit from `set_limit` stays. Calls that are in progress will not be charged.
        """
        await self._books().edit(Tally.clear)

    async def set_limit(self, limit: Number | None) -> None:
        """Give this account its own limit, in place of the cap's limit.

        The limit applies from the next call, in every process, until it is changed again.

        :param limit: The new limit, or `None` to restore the cap's limit.
        :raises ConfigError: If `limit` is not a number of 0 or more.
        """
        amount = None if limit is None else setting(limit, "The limit")

        def edit(tally: Tally) -> None:
            tally.notes.pop("limit", None)
            if amount is not None:
                tally.notes["limit"] = plain(amount)

        await self._books().edit(edit)

    def _books(self) -> Books:
        return Books(self._store, self._ledger, self._subject, self._clock)

    def __repr__(self) -> str:
        return f"<Account in {self.ledger}>"


async def accounts(
    store: Store, *, subject: Subject | None = None, clock: Callable[[], float] | None = None
) -> list[Account]:
    """List the accounts that have spending or their own limit.

    :param store: The store to read, such as `bus.store`.
    :param subject: If given, return this subject's account in each ledger, even if the account is
        empty. For a cap with several names in `per`, pass a tuple or the form of `Account.subject`.
    :param clock: A function that returns Unix time. Pass `bus.now` if the bus has its own clock.
    :return: The accounts, sorted by ledger and subject.
    :raises ConfigError: If `store` is not a store.
    """
    found = {split_key(key) for key in await checked_store(store).keys(PREFIX)}
    ledger = cache(Ledger.named)
    if subject is not None:
        values = values_of(subject)
        whose = subject_of(values)
        sizes = {len(values), whose.count("/") + 1} if len(values) == 1 else {len(values)}
        found = {(name, whose) for name, _ in found if len(ledger(name).per) in sizes}
    clock = clock or time.time
    return [Account(store, ledger(name), whose, clock) for name, whose in sorted(found)]


def values_of(subject: Subject | None) -> list[str]:
    if subject is None or subject == "":
        return []
    return list(map(str, subject if isinstance(subject, (tuple, list)) else [subject]))


def checked_store(store: object) -> Store:
    if not isinstance(store, Store):
        raise ConfigError("This function takes a store: bus.store, or open_store(path_or_url).")
    return store


def _tidy(amount: Decimal) -> Decimal:
    return Decimal(plain(amount))
