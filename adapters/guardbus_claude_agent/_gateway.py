"""A loopback server that Claude Code uses as its provider while one client is connected."""

from __future__ import annotations

import asyncio
import json
import secrets
import socket
from collections.abc import Awaitable, Callable, Mapping
from typing import Any

import anyio
import httpx2
import uvicorn

from guardbus.adapter import Turn

from ._codec import Json
from ._context import Conversation, RunEnded
from ._events import encoded, events_of
from ._model import reply_to
from ._provider import Provider, ProviderError, final_error

Receive = Callable[[], Awaitable[Any]]
Send = Callable[[Any], Awaitable[None]]

TOKEN_HEADER = "x-guardbus-gateway"
_MESSAGES, _COUNT = "/v1/messages", "/v1/messages/count_tokens"
_NOT_FORWARDED = {TOKEN_HEADER, "host", "connection", "content-length", "accept-encoding"}
_NOT_FORWARDED |= {"transfer-encoding", "keep-alive", "proxy-authorization", "upgrade"}
_HEARTBEAT = 20  # seconds; Claude Code gives up on a request that stays silent


class _Config(uvicorn.Config):
    def configure_logging(self) -> None:
        """Leave the loggers alone: the application may run on uvicorn itself."""


class LoopbackServer:
    """An ASGI application on a free port. Unlike `uvicorn.Server.serve`, it takes no signals."""

    def __init__(self, app: Callable[[Any, Receive, Send], Awaitable[None]]) -> None:
        config = _Config(
            app, interface="asgi3", http="h11", ws="none", lifespan="off", proxy_headers=False
        )
        config.timeout_keep_alive = 3600  # or a request may meet a connection as it closes
        config.load()
        self._server = uvicorn.Server(config)
        self._server.lifespan = config.lifespan_class(config)

    async def start(self) -> str:
        """Gives the server's URL."""
        listener = socket.create_server(("127.0.0.1", 0))
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await self._server.startup([listener])
        return f"http://127.0.0.1:{listener.getsockname()[1]}"

    async def close(self) -> None:
        """Drop the connections, and wait for the requests that they were making."""
        for server in self._server.servers:
            server.close()
        state = self._server.server_state
        for connection in list(state.connections):
            connection.transport.abort()
        await asyncio.sleep(0)
        if state.tasks:
            await asyncio.wait(list(state.tasks))


class Gateway:
    def __init__(self, conversation: Conversation, base_url: str, http: httpx2.AsyncClient) -> None:
        #: What Claude Code must send in `TOKEN_HEADER`.
        self.token = secrets.token_urlsafe(32)
        self._conversation = conversation
        self._base_url = base_url.rstrip("/")
        self._http = http

    async def __call__(self, scope: Any, receive: Receive, send: Send) -> None:
        answer = _Answer(send)
        given = dict(scope["headers"]).get(TOKEN_HEADER.encode(), b"")
        if not secrets.compare_digest(given, self.token.encode()):
            await answer.fail(final_error("This gateway serves only its own client.", 403))
        elif scope["method"] != "POST" or scope["path"] not in (_MESSAGES, _COUNT):
            await answer.fail(final_error("This gateway serves only the Messages API.", 404))
        else:
            chunks, more = [], True
            while more:
                message = await receive()
                chunks.append(message.get("body", b""))
                more = message.get("more_body", False)
            async with anyio.create_task_group() as group:
                group.start_soon(answer.keep_alive, receive, group.cancel_scope)
                await self._serve(scope, b"".join(chunks), answer)
                group.cancel_scope.cancel()

    async def _serve(self, scope: Any, content: bytes, answer: _Answer) -> None:
        headers = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in scope["headers"]]
        query = scope["query_string"].decode("latin-1")
        url = self._base_url + scope["path"] + (f"?{query}" if query else "")
        provider = Provider(self._http, url, [h for h in headers if h[0] not in _NOT_FORWARDED])
        try:
            body = json.loads(content)
            answer.streamed = bool(body.get("stream"))
            if scope["path"] == _MESSAGES:
                reply = await reply_to(self._conversation, body, dict(headers), provider)
            elif self._may_count():
                reply = await provider.ask(body)
            else:
                raise final_error("Counting tokens would send content past the guards.", 404)
        except ProviderError as error:
            await answer.fail(error)
        except RunEnded:
            await answer.fail(final_error("No guarded run is in progress."))
        except Exception as error:  # not for the server's log, since it may quote content
            await answer.fail(final_error(f"The gateway failed with {type(error).__name__}."))
        else:
            await answer.give(reply, provider.answered or {})

    def _may_count(self) -> bool:
        hooks = "on_memory", "before_model", "around_model", "after_tool"
        return not Turn(self._conversation.options).guards_on(*hooks)


class _Answer:
    def __init__(self, send: Send) -> None:
        self.streamed = False
        self._send = send
        self._begun = self._ended = False

    async def keep_alive(self, receive: Receive, work: anyio.CancelScope) -> None:
        """Cancel `work` if Claude Code hangs up, as it does when it is interrupted."""
        while not work.cancel_called:
            with anyio.move_on_after(_HEARTBEAT):
                await receive()
                work.cancel()
            if self.streamed and not (self._ended or work.cancel_called):
                await self._write(200, {}, encoded([{"type": "ping"}]), streamed=True, more=True)

    async def give(self, reply: Json, headers: Mapping[str, str]) -> None:
        body = encoded(events_of(reply)) if self.streamed else json.dumps(reply).encode()
        await self._write(200, headers, body, streamed=self.streamed)

    async def fail(self, error: ProviderError) -> None:
        if self._begun:
            body = encoded([{**error.body, "type": "error"}])
        else:
            body = json.dumps(error.body).encode()
        await self._write(error.status_code, error.headers, body, streamed=False)

    async def _write(
        self,
        status: int,
        headers: Mapping[str, str],
        body: bytes,
        *,
        streamed: bool,
        more: bool = False,
    ) -> None:
        begun, self._begun, self._ended = self._begun, True, not more
        if not begun:
            kind = "text/event-stream" if streamed else "application/json"
            fields = [
                (k.encode(), v.encode()) for k, v in {**headers, "content-type": kind}.items()
            ]
            await self._send({"type": "http.response.start", "status": status, "headers": fields})
        await self._send({"type": "http.response.body", "body": body, "more_body": more})
