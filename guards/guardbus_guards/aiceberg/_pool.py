"""One HTTP client per event loop and endpoint, closed when its loop shuts down."""

from __future__ import annotations

import ipaddress
import ssl
from collections.abc import AsyncGenerator
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

import anyio
from anyio import to_thread
from anyio.lowlevel import RunVar

from . import _diagnosis
from ._errors import NotSent

if TYPE_CHECKING:
    from httpx2 import AsyncClient

# Further checks wait on a semaphore, because the HTTP client's own queue is slow when it is long.
MAX_IN_FLIGHT = 100

_pools: RunVar[dict[str, Pool]] = RunVar("aiceberg_pools")


class Pool:
    """The HTTP client and the request limit that all guards with one endpoint share."""

    def __init__(self, endpoint: str, registry: dict[str, Pool]) -> None:
        self.slots = anyio.Semaphore(MAX_IN_FLIGHT, fast_acquire=True)
        self._endpoint = endpoint
        self._client: AsyncClient | None = None
        self._creating = anyio.Lock()
        self._lifetime = self._live(registry)

    @classmethod
    async def of(cls, endpoint: str) -> Pool:
        registry = _pools.get(None)
        if registry is None:
            _pools.set(registry := {})
        pool = registry.get(endpoint)
        if pool is None:
            pool = registry[endpoint] = cls(endpoint, registry)
            await anext(pool._lifetime)
        return pool

    @classmethod
    async def close_if_idle(cls, endpoint: str) -> None:
        """Close the pool, unless it is busy: then another bus is using it, and will close it."""
        pool = (_pools.get(None) or {}).get(endpoint)
        if pool is not None and pool.slots.value == MAX_IN_FLIGHT:
            await pool._lifetime.aclose()

    async def client(self) -> AsyncClient:
        return self._client or await self._first_client()

    async def _first_client(self) -> AsyncClient:
        async with self._creating:
            if self._client is None:
                # Imports and certificates would hold up the loop for 50 ms or more.
                made = await to_thread.run_sync(_new_client, self._endpoint)
                if isinstance(made, NotSent):
                    raise made
                self._client = made
            return self._client

    async def _live(self, registry: dict[str, Pool]) -> AsyncGenerator[None]:
        # A loop has no shutdown callback, but asyncio and trio both close the async generators
        # that are still suspended, while they can still do I/O.
        try:
            yield
        finally:
            del registry[self._endpoint]  # its sockets would keep the dead loop alive
            if self._client is not None:
                with anyio.CancelScope(shield=True):
                    await self._client.aclose()


def _new_client(endpoint: str) -> AsyncClient | NotSent:
    try:
        return _client_for(endpoint)
    except Exception as error:  # not raised here, or it would be chained to a proxy's URL
        return _diagnosis.of_new_client(error)


def _client_for(endpoint: str) -> AsyncClient:
    import httpx2

    options: dict[str, Any] = {
        "limits": httpx2.Limits(
            max_connections=MAX_IN_FLIGHT,
            max_keepalive_connections=MAX_IN_FLIGHT,
            keepalive_expiry=30,  # longer than most model calls, shorter than a balancer's 60 s
        ),
        # For plain HTTP, an empty SSL context avoids loading the certificates.
        "verify": endpoint.startswith("https:") or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT),
    }
    if _is_loopback(endpoint):  # a proxy cannot reach it, and passing a transport disables proxies
        options = {"transport": httpx2.AsyncHTTPTransport(**options)}
    return httpx2.AsyncClient(timeout=None, **options)  # the guard's limit is the one deadline


def _is_loopback(url: str) -> bool:
    host = urlsplit(url).hostname or ""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
