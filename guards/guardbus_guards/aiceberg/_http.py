"""One HTTP exchange, over the guard's own pool or over a caller's httpx or httpx2 client."""

from __future__ import annotations

from collections.abc import AsyncIterator, Callable
from typing import Any, Protocol

import anyio

from . import _diagnosis
from ._errors import NotSent, ServiceError
from ._pool import Pool
from ._reply import Reply
from ._settings import Settings

MAX_REPLY_BYTES = 32 * 2**20


class HTTPClient(Protocol):
    """An `AsyncClient` of httpx or httpx2."""

    def build_request(self, method: str, url: Any, *, content: bytes, headers: Any) -> Any: ...

    async def send(self, request: Any, *, stream: bool, follow_redirects: bool) -> Any: ...


class Endpoint:
    def __init__(self, settings: Settings, client: HTTPClient | None) -> None:
        self._address = settings.endpoint
        self._client = client
        self._is_httpx = any(kind.__module__ == "httpx" for kind in type(client).__mro__)
        self._request_of = (
            _own_requests(settings) if client is None else _requests(settings, client)
        )

    async def post(self, body: bytes) -> Reply:
        """The reply, whatever its status. Raises `ServiceError` when there is none."""
        if getattr(self._client, "is_closed", False):
            raise NotSent("The client given as client= is closed. Close it after the bus.")
        pool = await Pool.of(self._address)
        async with pool.slots:
            client = self._client or await pool.client()
            exchange = self._exchange_in_own_task if self._is_httpx else self._exchange
            outcome = await exchange(client, body)
        if isinstance(outcome, ServiceError):
            raise outcome
        return outcome

    async def aclose(self) -> None:
        """Close this loop's connections. A caller's own client is theirs to close."""
        await Pool.close_if_idle(self._address)

    async def _exchange(self, client: HTTPClient, body: bytes) -> Reply | ServiceError:
        # A failure is returned, not raised, so that it is not chained to the client's exception,
        # which holds the key and the content.
        try:
            response = await client.send(
                self._request_of(body), stream=True, follow_redirects=False
            )
            try:
                raw = await _read(response.aiter_bytes())
            finally:
                await response.aclose()
        except Exception as error:
            return _diagnosis.of_request(error)
        if raw is None:
            return ServiceError("Aiceberg's reply is too long to read. Check the URL.")
        return Reply.parse(response.status_code, raw, response.headers.get("retry-after"))

    async def _exchange_in_own_task(self, client: HTTPClient, body: bytes) -> Reply | ServiceError:
        # asyncio's own Task.cancel() makes httpx lose connections from its pool for good. A child
        # task is cancelled by a cancel scope instead, which httpx survives.
        outcomes = []

        async def exchange() -> None:
            outcomes.append(await self._exchange(client, body))

        async with anyio.create_task_group() as tasks:
            tasks.start_soon(exchange)
        return outcomes[0]


def _own_requests(settings: Settings) -> Callable[[bytes], object]:
    """Requests built without the shared client, whose cookies must not pass between accounts."""
    import httpx2  # now, rather than on the event loop during the first check

    url = httpx2.URL(settings.endpoint)
    headers = {"user-agent": "guardbus", **settings.headers}
    return lambda body: httpx2.Request("POST", url, headers=headers, content=body)


def _requests(settings: Settings, client: HTTPClient) -> Callable[[bytes], object]:
    """Requests that have the client's own headers and cookies too."""
    sample = client.build_request("POST", settings.endpoint, content=b"", headers=None)
    url, headers = sample.url, type(sample.headers)(settings.headers)  # parsed once
    return lambda body: client.build_request("POST", url, content=body, headers=headers)


async def _read(chunks: AsyncIterator[bytes]) -> bytes | None:
    """The body, or None if it is too long."""
    raw = bytearray()
    async for chunk in chunks:
        raw += chunk
        if len(raw) > MAX_REPLY_BYTES:
            await _stop_reading(chunks)
            return None
    return bytes(raw)


async def _stop_reading(chunks: AsyncIterator[bytes]) -> None:
    # Merely leaving the loop would leave the client's own generators unclosed.
    with anyio.CancelScope() as reading:
        reading.cancel()
        async for _ in chunks:
            pass
