"""A ledger: the accounts of one cap, each under its own key, `spend/<ledger>|<subject>`."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self
from urllib.parse import quote, unquote

from guardbus import Store

from ._amounts import add, subtract
from ._tally import LONGEST_CALL, Tally
from ._windows import Window, now, parse_window

PREFIX = "spend/"


class Refused(Exception):
    """No hold was made. `committed` is what the account had used and held."""

    def __init__(self, committed: Decimal, *, needs_approval: bool) -> None:
        self.committed = committed
        self.needs_approval = needs_approval


@dataclass(frozen=True, slots=True)
class Ledger:
    """`name` is a stored format: a cap whose ledger got another name would start again from 0."""

    name: str
    window: Window | None

    @classmethod
    def of(
        cls, meter: str, per: str | None, window: Window | None, name: str | None, shadow: bool
    ) -> Self:
        parts = {"per": per, "window": window, "name": name}
        named = [f"{part}={_quote(value)}" for part, value in parts.items() if value is not None]
        return cls(",".join([_quote(meter), *named, *(["shadow"] if shadow else [])]), window)

    @classmethod
    def named(cls, name: str) -> Self:
        window = dict(part.partition("=")[::2] for part in name.split(",")[1:]).get("window")
        return cls(name, parse_window(window and unquote(window)))

    def key(self, subject: str) -> str:
        return f"{PREFIX}{self.name}|{subject}"

    def lifetime(self) -> float | None:
        """The seconds that a key must last, for a hold made now and the charge that follows."""
        if self.window is None:
            return None
        start = now()
        return (self.window.lapses(start + LONGEST_CALL) - start) / 1000

    def reserve(
        self,
        store: Store,
        subject: str,
        hold_id: str,
        least: Decimal,
        most: Decimal,
        limit: Decimal,
        ask_above: Decimal | None,
    ) -> Awaitable[object]:
        """Hold `most`, or else all that is left if that is `least` or more. Raises `Refused`."""

        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, now())
            committed = tally.committed()
            left = subtract(limit, committed)
            if least > left:
                raise Refused(committed, needs_approval=False)
            if ask_above is not None and add(committed, most) > ask_above:
                raise Refused(committed, needs_approval=True)
            tally.hold(hold_id, min(most, left))
            tally.limit = str(limit)
            return tally.stored()

        return store.update(self.key(subject), change, ttl=self.lifetime())

    def settle(
        self, store: Store, subject: str, hold_id: str, cost: Decimal | None
    ) -> Awaitable[object]:
        """Turn a hold into a charge of `cost`, or of its own amount. A repeat changes nothing."""

        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, now())
            if (held := tally.release(hold_id)) is not None:
                tally.charge(held if cost is None else cost)
            return tally.stored()

        return store.update(self.key(subject), change)

    async def read(self, store: Store, subject: str) -> Tally:
        stored = await store.update(self.key(subject), lambda stored: stored)
        return Tally(stored, self.window, now())

    async def edit(self, store: Store, subject: str, edit: Callable[[Tally], None]) -> None:
        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, now())
            edit(tally)
            return tally.stored()

        await store.update(self.key(subject), change, ttl=self.lifetime())


def split_key(key: str) -> tuple[str, str]:
    """The ledger's name and the subject."""
    name, _, subject = key.removeprefix(PREFIX).partition("|")
    return name, subject


def _quote(part: object) -> str:
    return quote(str(part), safe=" /:()")
