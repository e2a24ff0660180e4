"""One POST, repeated only when the service cannot have stored it, within the caller's deadline."""

from __future__ import annotations

import json
import random
from collections.abc import Mapping
from time import monotonic, time

import anyio

from ._breaker import Breaker
from ._errors import NotSent, ServiceError
from ._http import Endpoint
from ._reply import Reply

ATTEMPTS = 3
FIRST_PAUSE = 0.1

_encode = json.JSONEncoder(separators=(",", ":")).encode


class Transport:
    def __init__(self, endpoint: Endpoint, max_bytes: int) -> None:
        self._endpoint = endpoint
        self._max_bytes = max_bytes
        self._breaker = Breaker()

    async def post(self, payload: Mapping[str, object], limit: float) -> Reply:
        """The reply, whatever its status. Raises `ServiceError` when there is none.

        The caller enforces the time limit by cancelling. `limit` is that limit in seconds, and is
        used only to tell a timeout from another cancellation.
        """
        body = _encode(payload).encode()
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

    async def _post_with_retries(self, body: bytes) -> Reply:
        for attempt in range(ATTEMPTS - 1):
            try:
                reply = await self._endpoint.post(body)
            except NotSent:
                if not await _pause(attempt, None):
                    raise
            else:
                turned_away = reply.status in (429, 503) and not reply.ruling(("input", "output"))
                if not (turned_away and await _pause(attempt, reply.retry_after)):
                    return reply
        return await self._endpoint.post(body)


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
