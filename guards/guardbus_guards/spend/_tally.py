"""One account's figures and their arithmetic, with no I/O.

It is stored as one string, so that a call parses only the few fields that it touches:

    1|500|420|1800835200000:420|5f3a:80:1798243200000:1800835200000

The fields are the version; the limit as last seen, for operators; what is used; the same in buckets
of `lapses:amount`, soonest first; and the holds, as `id:amount:made:lapses`. Spaces separate the
items of a list, and times are Unix milliseconds. With no window, nothing lapses: there are no
buckets, and a hold's `lapses` is empty. The size does not depend on the number of calls.
"""

from collections.abc import Iterator
from decimal import Decimal

from guardbus import ConfigError

from ._amounts import ZERO, add, subtract
from ._windows import Window

_VERSION = "1"
_EMPTY = f"{_VERSION}||0||"

# A hold counts for this long at least, so that a short window cannot forget a call in progress.
LONGEST_CALL = 3_600_000


class Tally:
    """A stored value as of `now`, with what has lapsed taken out."""

    __slots__ = ("_buckets", "_holds", "_now", "_window", "limit", "used")

    def __init__(self, stored: object, window: Window | None, now: int) -> None:
        text = _EMPTY if stored is None else stored
        if not isinstance(text, str):
            raise _unreadable()
        try:
            version, self.limit, used, self._buckets, self._holds = text.split("|")
            self.used = Decimal(used)
        except (ValueError, ArithmeticError):
            raise _unreadable() from None
        if version != _VERSION or not self.used.is_finite() or self.used.is_signed():
            raise _unreadable()
        self._window, self._now = window, now
        while self._buckets and int(self._buckets.partition(":")[0]) <= now:
            self.used = subtract(self.used, self._pop_oldest()[1])
        while window and self._holds:
            oldest, _, others = self._holds.partition(" ")
            if int(oldest.rpartition(":")[2]) > now:
                break
            self._holds = others

    def stored(self) -> str | None:
        if not self._holds and not self.used:
            return None
        return f"{_VERSION}|{self.limit}|{self.used!s}|{self._buckets}|{self._holds}"

    def holds(self) -> Iterator[tuple[str, Decimal, int]]:
        """The id and amount of each, and when it was made."""
        for hold in self._holds.split():
            hold_id, amount, made, _ = hold.split(":")
            yield hold_id, Decimal(amount), int(made)

    def committed(self) -> Decimal:
        """What is used and what is held, together."""
        total = self.used
        for hold in self._holds.split():
            total = add(total, Decimal(hold.split(":")[1]))
        return total

    def hold(self, hold_id: str, amount: Decimal) -> None:
        now, window = self._now, self._window
        lapses = "" if window is None else max(window.lapses(now), now + LONGEST_CALL)
        self._holds = f"{self._holds} {hold_id}:{amount!s}:{now}:{lapses}".lstrip()

    def release(self, hold_id: str) -> Decimal | None:
        """Drop a hold and give its amount, or None if there is no such hold."""
        before, found, rest = f" {self._holds}".partition(f" {hold_id}:")
        if not found:
            return None
        self._holds = f"{before} {rest.partition(' ')[2]}".strip()
        return Decimal(rest.partition(":")[0])

    def charge(self, amount: Decimal) -> None:
        self.used = add(self.used, amount)
        if self._window is None or not amount:
            return
        lapses = self._window.lapses(self._now)
        head, _, so_far = self._buckets.rpartition(":")
        # The newest bucket lapses later than ours if another machine's clock is ahead.
        if head and int(head.rpartition(" ")[2]) >= lapses:
            self._buckets = f"{head}:{add(Decimal(so_far), amount)!s}"
        else:
            self._buckets = f"{self._buckets} {lapses}:{amount!s}".lstrip()

    def credit(self, amount: Decimal) -> None:
        """Take back up to `used`, oldest first: what remains then counts for longest."""
        self.used = subtract(self.used, amount)
        while amount and self._buckets:
            lapses, oldest = self._pop_oldest()
            left = subtract(oldest, amount)
            if left > 0:
                self._buckets = f"{lapses}:{left!s} {self._buckets}".rstrip()
            amount = max(left.copy_negate(), ZERO)

    def clear(self) -> None:
        self.used, self._buckets, self._holds = ZERO, "", ""

    def _pop_oldest(self) -> tuple[str, Decimal]:
        oldest, _, self._buckets = self._buckets.partition(" ")
        lapses, amount = oldest.split(":")
        return lapses, Decimal(amount)


def _unreadable() -> ConfigError:
    return ConfigError(
        "A spend ledger in this store is damaged or was written by a newer guardbus, and was left "
        "as it is. Upgrade guardbus, or restore the store from a backup."
    )
