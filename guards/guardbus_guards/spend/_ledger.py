"""A ledger: the accounts of one cap, each under its own key, `spend/<ledger>|<subject>`."""

from __future__ import annotations

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, Self, TypeAlias
from urllib.parse import quote, unquote

from anyio import WouldBlock

from guardbus import Store

from ._amounts import add, subtract
from ._tally import LONGEST_CALL, Tally
from ._windows import Window, now, parse_window

PREFIX = "spend/"

#: An update that the store could not make at once. It is made when this is awaited.
Pending: TypeAlias = Awaitable[object]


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

    def lifetime(self, start: int) -> float | None:
        """The seconds that a key must last, for a hold made at `start` and the charge after it."""
        if self.window is None:
            return None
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
    ) -> Pending | None:
        """Hold `most`, or else all that is left if that is `least` or more. Raises `Refused`."""
        start = now()

        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, start)
            committed = tally.committed()
            left = subtract(limit, committed)
            if least > left:
                raise Refused(committed, needs_approval=False)
            if ask_above is not None and add(committed, most) > ask_above:
                raise Refused(committed, needs_approval=True)
            tally.hold(hold_id, most if most <= left else left)
            tally.limit = str(limit)
            return tally.stored()

        return _update(store, self.key(subject), change, self.lifetime(start))

    def settle(
        self, store: Store, subject: str, hold_id: str, cost: Decimal | None
    ) -> Pending | None:
        """Turn a hold into a charge of `cost`, or of its own amount. A repeat changes nothing."""

        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, now())
            if (held := tally.release(hold_id)) is not None:
                tally.charge(held if cost is None else cost)
            return tally.stored()

        return _update(store, self.key(subject), change, None)

    async def read(self, store: Store, subject: str) -> Tally:
        stored = await store.update(self.key(subject), lambda stored: stored)
        return Tally(stored, self.window, now())

    async def edit(self, store: Store, subject: str, edit: Callable[[Tally], None]) -> None:
        def change(stored: Any) -> Any:
            tally = Tally(stored, self.window, now())
            edit(tally)
            return tally.stored()

        await store.update(self.key(subject), change, ttl=self.lifetime(now()))


def split_key(key: str) -> tuple[str, str]:
    """The ledger's name and the subject."""
    name, _, subject = key.removeprefix(PREFIX).partition("|")
    return name, subject


def _update(
    store: Store, key: str, change: Callable[[Any], Any], ttl: float | None
) -> Pending | None:
    # Looked up on the class, so that a wrapper which forwards attributes is not gone round.
    if update_nowait := getattr(type(store), "update_nowait", None):
        try:
            update_nowait(store, key, change, ttl=ttl)
            return None
        except (WouldBlock, OSError):
            pass
    return store.update(key, change, ttl=ttl)


def _quote(part: object) -> str:
    return quote(str(part), safe=" /:()")
