"""A server on loopback that gives scripted answers, for the providers' real clients.

    with serving() as server:
        server.answers = [whole(429, {}), Reply("Hello.")]
        ...  # point a client at server.url, and then look at server.requests

An answer is an `Answer`, `DROP`, or a function of the `Request` that gives one. A `Reply` from
`replies.py` is such a function: it speaks whichever protocol the request was in.
"""

import json
import struct
import threading
import zlib
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

DROP = "drop"


class Request(NamedTuple):
    path: str
    body: dict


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


def aws_events(*named_payloads):
    """An AWS event stream. An event whose name ends in "Exception" is one."""
    return Answer(200, b"".join(_aws_message(*each) for each in named_payloads))


def aws_exception(code):
    return aws_events((code, {"message": "No."}))


def _aws_message(name, payload):
    kind = "exception" if name.endswith("Exception") else "event"
    headers = b"".join(
        bytes([len(key)]) + key.encode() + struct.pack("!BH", 7, len(value)) + value.encode()
        for key, value in {":message-type": kind, f":{kind}-type": name}.items()
    )
    body = json.dumps(payload).encode()
    message = struct.pack("!II", 16 + len(headers) + len(body), len(headers))
    message += struct.pack("!I", zlib.crc32(message)) + headers + body
    return message + struct.pack("!I", zlib.crc32(message))


class _Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        request = Request(unquote(urlsplit(self.path).path), json.loads(body or "{}"))
        server = self.server
        answer = server.answers[min(len(server.requests), len(server.answers) - 1)]
        server.requests.append(request)
        if callable(answer):
            answer = answer(request)
        if answer == DROP:
            return
        self.send_response(answer.status)
        self.send_header("content-length", str(len(answer.body) + answer.missing))
        for name, value in answer.headers.items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # The client may have left.
            self.end_headers()
            self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


@contextmanager
def serving():
    """The server gives its `answers` in turn, and then the last one for ever."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.005])
        thread.start()
        try:
            yield server
        finally:
            server.shutdown()
            thread.join()
