"""What an operator can see and change."""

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

#: Whose account it is: one value, or one for each name in `per`.
Subject: TypeAlias = str | int | tuple[str | int, ...]


@dataclass(frozen=True, slots=True)
class Hold:
    """An amount set aside for a call that is running, or whose process died."""

    id: str
    amount: Decimal
    made: datetime


@dataclass(frozen=True, slots=True)
class Balance:
    """`used` is settled, `held` is not yet, and both count against `limit`.

    `limit` is the one from `Account.set_limit`, or else the cap's. It and `remaining` are None for
    an account from `accounts()` that has no limit set, and that no cap has written to.
    """

    limit: Decimal | None
    used: Decimal
    held: Decimal
    remaining: Decimal | None
    holds: tuple[Hold, ...]


class Account:
    """One subject's spending in one ledger. It comes from `SpendCap.account` or `accounts`."""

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
        """The tag's value or the session's id. Empty in a ledger for everyone.

        Several values are joined by `/`, with `%` and `/` inside one written `%25` and `%2F`.
        """
        return self._subject

    async def balance(self) -> Balance:
        """What the account stands at now, with its holds oldest first."""
        tally = await self._books().read()
        known = (
            tally.own_limit(),
            self._limit,
            Decimal(tally.code_limit) if tally.code_limit else None,
        )
        limit, committed = (
            next((each for each in known if each is not None), None),
            tally.committed(),
        )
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
        """Charge `by` now, even past the limit; or, if it is negative, give that much back."""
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
        """Drop a hold whose call is known to have cost nothing."""

        def edit(tally: Tally) -> None:
            if tally.holds.release(hold_id) is None:
                raise ConfigError(f"There is no hold {hold_id!r}: it may have been settled.")

        await self._books().edit(edit)

    async def reset(self) -> None:
        """Forget all that is used and held, but not a set limit. Running calls go uncharged."""
        await self._books().edit(Tally.clear)

    async def set_limit(self, limit: Number | None) -> None:
        """Give this account a limit of its own, in every process. None restores the cap's.

        It applies from the next call, and stays until it is changed. Raises `ConfigError` if
        `limit` is not an amount.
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
    """Every account that has spending or a set limit in `store`.

    With `subject`, that subject's account in each ledger instead, whether it has spending or not.
    Several values are given as a tuple, or as `Account.subject` joins them. For a bus that has a
    clock of its own, pass `clock=bus.now`. Raises `ConfigError` if `store` is not a store.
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
