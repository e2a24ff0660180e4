"""What a call does to its account, before it and after it."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import TypeAlias

from ._amounts import ZERO, add, subtract
from ._tally import Tally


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
    #: When the ledger took it: microseconds of real time, and the bus's clock.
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
    """Turns a hold into a charge of `cost`, or of its own amount. A repeat changes nothing."""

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


#: Changes a tally, or gives False if it did not. It may be called again, on a fresh one.
Entry: TypeAlias = Callable[[Tally], bool | None]
