"""The two changes that a call makes to its account: a hold before it, and a charge after it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from ._amounts import ZERO, add, subtract
from ._tally import Tally


@dataclass(slots=True)
class Reservation:
    """Holds as much as is left, up to `most`. It holds nothing if less than `least` is left.

    Afterwards `held` is the amount held, or None if the call was refused. `committed` and `limit`
    are the account's figures before the hold. `first` is awaited before the hold is written.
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
    #: When the entry was written, in microseconds of real time and by the bus's clock.
    written: tuple[int, float] | None = None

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
    """Replaces a hold with a charge of `cost`, or of the amount held. It is safe to repeat."""

    hold_id: str
    cost: Decimal | None
    charged: Decimal = ZERO
    written: tuple[int, float] | None = None

    def __call__(self, tally: Tally) -> bool:
        if (held := tally.holds.release(self.hold_id)) is None:
            return False
        self.charged = held if self.cost is None else self.cost
        tally.charge(self.charged)
        return True


#: Changes a tally, and returns False if nothing changed. It may be retried on a fresh tally.
Entry: TypeAlias = Callable[[Tally], bool | None]
