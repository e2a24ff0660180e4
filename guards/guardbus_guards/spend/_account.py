"""What an operator can see and change."""

from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from functools import cache

from guardbus import ConfigError, Store

from ._amounts import ZERO, Number, plain, setting, subtract
from ._ledger import PREFIX, Ledger, split_key
from ._tally import Tally


@dataclass(frozen=True, slots=True)
class Hold:
    """An amount set aside for a call that is running, or whose process died."""

    id: str
    amount: Decimal
    made: datetime


@dataclass(frozen=True, slots=True)
class Balance:
    """`used` is settled, `held` is not yet, and both count against `limit`.

    `limit` and `remaining` are None for an account from `accounts()` that no cap has written to.
    """

    limit: Decimal | None
    used: Decimal
    held: Decimal
    remaining: Decimal | None
    holds: tuple[Hold, ...]


class Account:
    """One subject's spending in one ledger. It comes from `SpendCap.account` or `accounts`."""

    def __init__(
        self, store: Store, ledger: Ledger, subject: str, limit: Decimal | None = None
    ) -> None:
        self._store = store
        self._ledger = ledger
        self._subject = subject
        self._limit = limit

    @property
    def ledger(self) -> str:
        """The ledger's name, such as `issue_refund.amount,per=customer,window=30d`."""
        return self._ledger.name

    @property
    def subject(self) -> str:
        """The tag's value or the session's id. Empty in a ledger for everyone."""
        return self._subject

    async def balance(self) -> Balance:
        tally = await self._ledger.read(self._store, self._subject)
        limit, committed = self._limit, tally.committed()
        if limit is None and tally.limit:
            limit = Decimal(tally.limit)
        return Balance(
            limit=limit,
            used=_tidy(tally.used),
            held=_tidy(subtract(committed, tally.used)),
            remaining=None if limit is None else _tidy(max(subtract(limit, committed), ZERO)),
            holds=tuple(
                Hold(hold_id, _tidy(amount), datetime.fromtimestamp(made // 1000, UTC))
                for hold_id, amount, made in tally.holds()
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

        await self._ledger.edit(self._store, self._subject, edit)

    async def release(self, hold_id: str) -> None:
        """Drop a hold whose call is known to have cost nothing."""

        def edit(tally: Tally) -> None:
            if tally.release(hold_id) is None:
                raise ConfigError(f"There is no hold {hold_id!r}: it may have been settled.")

        await self._ledger.edit(self._store, self._subject, edit)

    async def reset(self) -> None:
        """Forget all that is used and held. Calls that are running will not be charged."""
        await self._ledger.edit(self._store, self._subject, Tally.clear)

    def __repr__(self) -> str:
        return f"<Account in {self.ledger}>"


async def accounts(store: Store, *, subject: str | int | None = None) -> list[Account]:
    """Every account that has spending in `store`.

    With `subject`, that subject's account in each ledger instead, whether it has spending or not.
    """
    if not isinstance(store, Store):
        raise ConfigError("accounts() takes a store: bus.store, or open_store(path_or_url).")
    found = {split_key(key) for key in await store.keys(PREFIX)}
    if subject is not None:
        whose = str(subject)
        found = {(name, whose) for name, other in found if bool(other) == bool(whose)}
    ledger = cache(Ledger.named)
    return [Account(store, ledger(name), whose) for name, whose in sorted(found)]


def _tidy(amount: Decimal) -> Decimal:
    return Decimal(plain(amount))
