"""One page of keys, from any store."""

from ._protocol import Store


async def keys_after(store: Store, prefix: str, after: str, limit: int) -> list[str]:
    """In order, the first `limit` keys that start with `prefix` and sort after `after`."""
    if (paged := getattr(store, "keys_after", None)) is not None:
        page: list[str] = await paged(prefix, after, limit)
        return page
    return sorted(key for key in await store.keys(prefix) if key > after)[:limit]
