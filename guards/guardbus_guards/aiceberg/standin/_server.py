"""The stand-in's HTTP server. It runs on threads, so it serves any event loop, or none."""

from __future__ import annotations

import json
import socket
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, Self

from guardbus import ConfigError

from ._options import NamedFault
from ._service import Answer, Refusal, Service

_HOST = "127.0.0.1"
_PATH = "/eap/v1/event"
_Answering = Callable[[str | None, str, bytes], Answer | NamedFault]


@dataclass(kw_only=True, slots=True, eq=False, repr=False)
class StandIn(Service):
    """A local server that imitates Aiceberg's event API for the length of a `with` block.

    It works in sync and async code, listens on 127.0.0.1 only, and keeps everything that it
    receives in memory. Each option is also an attribute, which you can change while it runs.

    :ivar port: The port to listen on. The default, 0, picks a free one.
    :ivar api_key: The only API key that it accepts.
    :ivar block: Phrases that get the verdict `blocked`. Phrases match anywhere, ignoring case.
    :ivar flag: Phrases that get the verdict `flagged`.
    :ivar modify: Phrases that get the verdict `flagged` with the signal `modify`.
    :ivar event_types: The event types that the phrases apply to. The default is all of them.
    :ivar delay: The seconds to wait before each reply.
    :ivar fault: How every request fails: with an HTTP status from 300 to 599, or with `"hang"`,
        `"drop"`, `"not_json"`, `"error_body"`, `"no_verdict"` or `"unknown_verdict"`. The named
        faults happen after the event has been stored.
    :ivar faults: A list with one fault for each of the next requests, where `None` is a normal
        reply. When the list is used up, `fault` applies.
    :ivar retry_after: The `Retry-After` header to send with the statuses 429 and 503.
    :ivar block_word: The `event_result` of a block, such as `"rejected"`.
    :ivar signals: Whether a reply's signal fields are `"present"`, `"absent"` or `"null"`.
    :ivar open_without_id: Whether to leave `event_id` out of the reply that opens an event.
    :ivar close_without_id: Whether to leave `event_id` out of the reply that closes an event.
    :ivar close_needs_input: Whether to refuse a closing request that has no `input`.
    :ivar refuse_close_after_block: Whether to refuse to close an event that was blocked.
    :ivar refuse_second_close: Whether to refuse to close an event twice.
    :ivar echo: Whether each reply repeats the content, in a `reason` field.
    :ivar extra: Fields to add to each reply.
    :ivar clock: A function that returns the Unix time by which sessions expire.
    :ivar requests: The JSON body of each request so far.
    :ivar peak_in_flight: The most requests that it has served at the same time.
    :ivar connections_made: How many connections it has accepted.
    :raises ConfigError: If an option is given a bad value, or the port cannot be used.
    """

    port: int = 0
    delay: float = 0.0
    retry_after: str | None = None

    peak_in_flight: int = field(default=0, init=False)
    connections_made: int = field(default=0, init=False)
    _server: _Server | None = field(default=None, init=False)

    @property
    def url(self) -> str:
        """The base URL to give to `Aiceberg`.

        :raises ConfigError: If the stand-in has no port yet, because it has not been started.
        """
        if not self.port:
            raise ConfigError("The stand-in has no address yet. Start it: `with StandIn() as s:`.")
        return f"http://{_HOST}:{self.port}"

    @property
    def connections_open(self) -> int:
        """How many connections are open now."""
        return len(self._server.sockets) if self._server else 0

    def __enter__(self) -> Self:
        try:
            self._server = _Server(self, self._answer)
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"The stand-in cannot listen on port {self.port} ({error}). "
                "Choose another port, or 0 for any free port."
            ) from None
        self.port = self._server.server_address[1]
        self._server.thread.start()
        return self

    def __exit__(self, *exc_info: object) -> None:
        server, self._server = self._server, None
        if server is None:
            return
        server.stop()
        with server.lock:
            for connection in server.sockets:
                with suppress(OSError):
                    connection.shutdown(socket.SHUT_RDWR)
        server.server_close()


class _Server(ThreadingTCPServer):
    allow_reuse_address = sys.platform != "win32"  # Windows would share a port that is in use
    daemon_threads = True
    request_queue_size = 1024
    timeout = 0.5  # how soon it stops if it cannot be woken

    def __init__(self, standin: StandIn, answer: _Answering) -> None:
        self.standin = standin
        self.answer = answer
        self.lock = threading.Lock()
        self.sockets: set[socket.socket] = set()
        self.in_flight = 0
        self.stopping = threading.Event()
        self.thread = threading.Thread(target=self._serve, name="aiceberg-stand-in", daemon=True)
        super().__init__((_HOST, standin.port), _Handler)

    def _serve(self) -> None:
        while not self.stopping.is_set():
            self.handle_request()

    def stop(self) -> None:
        """Wake the thread with a connection. `shutdown()` would wait for its next poll."""
        self.stopping.set()
        with suppress(OSError), socket.create_connection((_HOST, self.server_address[1]), 1):
            pass
        self.thread.join()

    def verify_request(self, request: Any, client_address: Any) -> bool:
        return not self.stopping.is_set()

    def process_request(self, request: Any, client_address: Any) -> None:
        with self.lock:
            self.standin.connections_made += 1
            self.sockets.add(request)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self.lock:
            self.sockets.discard(request)
        super().shutdown_request(request)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    server_version = "aiceberg-stand-in"
    disable_nagle_algorithm = True
    server: _Server

    def handle(self) -> None:
        with suppress(OSError):  # a client may leave at any moment
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        """Log nothing."""

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not length.isdecimal():
            self.close_connection = True
            self._write(Refusal(411, "Content-Length is required").answer)
            return
        raw = self.rfile.read(int(length))
        if len(raw) < int(length):
            self.close_connection = True
        elif self.path != _PATH:
            self._write(Refusal(404, f"the endpoint is {_PATH}").answer)
        else:
            self._serve(raw)

    def _serve(self, raw: bytes) -> None:
        server, standin = self.server, self.server.standin
        with server.lock:
            answer = server.answer(
                self.headers.get("Authorization"), self.headers.get_content_type(), raw
            )
            server.in_flight += 1
            standin.peak_in_flight = max(standin.peak_in_flight, server.in_flight)
        try:
            server.stopping.wait(standin.delay)
            if answer == "hang":
                self.rfile.read()  # until the client gives up
        finally:
            with server.lock:
                server.in_flight -= 1
        if isinstance(answer, Answer):
            self._write(answer)
        else:
            self.close_connection = True

    def _write(self, answer: Answer) -> None:
        standin = self.server.standin
        self.send_response(answer.status)
        if isinstance(answer.body, bytes):
            body = answer.body
            self.send_header("Content-Type", "text/html")
        else:
            body = json.dumps(answer.body).encode()
            self.send_header("Content-Type", "application/json")
        self.send_header("Content-Length", str(len(body)))
        if 300 <= answer.status < 400:
            self.send_header("Location", standin.url + _PATH)
        if answer.status in (429, 503) and standin.retry_after is not None:
            self.send_header("Retry-After", standin.retry_after)
        self.end_headers()
        self.wfile.write(body)
