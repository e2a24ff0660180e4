"""Helpers that work on any store: paging through keys, and namespaces."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import quote

import anyio

from guardbus._types.errors import ConfigError

from ._protocol import Store

_SAMPLE = 200


async def keys_after(store: Store, prefix: str, after: str, limit: int) -> list[str]:
    """List one page of a store's keys, in order.

    Keys of printable ASCII with no backslash sort as Python strings do. Other keys may sort in an
    order that depends on the store, so always continue from the last key of the previous page.

    :param store: Any store. If it has no `keys_after` method, all keys with the prefix are read.
    :param prefix: The literal text that the keys start with.
    :param after: The last key of the previous page, or `""` for the first page.
    :param limit: The largest number of keys to return.
    :return: The keys.
    """
    if (paged := getattr(store, "keys_after", None)) is not None:
        page: list[str] = await paged(prefix, after, limit)
        return page
    return sorted(key for key in await store.keys(prefix) if key > after)[:limit]


async def narrowest(store: Store, prefixes: Sequence[str]) -> str:
    """The prefix with the fewest keys, estimated from one page of each."""
    if len(prefixes) == 1:
        return prefixes[0]
    sizes = {each: len(await keys_after(store, each, "", _SAMPLE)) for each in prefixes}
    return min(prefixes, key=sizes.__getitem__)


def describe_store(store: Store) -> str:
    """Name a store for an error message or a log, without revealing a password.

    :param store: Any store.
    :return: The kind and location of a built-in store, or the class name of any other store.
    """
    kind = type(store)
    return repr(store) if kind.__module__.startswith("guardbus.") else kind.__name__


def key_part(text: str) -> str:
    """Escape `text` for use as one segment of a key."""
    return quote(text, safe="", errors="surrogatepass")


def kind_of(key: str) -> str:
    """The first segment of `key` within its namespace, such as "session" or "spend"."""
    steps = key.split("/", 3)
    return steps[2] if steps[0] == "namespace" and len(steps) > 2 else steps[0]


class PrefixedStore:
    """The keys of `store` that start with `prefix`, as a store of their own."""

    def __init__(self, store: Store, prefix: str) -> None:
        self.whole = store
        self._prefix = prefix
        self._update_nowait = getattr(type(store), "update_nowait", None)

    def __repr__(self) -> str:
        return f"{describe_store(self.whole)} under {self._prefix!r}"

    async def update(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        return await self.whole.update(self._prefix + key, change, ttl=ttl)

    def update_nowait(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        if self._update_nowait is None:
            raise anyio.WouldBlock
        return self._update_nowait(self.whole, self._prefix + key, change, ttl=ttl)

    async def keys(self, prefix: str) -> list[str]:
        own = self._prefix
        return [key.removeprefix(own) for key in await self.whole.keys(own + prefix)]

    async def keys_after(self, prefix: str, after: str, limit: int) -> list[str]:
        own = self._prefix
        page = await keys_after(self.whole, own + prefix, own + after, limit)
        return [key.removeprefix(own) for key in page]


def in_namespace(store: Store, namespace: str | None) -> Store:
    """The part of `store` that belongs to `namespace`. With none, that is `store` itself."""
    if namespace is None:
        return store
    if not isinstance(namespace, str) or not namespace:
        raise ConfigError('namespace= takes a name, such as "acme". Leave it out to have none.')
    return PrefixedStore(store, f"namespace/{key_part(namespace)}/")
