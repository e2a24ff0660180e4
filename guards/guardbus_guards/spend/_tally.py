"""One account's figures and their arithmetic, with no I/O.

The stored form, whose size does not depend on the number of calls:

    {"v": 1,
     "limit": "500",                        as last seen, for operators
     "used": "420",                         settled, and still inside the window
     "buckets": [[lapses, "420"]],          the same by when it lapses, soonest first
     "holds": {id: ["80", made, lapses]}}   reserved and not yet settled

Times are Unix seconds. With no window there are no buckets, and a hold's `lapses` is null.
"""

from decimal import Decimal
from typing import Any

from guardbus import ConfigError

from ._amounts import ZERO, add, subtract
from ._windows import Window

_VERSION = 1

# A hold counts for this long at least, so that a short window cannot forget a call in progress.
LONGEST_CALL = 3600.0


class Tally:
    """A stored value as of `now`, with what has lapsed taken out. Takes the value over."""

    __slots__ = ("_buckets", "_now", "_window", "holds", "limit", "used")

    def __init__(self, stored: Any, window: Window | None, now: float) -> None:
        self._window, self._now = window, now
        if stored is None:
            stored = {"v": _VERSION, "limit": None, "used": "0", "buckets": [], "holds": {}}
        elif not isinstance(stored, dict) or stored.get("v") != _VERSION:
            raise ConfigError(
                "A spend ledger in this store is damaged or was written by a newer guardbus, and "
                "was left as it is. Upgrade guardbus, or restore the store from a backup."
            )
        self.limit: str | None = stored["limit"]
        self.used = Decimal(stored["used"])
        self.holds: dict[str, list[Any]] = stored["holds"]
        self._buckets: list[list[Any]] = stored["buckets"]
        if window is not None:
            self._drop_lapsed()

    def stored(self) -> dict[str, Any] | None:
        if not self.used and not self.holds:
            return None
        return {
            "v": _VERSION,
            "limit": self.limit,
            "used": str(self.used),
            "buckets": self._buckets,
            "holds": self.holds,
        }

    def committed(self) -> Decimal:
        """What is used and what is held, together."""
        total = self.used
        for hold in self.holds.values():
            total = add(total, Decimal(hold[0]))
        return total

    def hold(self, hold_id: str, amount: Decimal) -> None:
        now, window = self._now, self._window
        lapses = None if window is None else max(window.lapses(now), now + LONGEST_CALL)
        self.holds[hold_id] = [str(amount), int(now), lapses]

    def release(self, hold_id: str) -> Decimal | None:
        """Drop a hold and give its amount, or None if there is no such hold."""
        hold = self.holds.pop(hold_id, None)
        return None if hold is None else Decimal(hold[0])

    def charge(self, amount: Decimal) -> None:
        self.used = add(self.used, amount)
        if self._window is None or not amount:
            return
        lapses = self._window.lapses(self._now)
        # A machine whose clock is behind joins the newest bucket, which keeps them in order.
        if self._buckets and (newest := self._buckets[-1])[0] >= lapses:
            newest[1] = str(add(Decimal(newest[1]), amount))
        else:
            self._buckets.append([lapses, str(amount)])

    def credit(self, amount: Decimal) -> None:
        """Take back up to `used`, oldest first: what remains then counts for longest."""
        self.used = subtract(self.used, amount)
        while amount and self._buckets:
            lapses, oldest = self._buckets.pop(0)
            left = subtract(Decimal(oldest), amount)
            if left > 0:
                self._buckets.insert(0, [lapses, str(left)])
            amount = max(left.copy_negate(), ZERO)

    def clear(self) -> None:
        self.used, self.holds, self._buckets = ZERO, {}, []

    def _drop_lapsed(self) -> None:
        now, buckets = self._now, self._buckets
        while buckets and buckets[0][0] <= now:
            self.used = subtract(self.used, Decimal(buckets.pop(0)[1]))
        if self.holds:
            self.holds = {key: hold for key, hold in self.holds.items() if hold[2] > now}
