"""One HTTP exchange, over the guard's own pool or over a caller's httpx or httpx2 client."""

from __future__ import annotations

from collections.abc import AsyncIterable, Iterator
from typing import Any, Protocol

import anyio

from ._errors import NotSent, ServiceError
from ._pool import Pool
from ._reply import Reply
from ._settings import Settings

MAX_REPLY_BYTES = 32 * 2**20

# By name, since httpx and httpx2 have separate classes.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout")


class HTTPClient(Protocol):
    """An `AsyncClient` of httpx or httpx2."""

    def build_request(self, method: str, url: Any, *, content: bytes, headers: Any) -> Any: ...

    async def send(self, request: Any, *, stream: bool, follow_redirects: bool) -> Any: ...


class Endpoint:
    def __init__(self, settings: Settings, client: HTTPClient | None) -> None:
        self._address = settings.endpoint
        self._client = client
        self._is_httpx = any(kind.__module__ == "httpx" for kind in type(client).__mro__)
        if client is None:
            import httpx2  # now, rather than on the event loop during the first check

            # Built without the shared client, whose cookies must not pass between accounts.
            self._build: Any = httpx2.Request
        else:
            self._build = client.build_request
        headers = {"user-agent": "guardbus", **settings.headers}
        self._headers = [(name.encode(), value.encode()) for name, value in headers.items()]
        self._url = self._build("POST", self._address).url  # parsed once

    async def post(self, body: bytes) -> Reply:
        """The reply, whatever its status. Raises `ServiceError` when there is none."""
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
            request = self._build("POST", self._url, content=body, headers=self._headers)
            response = await client.send(request, stream=True, follow_redirects=False)
            try:
                raw = await _read(response.aiter_bytes())
            finally:
                await response.aclose()
        except Exception as error:
            return _describe(error)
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


async def _read(chunks: AsyncIterable[bytes]) -> bytes | None:
    """The body, or None if it is too long."""
    raw = bytearray()
    with anyio.CancelScope() as reading:
        async for chunk in chunks:
            raw += chunk
            if len(raw) > MAX_REPLY_BYTES:
                reading.cancel()  # a `break` would leave the client's own generators unclosed
    return None if len(raw) > MAX_REPLY_BYTES else bytes(raw)


def _describe(error: Exception) -> ServiceError:
    kind = type(error).__name__
    if kind not in _NEVER_CONNECTED:
        return ServiceError(f"The request to Aiceberg broke off ({kind}).")
    if any("CERTIFICATE_VERIFY_FAILED" in str(cause) for cause in _causes(error)):
        return NotSent(
            "Aiceberg's TLS certificate is not trusted. Check the URL, or name your "
            "organisation's certificate authority in SSL_CERT_FILE."
        )
    return NotSent(f"Cannot connect to Aiceberg ({kind}). Check the URL and the network.")


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    seen = set()
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        yield error
        error = error.__cause__ or error.__context__
