from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Store(Protocol):
    """JSON values by key, shared safely by every task, thread and process that can reach them.

    A store's class may also have `update_nowait`: `update` as a plain method, which writes nothing
    and raises `anyio.WouldBlock` where it would have to wait. It spares callers a task. And it may
    have `async keys_after(prefix, after, limit)`: in order, the first `limit` of `keys(prefix)`
    that sort after `after`. With it, listing a page of approvals does not read them all.
    """

    async def update(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        """Atomically replace the value under `key` with `change(current)`, and return the result.

        `current` is a private copy, or None when the key is absent or has expired. Returning None
        deletes the key. `change` may be called more than once, and in a worker thread; only the
        last call counts. It may run under a lock, so it must be quick and not use the store.
        If it raises, nothing is written and the exception propagates.

        `ttl` restarts the key's expiry, in seconds. None leaves the expiry as it is, and a new key
        then has none. An unchanged value with no `ttl` writes nothing, which is how one reads.
        """
        ...

    async def keys(self, prefix: str) -> list[str]:
        """List the keys that start with `prefix` and have not expired."""
        ...
