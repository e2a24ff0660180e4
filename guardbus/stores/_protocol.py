"""The interface that every store has."""

from collections.abc import Callable
from typing import Any, Protocol, runtime_checkable


@runtime_checkable
class Store(Protocol):
    """A key-value store for JSON values, which tasks, threads and processes can share safely.

    To use your own database, implement `update` and `keys`, and pass an instance as
    `Bus(store=...)`. Raise an `OSError`, such as `ConnectionError`, when the database cannot be
    reached.

    The class may also have two methods that make it faster:

    - `update_nowait(key, change, *, ttl=None)` is `update` as a plain method. If it would have to
      wait, it writes nothing and raises `anyio.WouldBlock`.
    - `async keys_after(prefix, after, limit)` returns, in order, the first `limit` keys that start
      with `prefix` and sort after `after`.
    """

    async def update(
        self, key: str, change: Callable[[Any], Any], *, ttl: float | None = None
    ) -> Any:
        """Atomically replace the value under a key with `change(current)`.

        To read a value, pass a function that returns its argument. An unchanged value with no `ttl`
        is not written.

        :param key: The key.
        :param change: Takes a private copy of the current value, or `None` if the key is absent or
            has expired. It returns the new value, or `None` to delete the key. It may be called
            more than once, in a worker thread or under a lock, so it must be quick and must not use
            the store. If it raises, nothing is written and the exception propagates.
        :param ttl: The number of seconds from now after which the key expires. `None` keeps the
            key's expiry, and gives a new key none.
        :return: What the last call of `change` returned.
        """
        ...

    async def keys(self, prefix: str) -> list[str]:
        """List keys.

        :param prefix: The literal text that the keys start with.
        :return: The keys that have this prefix and have not expired.
        """
        ...
