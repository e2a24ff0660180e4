"""Pages: lists of holds that are kept outside their account, so that a busy account stays small.

`spend-holds/<name>` is `1|<holds>`, with the holds written as in an account. A page never changes:
its account says which of its holds are still open. It is written before the account refers to it,
and deleted after the account has stopped doing so.
"""

from __future__ import annotations

import os
from collections import OrderedDict
from collections.abc import Awaitable, Callable, Sequence
from typing import Any, TypeAlias

from guardbus import ConfigError

_PREFIX = "spend-holds/"
_VERSION = "1"
_CACHED_PAGES = 128

#: As `Store.update`: a key, a change and a `ttl`.
Update: TypeAlias = Callable[[str, Callable[[Any], Any], float | None], Awaitable[Any]]

# Names are random, so one cache serves every store.
_cache: OrderedDict[str, Page] = OrderedDict()


class Page:
    """`slots` maps each hold's id to its index. A page that the store lacks has no holds."""

    __slots__ = ("holds", "name", "slots")

    def __init__(self, holds: Sequence[str], name: str | None = None) -> None:
        self.name = name or os.urandom(8).hex()
        self.holds = holds
        self.slots = {hold.partition(":")[0]: slot for slot, hold in enumerate(holds)}


class Shelf:
    """The pages that one update can read without waiting."""

    __slots__ = ("_loaded",)

    def __init__(self) -> None:
        self._loaded: dict[str, Page] = {}  # The cache may drop a page before it has been used.

    def get(self, name: str) -> Page | None:
        return self._loaded.get(name) or _cache.get(name)

    async def load(self, update: Update, names: Sequence[str]) -> None:
        for name in names:
            self._loaded[name] = self.get(name) or await _read(update, name)


async def write_page(update: Update, page: Page, ttl: float | None) -> None:
    text = f"{_VERSION}|{' '.join(page.holds)}"
    await update(_PREFIX + page.name, lambda _: text, ttl)
    _remember(page)


async def delete_pages(update: Update, names: list[str]) -> None:
    """Delete the pages, removing each from `names`. A page that is left behind is harmless."""
    while names:
        _cache.pop(names[-1], None)
        await update(_PREFIX + names[-1], lambda _: None, None)
        names.pop()


def unreadable() -> ConfigError:
    return ConfigError(
        "A spend ledger in this store is damaged or was written by a newer guardbus, and was left "
        "as it is. Upgrade guardbus, or restore the store from a backup."
    )


async def _read(update: Update, name: str) -> Page:
    stored = await update(_PREFIX + name, lambda same: same, None)
    if stored is None:
        return Page((), name)
    version, _, holds = str(stored).partition("|")
    if version != _VERSION:
        raise unreadable()
    return _remember(Page(holds.split(), name))


def _remember(page: Page) -> Page:
    _cache[page.name] = page
    if len(_cache) > _CACHED_PAGES:
        _cache.popitem(last=False)
    return page
