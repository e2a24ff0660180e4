"""The gateway's requests to the configured base URL. Keys pass through, and are kept nowhere."""

from __future__ import annotations

import json
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass

import httpx2

from ._codec import Json
from ._events import Assembly

_ANSWER_HEADERS = ("anthropic-", "request-id", "retry-after", "x-should-retry")


class ProviderError(Exception):
    """The provider's answer to a request that failed. Inside a stream, its status is 200."""

    def __init__(self, status: int, body: Json, headers: Mapping[str, str]) -> None:
        super().__init__(f"The provider answered with an error (HTTP {status}).")
        self.status_code, self.body, self.headers = status, body, headers


def error_body(message: str, kind: str = "api_error") -> Json:
    return {"type": "error", "error": {"type": kind, "message": message}}


def final_error(message: str, status: int = 424) -> ProviderError:
    """An error after which Claude Code does not try again, as it does after a 400."""
    body = error_body(message, "invalid_request_error")
    return ProviderError(status, body, {"x-should-retry": "false"})


@dataclass(eq=False, repr=False)
class Provider:
    """Where one request of Claude Code's goes, and with which headers."""

    http: httpx2.AsyncClient
    url: str
    headers: list[tuple[str, str]]
    #: The headers of the last answer that Claude Code should see.
    answered: Mapping[str, str] | None = None

    async def ask(self, body: Json, hear: Callable[[Json], Awaitable[None]] | None = None) -> Json:
        """The whole reply. `hear` gets each event of a streamed one as it comes."""
        content = json.dumps(body, separators=(",", ":"))
        try:
            async with self.http.stream(
                "POST", self.url, content=content, headers=self.headers, follow_redirects=False
            ) as response:
                return await self._read(response, hear)
        except httpx2.RequestError as error:
            error.request = httpx2.Request("POST", self.url)  # guards get it, so without the key
            raise

    async def _read(
        self, response: httpx2.Response, hear: Callable[[Json], Awaitable[None]] | None
    ) -> Json:
        headers = {k: v for k, v in response.headers.items() if k.startswith(_ANSWER_HEADERS)}
        self.answered = headers
        if not response.is_success:
            body = error_body(f"The provider answered with HTTP {response.status_code}.")
            with suppress(ValueError):
                body = json.loads(await response.aread())
            raise ProviderError(response.status_code, body, headers)
        if "event-stream" not in response.headers.get("content-type", ""):
            whole: Json = json.loads(await response.aread())
            return whole
        assembly = Assembly()
        async for sent in httpx2.EventSource(response, max_event_size=None):
            if not sent.data.startswith("{"):
                continue
            if (event := json.loads(sent.data))["type"] == "error":
                raise ProviderError(response.status_code, event, headers)
            assembly.add(event)
            if hear is not None:
                await hear(event)
        if not assembly.complete:
            raise httpx2.RemoteProtocolError("The provider's stream ended early.")
        return assembly.message()
