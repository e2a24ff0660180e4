"""A loopback server that speaks OpenAI's two protocols, chat completions and responses.

It plays the model from a script. Its ids and times depend only on the number of the request, so
two runs of one script can be compared byte for byte.
"""

import base64
import json
import select
import socket
import threading
import time
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from guardbus import ToolCall

API_KEY = "loopback-key"
INPUT_TOKENS, CACHED_TOKENS, OUTPUT_TOKENS, REASONING_TOKENS = 100, 20, 30, 10
PATIENCE = 20  # seconds; only a failing test waits this long

_CREATED = 1_700_000_000
_FRAGMENT = 5  # characters to a delta: short enough to split any secret


@dataclass
class Reply:
    """One answer. A stream stalls before the last delta of its text until `hold` is set."""

    text: str = ""
    calls: Sequence[ToolCall] = ()
    reasoning: str = ""
    citation: str = ""
    refusal: bool = False
    logprobs: bool = False
    hold: threading.Event | None = None


class Entry(NamedTuple):
    """A piece of a conversation. Its kind is a role, "call", "result" or "reasoning"."""

    kind: str
    text: str
    id: str = ""


@dataclass
class Request:
    """`entries` is all that the model reads, with what the server kept of earlier turns."""

    path: str
    body: dict
    entries: list[Entry]

    def texts(self, kind):
        return [entry.text for entry in self.entries if entry.kind == kind]


def sealed(reasoning):
    """The opaque copy of a thought that the server hands out, and could read back."""
    return base64.b64encode(reasoning.encode()).decode()


class _Rejected(Exception):
    pass


class OpenAIServer:
    """Serves for the length of a `with` block.

    `script` has a `Reply`, a text or a `ToolCall` for each accepted request, or is a function of
    the `Request`. `requests` holds what was accepted, `rejections` why the rest was not, and
    `hung_up` is set when a client closes a stream before its end.
    """

    def __init__(self, script=()):
        self._lock = threading.Lock()
        self._sockets = []
        self.play(script)

    def play(self, script):
        """Start again, with `script`."""
        self.requests, self.rejections = [], []
        self.hung_up = threading.Event()
        self._script = script if callable(script) else list(script)
        self._kept, self._reasoning_of = {}, {}

    @property
    def url(self):
        return f"http://127.0.0.1:{self._server.server_address[1]}/v1"

    def __enter__(self):
        self._server = ThreadingTCPServer(("127.0.0.1", 0), _Handler)
        self._server.owner = self
        threading.Thread(target=self._server.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        for connection in self._sockets:
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self._server.server_close()

    def _answer(self, path, key, body):
        if key != f"Bearer {API_KEY}":
            raise _Rejected("The API key is wrong.")
        protocol = {"/v1/chat/completions": _Chat, "/v1/responses": _Responses}.get(path)
        if protocol is None or not body.get("model"):
            raise _Rejected("The path is unknown, or no model is named.")
        earlier = body.get("previous_response_id")
        if earlier and earlier not in self._kept:
            raise _Rejected(f"There is no stored response {earlier}.")
        request = Request(path, body, self._kept.get(earlier, []) + protocol.read(body))
        protocol.validate(request.entries)
        self._require_reasoning(body.get("input", ()))
        answer = protocol(self._next_reply(request), body, len(self.requests) + 1)
        self.requests.append(request)
        if protocol is _Responses:
            self._remember(request, answer.whole())
        return answer

    def _remember(self, request, response):
        first, *rest = output = response["output"]
        if first["type"] == "reasoning":
            self._reasoning_of |= {item["id"]: first["id"] for item in rest}
        if request.body.get("store", True):
            self._kept[response["id"]] = request.entries + _Responses.read({"input": output})

    def _require_reasoning(self, items):
        """An item that is sent back under its own id needs the reasoning that led to it."""
        ids = {item.get("id") for item in items}
        if missing := {self._reasoning_of[i] for i in ids & self._reasoning_of.keys()} - ids:
            raise _Rejected(f"These reasoning items are missing: {sorted(missing)}.")

    def _next_reply(self, request):
        if not self._script:
            raise _Rejected("The script has run out.")
        step = self._script(request) if callable(self._script) else self._script.pop(0)
        if isinstance(step, ToolCall):
            return Reply(calls=[step])
        return Reply(step) if isinstance(step, str) else step


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def handle(self):
        self.server.owner._sockets.append(self.connection)
        with suppress(OSError):  # a client may leave at any moment
            super().handle()

    def log_message(self, *_):
        pass

    def do_POST(self):
        owner = self.server.owner
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            with owner._lock:
                answer = owner._answer(self.path, self.headers["Authorization"], body)
        except _Rejected as why:
            owner.rejections.append(str(why))
            self._send(400, {"error": {"type": "invalid_request_error", "message": str(why)}})
            return
        if not body.get("stream"):
            self._send(200, answer.whole())
            return
        hung_up = owner.hung_up
        try:
            self._stream(answer.events())
        except ConnectionError:
            hung_up.set()
            raise

    def _send(self, status, body):
        data = json.dumps(body).encode()
        self._head(status, {"Content-Type": "application/json", "Content-Length": len(data)})
        self.wfile.write(data)

    def _head(self, status, headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name, value)
        self.end_headers()

    def _stream(self, events):
        self._head(200, {"Content-Type": "text/event-stream", "Transfer-Encoding": "chunked"})
        for event in events:
            if isinstance(event, threading.Event):
                self._wait_for(event)
            else:
                self._chunk(event.encode())
        self._chunk(b"")

    def _chunk(self, data):
        self.wfile.write(b"%x\r\n%b\r\n" % (len(data), data))

    def _wait_for(self, hold):
        deadline = time.monotonic() + PATIENCE
        while not hold.is_set():
            # In the middle of a reply, a socket becomes readable only by being closed.
            if select.select([self.connection], [], [], 0.005)[0]:
                raise ConnectionAbortedError
            if time.monotonic() > deadline:
                raise TimeoutError


def _fragments(text):
    return [text[start : start + _FRAGMENT] for start in range(0, len(text), _FRAGMENT)]


def _text_of(content):
    if isinstance(content, list):
        return "".join(part.get("text") or part.get("refusal") or "" for part in content)
    return content or ""


def _require_pairs(entries):
    calls, results = (Counter(e.id for e in entries if e.kind == k) for k in ("call", "result"))
    if unanswered := calls - results:
        raise _Rejected(f"These tool calls have no result: {list(unanswered)}.")
    if unasked := results - calls:
        raise _Rejected(f"These results answer no tool call: {list(unasked)}.")


class _Protocol:
    def __init__(self, reply, body, number):
        self.reply, self.body, self.number = reply, body, number
        self.calls = [
            (call.id or f"call_{number}_{place}", call.name, json.dumps(call.args))
            for place, call in enumerate(reply.calls)
        ]

    def logprobs(self, text):
        tokens = _fragments(text) if self.reply.logprobs else []
        return [
            {"token": token, "logprob": -0.5, "bytes": list(token.encode()), "top_logprobs": []}
            for token in tokens
        ]

    def citation(self):
        title = self.reply.citation
        return {"title": title, "url": "https://example.org/a", "start_index": 0, "end_index": 1}

    def text_deltas(self, event_of):
        fragments = _fragments(self.reply.text)
        for place, fragment in enumerate(fragments, 1):
            if self.reply.hold and place == len(fragments):
                yield self.reply.hold
            yield event_of(fragment)


class _Chat(_Protocol):
    """/chat/completions. Reasoning comes as `reasoning_details`, as OpenRouter sends it."""

    @staticmethod
    def read(body):
        entries = []
        for message in body["messages"]:
            role, text = message["role"], _text_of(message.get("content") or message.get("refusal"))
            if role == "tool":
                entries.append(Entry("result", text, message["tool_call_id"]))
                continue
            calls = message.get("tool_calls", ())
            if message.get("content") is None and not (text or calls):
                raise _Rejected("A message needs content or tool calls.")
            if text or not calls:
                entries.append(Entry(role, text))
            entries += [Entry("call", c["function"]["arguments"], c["id"]) for c in calls]
        return entries

    @staticmethod
    def validate(entries):
        """The results must come straight after their calls."""
        batch = []
        for entry in [*entries, Entry("end", "")]:
            follows_results = batch and batch[-1].kind == "result"
            if entry.kind != "result" and (entry.kind != "call" or follows_results):
                _require_pairs(batch)
                batch = []
            if entry.kind in ("call", "result"):
                batch.append(entry)

    def whole(self):
        reply = self.reply
        message = {
            "role": "assistant",
            "content": None,
            **self._words(reply.text),
            **self._asides(),
        }
        if self.calls:
            message["tool_calls"] = [self._call(*call) for call in self.calls]
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        choice["logprobs"] = self._logprobs(reply.text)
        return self._envelope("chat.completion", choices=[choice], usage=self._usage())

    def events(self):
        yield self._delta({"role": "assistant", "content": "", **self._asides()})
        yield from self.text_deltas(
            lambda text: self._delta(self._words(text), logprobs=self._logprobs(text))
        )
        for index, (call_id, name, arguments) in enumerate(self.calls):
            yield self._delta({"tool_calls": [{"index": index, **self._call(call_id, name, "")}]})
            for fragment in _fragments(arguments):
                piece = {"index": index, "function": {"arguments": fragment}}
                yield self._delta({"tool_calls": [piece]})
        yield self._delta({}, finish_reason=self._finish_reason())
        if self.body.get("stream_options", {}).get("include_usage"):
            yield self._event(choices=[], usage=self._usage())
        yield "data: [DONE]\n\n"

    def _words(self, text):
        return {"refusal" if self.reply.refusal else "content": text} if text else {}

    def _asides(self):
        asides = {}
        if self.reply.reasoning:
            asides["reasoning_details"] = [{"type": "reasoning.text", "text": self.reply.reasoning}]
        if self.reply.citation:
            asides["annotations"] = [{"type": "url_citation", "url_citation": self.citation()}]
        return asides

    def _logprobs(self, text):
        return {"content": self.logprobs(text), "refusal": None} if self.reply.logprobs else None

    @staticmethod
    def _call(call_id, name, arguments):
        function = {"name": name, "arguments": arguments}
        return {"id": call_id, "type": "function", "function": function}

    def _finish_reason(self):
        return "tool_calls" if self.calls else "stop"

    @staticmethod
    def _usage():
        return {
            "prompt_tokens": INPUT_TOKENS,
            "completion_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "prompt_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "completion_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        }

    def _envelope(self, kind, **fields):
        head = {"id": f"chatcmpl-{self.number}", "object": kind, "created": _CREATED}
        return {**head, "model": self.body["model"], **fields}

    def _delta(self, delta, finish_reason=None, logprobs=None):
        choice = {"index": 0, "delta": delta, "finish_reason": finish_reason, "logprobs": logprobs}
        return self._event(choices=[choice])

    def _event(self, **fields):
        return f"data: {json.dumps(self._envelope('chat.completion.chunk', **fields))}\n\n"


class _Responses(_Protocol):
    """/responses. Unless `store` is false, the server keeps the conversation."""

    @staticmethod
    def read(body):
        entries = []
        for item in body["input"]:
            match item.get("type", "message"):
                case "message":
                    entries.append(Entry(item["role"], _text_of(item["content"])))
                case "function_call":
                    entries.append(Entry("call", item["arguments"], item["call_id"]))
                case "function_call_output":
                    entries.append(Entry("result", _text_of(item["output"]), item["call_id"]))
                case "reasoning":
                    thought = base64.b64decode(item.get("encrypted_content") or "").decode()
                    entries.append(Entry("reasoning", thought, item["id"]))
                case other:
                    raise _Rejected(f"An input item cannot have the type {other}.")
        return entries

    @staticmethod
    def validate(entries):
        _require_pairs(entries)
        for entry, following in zip(entries, [*entries[1:], Entry("end", "")], strict=False):
            if entry.kind == "reasoning" and following.kind not in ("assistant", "call"):
                raise _Rejected(f"The reasoning item {entry.id} lacks the item that it led to.")

    def whole(self):
        usage = {
            "input_tokens": INPUT_TOKENS,
            "output_tokens": OUTPUT_TOKENS,
            "total_tokens": INPUT_TOKENS + OUTPUT_TOKENS,
            "input_tokens_details": {"cached_tokens": CACHED_TOKENS},
            "output_tokens_details": {"reasoning_tokens": REASONING_TOKENS},
        }
        return {
            "id": f"resp_{self.number}",
            "object": "response",
            "created_at": _CREATED,
            "model": self.body["model"],
            "status": "completed",
            "output": [{**item, "status": "completed"} for item in self._items()],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": usage,
        }

    def events(self):
        for number, event in enumerate(self._events()):
            if isinstance(event, threading.Event):
                yield event
            else:
                kind = f"response.{event[0]}"
                data = json.dumps({"type": kind, "sequence_number": number, **event[1]})
                yield f"event: {kind}\ndata: {data}\n\n"

    def _items(self):
        reply, number = self.reply, self.number
        if reply.reasoning:
            yield {
                "type": "reasoning",
                "id": f"rs_{number}",
                "summary": [{"type": "summary_text", "text": reply.reasoning}],
                "encrypted_content": sealed(reply.reasoning),
            }
        if reply.text or not self.calls:
            content = [self._part(reply.text, cited=bool(reply.citation))]
            yield {
                "type": "message",
                "id": f"msg_{number}",
                "role": "assistant",
                "content": content,
            }
        for place, (call_id, name, arguments) in enumerate(self.calls):
            item = {"type": "function_call", "id": f"fc_{number}_{place}", "call_id": call_id}
            yield {**item, "name": name, "arguments": arguments}

    def _part(self, text, cited=False):
        if self.reply.refusal:
            return {"type": "refusal", "refusal": text}
        annotations = [{"type": "url_citation", **self.citation()}] if cited else []
        part = {"type": "output_text", "text": text, "annotations": annotations}
        return {**part, "logprobs": self.logprobs(text)}

    def _events(self):
        whole = self.whole()
        begun = {**whole, "status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": begun}
        yield "in_progress", {"response": begun}
        for index, item in enumerate(whole["output"]):
            blank, deltas = {
                "reasoning": ({"summary": [], "encrypted_content": None}, self._reasoning_events),
                "message": ({"content": []}, self._message_events),
                "function_call": ({"arguments": ""}, self._call_events),
            }[item["type"]]
            opened = {**item, **blank, "status": "in_progress"}
            yield "output_item.added", {"output_index": index, "item": opened}
            yield from deltas(item, {"output_index": index, "item_id": item["id"]})
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": whole}

    def _reasoning_events(self, item, at):
        at, part = {**at, "summary_index": 0}, item["summary"][0]
        yield "reasoning_summary_part.added", {**at, "part": {**part, "text": ""}}
        for fragment in _fragments(part["text"]):
            yield "reasoning_summary_text.delta", {**at, "delta": fragment}
        yield "reasoning_summary_text.done", {**at, "text": part["text"]}
        yield "reasoning_summary_part.done", {**at, "part": part}

    def _message_events(self, item, at):
        at, part, text = {**at, "content_index": 0}, item["content"][0], self.reply.text
        yield "content_part.added", {**at, "part": self._part("")}
        if self.reply.refusal:
            yield from self.text_deltas(lambda delta: ("refusal.delta", {**at, "delta": delta}))
            yield "refusal.done", {**at, "refusal": text}
        else:
            yield from self.text_deltas(
                lambda delta: (
                    "output_text.delta",
                    {**at, "delta": delta, "logprobs": self.logprobs(delta)},
                )
            )
            for index, annotation in enumerate(part["annotations"]):
                added = {**at, "annotation_index": index, "annotation": annotation}
                yield "output_text.annotation.added", added
            yield "output_text.done", {**at, "text": text, "logprobs": part["logprobs"]}
        yield "content_part.done", {**at, "part": part}

    def _call_events(self, item, at):
        for fragment in _fragments(item["arguments"]):
            yield "function_call_arguments.delta", {**at, "delta": fragment}
        done = {**at, "name": item["name"], "arguments": item["arguments"]}
        yield "function_call_arguments.done", done
