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
    """Serves the event API on a loopback port for the length of a `with` block.

    Every option is an attribute too, and may be changed while it runs. It keeps all that it is
    sent in memory: `requests` has each body and `events` each event.
    """

    port: int = 0
    delay: float = 0.0
    retry_after: str | None = None

    peak_in_flight: int = field(default=0, init=False)
    connections_made: int = field(default=0, init=False)
    _server: _Server | None = field(default=None, init=False)

    @property
    def url(self) -> str:
        """The base URL to give to `Aiceberg`."""
        if not self.port:
            raise ConfigError("The stand-in has no address yet. Start it: `with StandIn() as s:`.")
        return f"http://{_HOST}:{self.port}"

    @property
    def connections_open(self) -> int:
        return len(self._server.sockets) if self._server else 0

    def __enter__(self) -> Self:
        try:
            self._server = _Server(self, self._answer)
        except (OSError, OverflowError) as error:
            raise ConfigError(
                f"The stand-in cannot listen on port {self.port} ({error}). "
                "Choose another, or 0 for any free one."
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
    allow_reuse_address = sys.platform != "win32"  # there it would share a port that is in use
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
        """Wake the thread with a connection, where `shutdown()` would wait for its next poll."""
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
