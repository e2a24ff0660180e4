"""The open holds of one account, with no I/O.

Each is `id:amount:made:lapses`. Once there are many, they move to a page (see `_pages`), and one
item, `@page.mask:total:made:lapses`, stands for them all. Bit n of the mask is set while the page's
nth hold is open, so settling one is still a single update of the account, and safe to repeat.

The first release reads that item as one large hold, so it counts right during a rolling deploy. It
cannot settle a hold that has moved, and so its own stay until they are an hour old. They are those
with no `+` before `made`.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain
from typing import NamedTuple

from ._amounts import ZERO, add, subtract
from ._pages import Page, Shelf

# A hold counts for this long at least, so that a short window cannot forget a call in progress.
LONGEST_CALL = 3_600_000

_CROWD = 48  # holds in the account itself
_MANY_PAGES = 8
_HOLDS_PER_PAGE = 1024
_MINUTE = 60_000  # A page lapses as a whole, so its holds must lapse within this of each other.

_amounts = re.compile(r":([^: ]+):[^: ]+:").findall


class PagesNeeded(Exception):
    """The answer lies in these pages. Load them, and ask again."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class Move(NamedTuple):
    """A new page, and the pages that it replaces."""

    page: Page
    replaces: list[str]
    lapses: int | None


class Holds:
    """`dropped` has the pages that the account has stopped referring to."""

    __slots__ = ("_inline", "_now", "_pages", "_shelf", "_total", "dropped")

    def __init__(self, text: str, now: int, shelf: Shelf) -> None:
        self._now, self._shelf = now, shelf
        self._total: Decimal | None = None
        self.dropped: list[str] = []
        self._pages: dict[str, str] = {}  # by name, `mask:total:made:lapses`
        while text.startswith("@"):
            item, _, text = text.partition(" ")
            if not self._has_lapsed(item):
                name, _, self._pages[name] = item[1:].partition(".")
        while text and self._has_lapsed((parts := text.partition(" "))[0]):
            text = parts[2]
        self._inline = text

    def __str__(self) -> str:
        if not self._pages:
            return self._inline
        pages = " ".join([f"@{name}.{rest}" for name, rest in self._pages.items()])
        return f"{pages} {self._inline}".rstrip()

    def __iter__(self) -> Iterator[tuple[str, Decimal, int]]:
        """The id and amount of each, and when it was made. A page not at hand is one hold."""
        for name, rest in self._pages.items():
            whole = f"@{name}:{rest.partition(':')[2]}"
            yield from map(_fields, self._open_in(name) or [whole])
        yield from map(_fields, self._inline.split())

    def pages(self) -> list[str]:
        return list(self._pages)

    def total(self) -> Decimal:
        if self._total is None:
            items = " ".join([*self._pages.values(), self._inline])
            self._total = reduce(add, map(Decimal, _amounts(items)), ZERO)
        return self._total

    def add(self, hold_id: str, amount: Decimal, lapses: int | None) -> None:
        self._inline = f"{self._inline} {hold_id}:{amount!s}:+{self._now}:{lapses or ''}".lstrip()
        if self._total is not None:
            self._total = add(self._total, amount)

    def release(self, hold_id: str) -> Decimal | None:
        """Drop a hold and give its amount, or None if there is none. Raises `PagesNeeded`."""
        self._total = None
        before, found, rest = f" {self._inline}".partition(f" {hold_id}:")
        if found:
            self._inline = f"{before} {rest.partition(' ')[2]}".strip()
            return Decimal(rest.partition(":")[0])
        if hold_id.startswith("@") and hold_id[1:] in self._pages:
            return Decimal(self._drop(hold_id[1:]).split(":")[1])
        unread = []
        for name, rest in self._pages.items():
            if (page := self._shelf.get(name)) is None:
                unread.append(name)
            # A page also lists the holds that another process had moved elsewhere first.
            elif hold_id in page.slots and _mask(rest) >> page.slots[hold_id] & 1:
                return self._release_from(page, page.slots[hold_id])
        if unread:
            raise PagesNeeded(unread)
        return None

    def clear(self) -> None:
        self.dropped += self._pages
        self._pages, self._inline, self._total = {}, "", None

    def untidy(self) -> bool:
        return bool(self.dropped) or self.crowded()

    def crowded(self) -> bool:
        """Whether it is time to move some to a page."""
        inline = self._inline
        if inline.count(" ") < _CROWD:
            return False
        return inline.count(":+") > _CROWD or self._is_old(inline.partition(" ")[0])

    def small_pages(self) -> list[str]:
        """Those that should join the next page, so that a crowded account keeps few of them."""
        if len(self._pages) < _MANY_PAGES:
            return []
        holds = self._next_to_move()
        count, minute, names = len(holds), _minute(holds[0]), []
        alike = {name: rest for name, rest in self._pages.items() if _minute(rest) == minute}
        for size, name in sorted((_mask(rest).bit_count(), name) for name, rest in alike.items()):
            if size <= min(2 * count, _HOLDS_PER_PAGE - count):
                count += size
                names.append(name)
        return names

    def plan_move(self, small_pages: list[str]) -> Move:
        """For a crowded account, once `small_pages` are loaded."""
        others = {name: holds for name in small_pages if (holds := self._open_in(name))}
        holds = [*chain.from_iterable(others.values()), *self._next_to_move()]
        return Move(Page(holds), list(others), max(map(_lapses, holds)) or None)

    def move(self, move: Move) -> None:
        """Carry out a plan, for those of its holds that are still open and where they were."""
        page, inline = move.page, self._inline.split()
        found = set(inline)
        for name in self._pages.keys() & move.replaces:
            found.update(self._open_in(name))
            self._drop(name)
        self._inline = " ".join(h for h in inline if h.partition(":")[0] not in page.slots)
        if not (moved := [hold for hold in page.holds if hold in found]):
            self.dropped.append(page.name)
            return
        mask = sum(1 << slot for slot, hold in enumerate(page.holds) if hold in found)
        _, amounts, times = zip(*map(_fields, moved), strict=True)
        total = reduce(add, amounts)
        self._pages[page.name] = f"{mask:x}:{total!s}:{min(times)}:{move.lapses or ''}"

    def _next_to_move(self) -> list[str]:
        groups = defaultdict(list)
        for hold in self._inline.split():
            if ":+" in hold or self._is_old(hold):
                groups[_minute(hold)].append(hold)
        return max(groups.values(), key=len)[:_HOLDS_PER_PAGE]

    def _release_from(self, page: Page, slot: int) -> Decimal:
        digits, total, times = self._pages[page.name].split(":", 2)
        amount = _fields(page.holds[slot])[1]
        if mask := int(digits, 16) ^ 1 << slot:
            self._pages[page.name] = f"{mask:x}:{subtract(Decimal(total), amount)!s}:{times}"
        else:
            self._drop(page.name)
        return amount

    def _drop(self, name: str) -> str:
        self.dropped.append(name)
        return self._pages.pop(name)

    def _open_in(self, name: str) -> list[str]:
        page, mask = self._shelf.get(name), _mask(self._pages[name])
        return [hold for slot, hold in enumerate(page.holds if page else ()) if mask >> slot & 1]

    def _has_lapsed(self, item: str) -> bool:
        return 0 < _lapses(item) <= self._now

    def _is_old(self, hold: str) -> bool:
        return _fields(hold)[2] <= self._now - LONGEST_CALL


def _fields(hold: str) -> tuple[str, Decimal, int]:
    hold_id, amount, made, _ = hold.split(":")
    return hold_id, Decimal(amount), int(made)


def _mask(rest: str) -> int:
    return int(rest.partition(":")[0], 16)


def _lapses(item: str) -> int:
    """0 for never."""
    return int(item.rpartition(":")[2] or 0)


def _minute(item: str) -> int:
    return _lapses(item) // _MINUTE
