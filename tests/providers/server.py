"""A server on loopback that gives scripted answers, whatever it is asked."""

import json
import struct
import threading
import zlib
from contextlib import contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

DROP = "drop"


@dataclass
class Answer:
    """`missing` is the number of bytes that are promised and never sent."""

    status: int
    body: bytes
    headers: dict = field(default_factory=dict)
    missing: int = 0


def whole(status, body, headers=None):
    return Answer(
        status, json.dumps(body).encode(), {"content-type": "application/json", **(headers or {})}
    )


def events(*payloads):
    """Server-sent events, each named after its `type` if it has one."""
    lines = (
        (f"event: {each['type']}\n" if "type" in each else "") + f"data: {json.dumps(each)}\n\n"
        for each in payloads
    )
    return Answer(200, "".join(lines).encode(), {"content-type": "text/event-stream"})


def aws_exception(code):
    """An AWS event stream that holds one exception."""
    named = {":message-type": "exception", ":exception-type": code}
    headers = b"".join(
        bytes([len(name)]) + name.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for name, value in named.items()
    )
    payload = b'{"message": "No."}'
    message = struct.pack("!II", 16 + len(headers) + len(payload), len(headers))
    message += struct.pack("!I", zlib.crc32(message)) + headers + payload
    return Answer(200, message + struct.pack("!I", zlib.crc32(message)))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers.get("content-length", 0)))
        server = self.server
        answer = server.answers[min(server.requests, len(server.answers) - 1)]
        server.requests += 1
        if answer == DROP:
            return
        self.send_response(answer.status)
        self.send_header("content-length", str(len(answer.body) + answer.missing))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """The server gives its `answers` in turn, and then the last one for ever."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.url = 0, f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.005])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
