"""Puts a loopback server further away: a relay, in a process of its own, that delays requests."""

import socket
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from multiprocessing import get_context


@contextmanager
def further_away(port: int, seconds: float) -> Iterator[int]:
    """The port of a relay to `port` that adds at least `seconds` to each round trip."""
    with socket.create_server(("127.0.0.1", 0)) as listener:
        relay = get_context("spawn").Process(target=_serve, args=(listener, port, seconds))
        relay.start()
        try:
            yield listener.getsockname()[1]
        finally:
            relay.kill()
            relay.join()


def _serve(listener: socket.socket, port: int, seconds: float) -> None:
    while True:
        client, server = listener.accept()[0], socket.create_connection(("127.0.0.1", port))
        for direction in ((client, server, seconds), (server, client, 0)):
            threading.Thread(target=_pass_on, args=direction, daemon=True).start()


def _pass_on(source: socket.socket, target: socket.socket, seconds: float) -> None:
    with suppress(OSError):
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        while data := source.recv(1 << 20):
            if seconds:
                time.sleep(seconds)
            target.sendall(data)
        target.shutdown(socket.SHUT_WR)
