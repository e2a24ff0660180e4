"""One account's figures and their arithmetic, with no I/O.

It is stored as one string, so that a call parses only the few fields that it touches:

    1|500|420|1800835200000:420|5f3a:80:1798243200000:1800835200000

The fields are the version; the limit as last seen, for operators; what is used; the same in buckets
of `lapses:amount`, soonest first; and the holds, as `id:amount:made:lapses`. Spaces separate the
items of a list, and times are Unix milliseconds. With no window, nothing lapses: there are no
buckets, and a hold's `lapses` is empty. The size does not depend on the number of calls.
"""

import re
from collections.abc import Iterator
from decimal import Decimal

from guardbus import ConfigError

from ._amounts import ZERO, add, subtract
from ._windows import Window

_VERSION = "1"
_EMPTY = f"{_VERSION}||0||"
_FORMAT = re.compile(rf"{_VERSION}\|([^|]*)\|(\d[\d.E+-]*)\|([^|]*)\|([^|]*)")

# A hold counts for this long at least, so that a short window cannot forget a call in progress.
LONGEST_CALL = 3_600_000


class Tally:
    """A stored value as of `now`, with what has lapsed taken out."""

    __slots__ = ("_buckets", "_holds", "_now", "_window", "limit", "used")

    def __init__(self, stored: object, window: Window | None, now: int) -> None:
        text = _EMPTY if stored is None else stored
        if not (isinstance(text, str) and (fields := _FORMAT.fullmatch(text))):
            raise ConfigError(
                "A spend ledger in this store is damaged or was written by a newer guardbus, and "
                "was left as it is. Upgrade guardbus, or restore the store from a backup."
            )
        self._window, self._now = window, now
        self.limit, used, buckets, holds = fields.groups()
        self.used, self._buckets, self._holds = Decimal(used), buckets.split(), holds.split()
        if window is not None:
            self._drop_lapsed()

    def stored(self) -> str | None:
        if not self.used and not self._holds:
            return None
        buckets, holds = " ".join(self._buckets), " ".join(self._holds)
        return f"{_VERSION}|{self.limit}|{self.used!s}|{buckets}|{holds}"

    def holds(self) -> Iterator[tuple[str, Decimal, int]]:
        """The id and amount of each, and when it was made."""
        for hold in self._holds:
            hold_id, amount, made, _ = hold.split(":")
            yield hold_id, Decimal(amount), int(made)

    def committed(self) -> Decimal:
        """What is used and what is held, together."""
        total = self.used
        for hold in self._holds:
            total = add(total, Decimal(hold.split(":")[1]))
        return total

    def hold(self, hold_id: str, amount: Decimal) -> None:
        now, window = self._now, self._window
        lapses = "" if window is None else max(window.lapses(now), now + LONGEST_CALL)
        self._holds.append(f"{hold_id}:{amount!s}:{now}:{lapses}")

    def release(self, hold_id: str) -> Decimal | None:
        """Drop a hold and give its amount, or None if there is no such hold."""
        for hold in self._holds:
            fields = hold.split(":")
            if fields[0] == hold_id:
                self._holds.remove(hold)
                return Decimal(fields[1])
        return None

    def charge(self, amount: Decimal) -> None:
        self.used = add(self.used, amount)
        if self._window is None or not amount:
            return
        lapses = self._window.lapses(self._now)
        if self._buckets:
            newest, _, so_far = self._buckets[-1].partition(":")
            if int(newest) >= lapses:  # Later, if another machine's clock is ahead of ours.
                self._buckets[-1] = f"{newest}:{add(Decimal(so_far), amount)!s}"
                return
        self._buckets.append(f"{lapses}:{amount!s}")

    def credit(self, amount: Decimal) -> None:
        """Take back up to `used`, oldest first: what remains then counts for longest."""
        self.used = subtract(self.used, amount)
        while amount and self._buckets:
            lapses, _, oldest = self._buckets.pop(0).partition(":")
            left = subtract(Decimal(oldest), amount)
            if left > 0:
                self._buckets.insert(0, f"{lapses}:{left!s}")
            amount = max(left.copy_negate(), ZERO)

    def clear(self) -> None:
        self.used, self._buckets, self._holds = ZERO, [], []

    def _drop_lapsed(self) -> None:
        while self._buckets:
            lapses, _, amount = self._buckets[0].partition(":")
            if int(lapses) > self._now:
                break
            self.used = subtract(self.used, Decimal(amount))
            del self._buckets[0]
        while self._holds and int(self._holds[0].rpartition(":")[2]) <= self._now:
            del self._holds[0]
