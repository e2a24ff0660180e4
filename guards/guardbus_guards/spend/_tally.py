"""One account's figures and their arithmetic, with no I/O.

It is stored as one string, so that a call parses only the few fields that it touches:

    1|500|420|1800835200000:420|5f3a:80:+1798243200000:1800835200000

The fields are the version; the code's limit as last seen, for operators; what is used; the same in
buckets of `lapses:amount`, soonest first; and the holds (see `_holds`). Spaces separate the items
of a list, and times are Unix milliseconds. With no window, nothing lapses: there are no buckets,
and a hold's `lapses` is empty. The size does not depend on the number of calls.

Notes, such as a limit that an operator set, come before the holds as `~name=value,...`. They are
written as a hold of 0 that never lapses, which version 0.1 preserves without understanding them.
"""

from collections.abc import Iterable
from decimal import Decimal

from ._amounts import ZERO, add, subtract
from ._holds import LONGEST_CALL, Holds
from ._pages import Shelf, unreadable
from ._windows import Window

_VERSION = "1"
_EMPTY = f"{_VERSION}||0||"
_AS_A_HOLD = ":0:0:99999999999999"


class Tally:
    """A stored value as of `now`, with what has lapsed taken out."""

    __slots__ = ("_buckets", "_now", "_window", "code_limit", "holds", "notes", "used")

    def __init__(self, stored: object, window: Window | None, now: int, shelf: Shelf) -> None:
        text = _EMPTY if stored is None else stored
        if not isinstance(text, str):
            raise unreadable()
        self._window, self._now = window, now
        self.notes: dict[str, str] = {}
        try:
            version, self.code_limit, used, self._buckets, holds = text.split("|")
            self.used = Decimal(used)
            if holds.startswith("~"):
                notes, _, holds = holds[1:].partition(_AS_A_HOLD)
                self.notes = dict(note.split("=") for note in notes.split(","))
            self.holds = Holds(holds.lstrip(), now, shelf)
        except (ValueError, ArithmeticError):
            raise unreadable() from None
        if version != _VERSION or not self.used.is_finite() or self.used.is_signed():
            raise unreadable()
        while self._buckets and int(self._buckets.partition(":")[0]) <= now:
            self.used = subtract(self.used, self._pop_oldest()[1])

    def stored(self) -> str | None:
        holds = str(self.holds)
        if self.notes:
            notes = ",".join(map("=".join, self.notes.items()))
            holds = f"~{notes}{_AS_A_HOLD} {holds}".rstrip()
        if not holds and not self.used:
            return None
        return f"{_VERSION}|{self.code_limit}|{self.used!s}|{self._buckets}|{holds}"

    def own_limit(self) -> Decimal | None:
        """The limit that an operator set for this account."""
        return Decimal(self.notes["limit"]) if "limit" in self.notes else None

    def lasts(self) -> bool:
        """Whether the account has a note that must outlive its charges."""
        return "limit" in self.notes or "giving" in self.notes

    def committed(self) -> Decimal:
        """What is used and what is held, together."""
        return add(self.used, self.holds.total())

    def hold(self, hold_id: str, amount: Decimal) -> None:
        now, window = self._now, self._window
        lapses = None if window is None else max(window.lapses(now), now + LONGEST_CALL)
        self.holds.add(hold_id, amount, lapses)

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
        """Take back up to `used`, from the oldest charges first."""
        self.used = subtract(self.used, amount)
        while amount and self._buckets:
            lapses, oldest = self._pop_oldest()
            left = subtract(oldest, amount)
            if left > 0:
                self._buckets = f"{lapses}:{left!s} {self._buckets}".rstrip()
            amount = max(left.copy_negate(), ZERO)

    def take_charges(self) -> list[tuple[int | None, Decimal]]:
        """Remove all that is used, and give it in parts, each with the time when it lapses."""
        charges: list[tuple[int | None, Decimal]] = []
        if self._window is None and self.used:
            charges.append((None, self.used))
        while self._buckets:
            lapses, amount = self._pop_oldest()
            charges.append((int(lapses), amount))
        self.used = ZERO
        return charges

    def put_charges(self, charges: Iterable[tuple[int | None, Decimal]]) -> None:
        """Add charges that keep their own times, but last no longer than one made now."""
        buckets: dict[int, Decimal] = {}
        latest = self._window.lapses(self._now) if self._window else 0
        for lapses, amount in [*self.take_charges(), *charges]:
            self.used = add(self.used, amount)
            at = min(lapses or latest, latest)
            buckets[at] = add(buckets.get(at, ZERO), amount)
        if self._window is not None:
            self._buckets = " ".join(f"{at}:{buckets[at]!s}" for at in sorted(buckets))

    def clear(self) -> None:
        self.used, self._buckets = ZERO, ""
        self.holds.clear()

    def _pop_oldest(self) -> tuple[str, Decimal]:
        oldest, _, self._buckets = self._buckets.partition(" ")
        lapses, amount = oldest.split(":")
        return lapses, Decimal(amount)
