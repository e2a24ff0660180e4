"""One POST, repeated only when the service cannot have stored it, within the caller's deadline."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from contextlib import aclosing
from time import monotonic, time
from typing import Any, Protocol

import anyio

from ._breaker import Breaker
from ._errors import NotSent, ServiceError
from ._pool import Pool
from ._reply import Reply
from ._settings import Settings

ATTEMPTS = 3
FIRST_PAUSE = 0.1
MAX_REPLY_BYTES = 32 * 2**20

# By name, since httpx and httpx2 have separate classes and a caller may bring either.
_NEVER_CONNECTED = ("ConnectError", "ConnectTimeout", "PoolTimeout")


class HTTPClient(Protocol):
    """An `AsyncClient` of httpx or httpx2."""

    def build_request(self, method: str, url: str, *, content: bytes, headers: Any) -> Any: ...

    async def send(self, request: Any, *, stream: bool, follow_redirects: bool) -> Any: ...


class Transport:
    def __init__(self, settings: Settings, client: HTTPClient | None, max_bytes: int) -> None:
        self._endpoint = settings.endpoint
        self._headers = {"user-agent": "guardbus", **settings.headers}
        self._client = client
        self._max_bytes = max_bytes
        self._breaker = Breaker()
        if client is None:
            import httpx2  # now, rather than on the event loop during the first check

            self._url = httpx2.URL(settings.endpoint)
            self._request = httpx2.Request

    async def post(self, payload: Mapping[str, object], limit: float) -> Reply:
        """The reply, whatever its status. Raises `ServiceError` when there is none.

        The caller enforces the deadline. `limit` says how long that is, which tells a timeout from
        any other cancellation.
        """
        body = json.dumps(payload, separators=(",", ":")).encode()
        if len(body) > self._max_bytes:
            raise NotSent(
                f"The event is {len(body):,} bytes, over the limit of {self._max_bytes:,}, and "
                "content is never truncated. Raise Aiceberg(max_bytes=), or shorten the content."
            )
        self._breaker.admit()
        started = monotonic()
        try:
            reply = await self._post_with_retries(body)
        except ServiceError as error:
            self._breaker.failed(str(error))
            raise
        except anyio.get_cancelled_exc_class():
            if monotonic() - started >= 0.9 * limit:
                self._breaker.timed_out(started)
            raise
        if reply.status == 429 or reply.status >= 500:
            self._breaker.failed(f"Aiceberg answered HTTP {reply.status}.")
        else:
            self._breaker.answered()
        return reply

    async def aclose(self) -> None:
        """Close this loop's connections. A caller's own client is theirs to close."""
        await Pool.close_if_idle(self._endpoint)

    async def _post_with_retries(self, body: bytes) -> Reply:
        for attempt in range(ATTEMPTS - 1):
            try:
                reply = await self._post_once(body)
            except NotSent:
                if not await _pause(attempt, None):
                    raise
            else:
                turned_away = reply.status in (429, 503) and not reply.ruling(("input", "output"))
                if not (turned_away and await _pause(attempt, reply.retry_after)):
                    return reply
        return await self._post_once(body)

    async def _post_once(self, body: bytes) -> Reply:
        pool = await Pool.of(self._endpoint)
        async with pool.slots:
            try:
                return await self._exchange(pool, body)
            except ServiceError:
                raise
            except Exception as error:
                failure = _describe(error)
        # Raised out here to drop the client's exception, which holds the key and the content.
        raise failure

    async def _exchange(self, pool: Pool, body: bytes) -> Reply:
        client = self._client
        if client is None:
            # Built directly: it is cheaper, and the shared client's cookies stay out of it.
            request = self._request("POST", self._url, content=body, headers=self._headers)
            client = pool.client
        else:
            request = client.build_request(
                "POST", self._endpoint, content=body, headers=self._headers
            )
        response = await client.send(request, stream=True, follow_redirects=False)
        raw = bytearray()
        try:
            async with aclosing(response.aiter_bytes()) as chunks:
                async for chunk in chunks:
                    raw += chunk
                    if len(raw) > MAX_REPLY_BYTES:
                        raise ServiceError("Aiceberg's reply is too long to read. Check the URL.")
        finally:
            await response.aclose()
        return Reply.parse(response.status_code, bytes(raw), response.headers.get("retry-after"))


def _describe(error: Exception) -> ServiceError:
    kind = type(error).__name__
    if kind not in _NEVER_CONNECTED:
        return ServiceError(f"The request to Aiceberg broke off ({kind}).")
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return NotSent(
            "Aiceberg's TLS certificate is not trusted. Check the URL, or name your "
            "organisation's certificate authority in SSL_CERT_FILE."
        )
    return NotSent(f"Cannot connect to Aiceberg ({kind}). Check the URL and the network.")


async def _pause(attempt: int, retry_after: str | None) -> bool:
    """Wait for the next attempt, or return False at once if it would come too late."""
    backoff = FIRST_PAUSE * 2**attempt * random.uniform(0.5, 1)
    seconds = max(backoff, _seconds(retry_after)) if retry_after else backoff
    if anyio.current_time() + seconds >= anyio.current_effective_deadline():
        return False
    await anyio.sleep(seconds)
    return True


def _seconds(retry_after: str) -> float:
    """The wait that a Retry-After header asks for, as a number or a date; 0 if it is neither."""
    from email.utils import mktime_tz, parsedate_tz

    try:
        date = parsedate_tz(retry_after)
        return mktime_tz(date) - time() if date else float(retry_after)
    except (ValueError, OverflowError):
        return 0.0
