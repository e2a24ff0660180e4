"""A chat completions endpoint on loopback that fails as it is told to."""

import json
import threading
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer


class _Handler(BaseHTTPRequestHandler):
    """Follows the server's `statuses` in turn, and then the last one for ever.

    "drop" sends nothing. "cut" and "stall" send half of a reply, and then hang up or wait.
    """

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        server = self.server
        status = server.statuses[min(server.requests, len(server.statuses) - 1)]
        server.requests += 1
        if status == "drop":
            return
        partial, streamed = status in ("cut", "stall"), request.get("stream")
        if not partial and status != 200:
            self._send(status, "application/json", ['{"error": {}}'])
        elif streamed:
            events = [f"data: {_reply('delta', text)}\n\n" for text in ("Hel", "lo.")]
            self._send(200, "text/event-stream", [*events, "data: [DONE]\n\n"], partial)
        else:
            body = _reply("message", "Hello.")
            self._send(200, "application/json", [body[:9], body[9:]], partial)
        if status == "stall":
            server.closing.wait()

    def _send(self, status, kind, pieces, partial=False):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.send_header("content-length", str(len("".join(pieces))))
        self.send_header("retry-after-ms", "1")
        self.end_headers()
        self.wfile.write("".join(pieces[:1] if partial else pieces).encode())

    def log_message(self, *_):
        pass


def _reply(field, text):
    finish = "stop" if text.endswith(".") else None
    choice = {"index": 0, field: {"role": "assistant", "content": text}, "finish_reason": finish}
    return json.dumps({"id": "1", "created": 0, "model": "m", "choices": [choice]})


@contextmanager
def serving():
    with ThreadingHTTPServer(("127.0.0.1", 0), _Handler) as server:
        server.requests, server.closing = 0, threading.Event()
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        thread = threading.Thread(target=server.serve_forever, args=[0.01])
        thread.start()
        try:
            yield server
        finally:
            server.closing.set()
            server.shutdown()
            thread.join()
