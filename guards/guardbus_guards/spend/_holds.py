"""The open holds of one account, with no I/O.

A hold is stored as `id:amount:made:lapses`. When there are many holds, they move to a page (see
`_pages`) and are replaced by one item, `@page.size.mask:total:made:lapses`. Bit n of the mask is
set when the page's nth hold ends. So settling a hold is still a single update of the account, and
is safe to repeat.

Version 0.1 reads a page's item as one large hold, so its totals are right during a rolling deploy.
It cannot settle a hold that has moved to a page, so its own holds stay inline until they are an
hour old. A hold from version 0.1 has no `+` before `made`.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from decimal import Decimal
from functools import reduce
from itertools import chain, compress, filterfalse
from typing import NamedTuple

from ._amounts import ZERO, add, subtract
from ._pages import Page, Shelf

# A hold counts for this long at least, so that a short window cannot forget a call in progress.
LONGEST_CALL = 3_600_000

_MANY_PAGES = 4
_HOLDS_PER_PAGE = 1024
_MINUTE = 60_000  # A page lapses as a whole, so its holds must lapse within this of each other.


class PagesNeeded(Exception):
    """The operation needs these pages. Load them and try again."""

    def __init__(self, names: list[str]) -> None:
        self.names = names


class Move(NamedTuple):
    """A new page, and the pages that it replaces."""

    page: Page
    replaces: list[str]
    lapses: int | None


class Holds:
    """An account's holds. `dropped` lists the pages that the account no longer refers to.

    The items are kept as text, because parsing them all would cost more than the rest of a call.
    Pages come before inline holds, and each group is sorted by the time when it lapses.
    """

    __slots__ = ("_inline", "_now", "_pages", "_shelf", "_total", "dropped")

    def __init__(self, text: str, now: int, shelf: Shelf) -> None:
        self._now, self._shelf = now, shelf
        self._total: Decimal | None = None
        self.dropped: list[str] = []
        self._pages: list[str] = []  # each without its `@`
        if text.startswith("@"):
            self._pages = text[1:].split(" @")
            self._pages[-1], _, text = self._pages[-1].partition(" ")
            while self._pages and 0 < _lapses(self._pages[0]) <= now:
                del self._pages[0]
        while text and 0 < _lapses((parts := text.partition(" "))[0]) <= now:
            text = parts[2]
        self._inline = text

    def __str__(self) -> str:
        return f"@{' @'.join(self._pages)} {self._inline}".rstrip() if self._pages else self._inline

    def __iter__(self) -> Iterator[tuple[str, Decimal, int]]:
        """Each hold's id, amount and creation time. A page that is not loaded is one hold."""
        for item in self._pages:
            whole = f"@{_name(item)}:{item.partition(':')[2]}"
            yield from map(_fields, self._open_in(item) or [whole])
        yield from map(_fields, self._inline.split())

    def pages(self) -> list[str]:
        return list(map(_name, self._pages))

    def total(self) -> Decimal:
        if self._total is None:
            self._total = (
                _sum([*self._pages, self._inline]) if self._pages or self._inline else ZERO
            )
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
        unread = []
        for item in self._pages:
            name = item[: item.index(".")]
            if hold_id == "@" + name:  # as it is listed when the store lacks its page
                self._drop(item)
                return _sum([item])
            if (page := self._shelf.get(name)) is None:
                unread.append(name)
            # A page also lists the holds that another process had moved elsewhere first.
            elif hold_id in page.slots and (
                (amount := self._release_from(item, page, page.slots[hold_id])) is not None
            ):
                return amount
        if unread:
            raise PagesNeeded(unread)
        return None

    def clear(self) -> None:
        self.dropped += self.pages()
        self._pages, self._inline, self._total = [], "", None

    def crowded(self, most: int) -> bool:
        """Whether more than `most` holds are inline, and some of them can move to a page."""
        inline = self._inline
        if inline.count(" ") < most:
            return False
        return inline.count(":+") > most or self._is_old(inline.partition(" ")[0])

    def next_to_move(self) -> list[str]:
        """The inline holds to put on a new page."""
        groups = defaultdict(list)
        for hold in self._inline.split():
            if ":+" in hold or self._is_old(hold):
                groups[_lapses(hold) // _MINUTE].append(hold)
        return max(groups.values(), key=len)[:_HOLDS_PER_PAGE]

    def small_pages(self, holds: list[str]) -> list[str]:
        """The pages to merge into the new page of `holds`, so that there are few pages."""
        if len(self._pages) < _MANY_PAGES:
            return []
        count, minute, names = len(holds), _lapses(holds[0]) // _MINUTE, []
        alike = [item for item in self._pages if _lapses(item) // _MINUTE == minute]
        for size, name in sorted((_open_slots(item).bit_count(), _name(item)) for item in alike):
            if size <= min(2 * count, _HOLDS_PER_PAGE - count):
                count += size
                names.append(name)
        return names

    def plan_move(self, holds: list[str], small_pages: list[str]) -> Move:
        """Plan a new page. `small_pages` must be loaded. A page that the store lacks is kept."""
        chosen = (item for item in self._pages if _name(item) in small_pages)
        others = {_name(item): found for item in chosen if (found := self._open_in(item))}
        lapses = [*holds, *(item for item in self._pages if _name(item) in others)]
        page = Page([*chain.from_iterable(others.values()), *holds])
        return Move(page, list(others), max(map(_lapses, lapses)) or None)

    def move(self, move: Move) -> None:
        """Carry out a plan, skipping any hold that has ended or moved since it was made."""
        page, inline = move.page, self._inline.split()
        found = set(inline)
        for item in [item for item in self._pages if _name(item) in move.replaces]:
            found.update(self._open_in(item))
            self._drop(item)
        if not (moved := list(filter(found.__contains__, page.holds))):
            self.dropped.append(page.name)
            return
        self._inline = " ".join(filterfalse(set(moved).__contains__, inline))
        ended = sum(1 << slot for slot, hold in enumerate(page.holds) if hold not in found)
        figures = f"{_sum(moved)!s}:{_fields(moved[0])[2]}:{move.lapses or ''}"
        self._pages.append(f"{page.name}.{len(page.holds)}.{ended:x}:{figures}")
        self._pages.sort(key=_lapses)

    def _release_from(self, item: str, page: Page, slot: int) -> Decimal | None:
        head, total, times = item.split(":", 2)
        head, _, digits = head.rpartition(".")
        if (ended := int(digits, 16)) >> slot & 1:
            return None
        amount, ended = Decimal(page.holds[slot].split(":")[1]), ended | 1 << slot
        if ended.bit_count() < len(page.holds):
            rest = f"{head}.{ended:x}:{subtract(Decimal(total), amount)!s}:{times}"
            self._pages[self._pages.index(item)] = rest
        else:
            self._drop(item)
        return amount

    def _drop(self, item: str) -> None:
        self._pages.remove(item)
        self.dropped.append(_name(item))

    def _open_in(self, item: str) -> list[str]:
        page, bits = self._shelf.get(_name(item)), reversed(f"{_open_slots(item):b}")
        return list(compress(page.holds, map("1".__eq__, bits))) if page else []

    def _is_old(self, hold: str) -> bool:
        return _fields(hold)[2] <= self._now - LONGEST_CALL


def _fields(hold: str) -> tuple[str, Decimal, int]:
    hold_id, amount, made, _ = hold.split(":")
    return hold_id, Decimal(amount), int(made)


def _sum(items: list[str]) -> Decimal:
    """Each item has three colons, and its amount after the first."""
    return reduce(add, map(Decimal, " ".join(items).split(":")[1::3]), ZERO)


def _name(item: str) -> str:
    return item.partition(".")[0]


def _open_slots(item: str) -> int:
    _, size, ended = item.partition(":")[0].split(".")
    return (1 << int(size)) - 1 ^ int(ended, 16)


def _lapses(item: str) -> int:
    """When `item` lapses, or 0 for never."""
    return int(item.rpartition(":")[2] or 0)
