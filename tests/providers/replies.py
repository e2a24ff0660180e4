"""A model's reply in each provider's protocol, whole or streamed, for `server.answers`."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count
from typing import ClassVar

from guardbus import ToolCall

from .server import aws_events, events, whole

_ids = count()


@dataclass(frozen=True)
class Bill:
    """`input` and `output` include the other counts. A protocol leaves out those that it lacks."""

    input: int = 1000
    output: int = 20
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    reasoning: int = 0
    input_audio: int = 0
    output_audio: int = 0
    tier: str | None = None

    @property
    def uncached(self):
        return self.input - self.cache_read - self.cache_write


@dataclass(frozen=True)
class Reply:
    """With no `bill`, it reports no usage. A chat stream reports it only if it is asked to.

    With `running_totals`, each chunk of a chat stream has the usage so far, as Gemini's always do.
    `model` is the name in the reply, if not the request's. A stream that `breaks` reports overload
    after the first of its text.
    """

    text: str = "Hello there, how are you?"
    calls: Sequence[ToolCall] = ()
    bill: Bill | None = Bill()
    running_totals: bool = False
    model: str | None = None
    breaks: bool = False

    def __call__(self, request):
        protocol, streamed = _protocol_of(request)
        speaker = protocol(self, request)
        if not streamed:
            return whole(200, speaker.whole())
        sent = list(speaker.events())
        if self.breaks:
            first = next(at for at, event in enumerate(sent) if speaker.chunks[0] in str(event))
            sent = [*sent[: first + 1], protocol.OVERLOAD]
        return protocol.stream(*sent)


def overloaded(request):
    """A 200 whose stream opens with the protocol's own error for overload."""
    protocol, _ = _protocol_of(request)
    return protocol.stream(protocol.OVERLOAD)


def throttled(request):
    """A 429 that asks for a wait of a millisecond."""
    headers = {"retry-after-ms": "1", "x-amzn-errortype": "ThrottlingException"}
    return whole(429, {"error": {"code": 429, "message": "No."}, "message": "No."}, headers)


def _protocol_of(request):
    ending = request.path.replace(":", "/").rpartition("/")[2]
    streamed = "stream" in ending or bool(request.body.get("stream"))
    return _PROTOCOLS[ending], streamed


class _Protocol:
    stream = staticmethod(events)

    def __init__(self, reply, request):
        self.reply, self.text, self.bill, self.body = reply, reply.text, reply.bill, request.body
        self.model = reply.model or request.body.get("model")
        self.id = str(next(_ids))
        self.calls = [(c.id or f"call_{next(_ids)}", c.name, dict(c.args)) for c in reply.calls]
        size = max(5, len(self.text) // 8)
        self.chunks = [self.text[at : at + size] for at in range(0, len(self.text), size)]


class _Chat(_Protocol):
    """OpenAI's chat completions, which Azure and most gateways speak too."""

    OVERLOAD: ClassVar = {"error": {"code": "server_is_overloaded", "message": "Try later."}}

    def whole(self):
        message = {"role": "assistant", "content": self.text, **self._calls()}
        choice = {"index": 0, "message": message, "finish_reason": self._finish_reason()}
        return self._envelope("chat.completion", [choice], self._usage())

    def events(self):
        deltas = [{"role": "assistant", "content": chunk} for chunk in self.chunks]
        deltas += [{"role": "assistant", **self._calls()}] * bool(self.calls)
        choices = [{"index": 0, "delta": delta, "finish_reason": None} for delta in deltas]
        choices.append({"index": 0, "delta": {}, "finish_reason": self._finish_reason()})
        running = self.reply.running_totals
        chunks = [
            ([choice], self._usage(number / len(choices)) if running else None)
            for number, choice in enumerate(choices, 1)
        ]
        if self.bill and (self.body.get("stream_options") or {}).get("include_usage"):
            chunks.append(([], self._usage()))
        return [self._envelope("chat.completion.chunk", *chunk) for chunk in chunks]

    def _calls(self):
        functions = [(id, {"name": n, "arguments": json.dumps(a)}) for id, n, a in self.calls]
        calls = [
            {"index": at, "id": id, "type": "function", "function": function}
            for at, (id, function) in enumerate(functions)
        ]
        return {"tool_calls": calls} if calls else {}

    def _finish_reason(self):
        return "tool_calls" if self.calls else "stop"

    def _envelope(self, kind, choices, usage):
        head = {"id": self.id, "object": kind, "created": 1, "model": self.model}
        tier = self.bill and self.bill.tier
        return {**head, "choices": choices, "usage": usage, "service_tier": tier}

    def _usage(self, share=1):
        if not (bill := self.bill):
            return None
        output = int(bill.output * share)
        return {
            "prompt_tokens": bill.input,
            "completion_tokens": output,
            "total_tokens": bill.input + output,
            "prompt_tokens_details": {
                "cached_tokens": bill.cache_read,
                "cache_write_tokens": bill.cache_write,
                "audio_tokens": bill.input_audio,
            },
            "completion_tokens_details": {
                "reasoning_tokens": int(bill.reasoning * share),
                "audio_tokens": int(bill.output_audio * share),
            },
        }


class _Responses(_Protocol):
    OVERLOAD: ClassVar = {"type": "error", "code": "server_is_overloaded", "message": "Try later."}

    def whole(self):
        part = {"type": "output_text", "text": self.text, "annotations": []}
        message = {"type": "message", "id": f"msg_{self.id}", "role": "assistant"}
        items = [{**message, "content": [part]}] * bool(self.text)
        for id, name, args in self.calls:
            call = {"type": "function_call", "id": f"fc_{id}", "call_id": id, "name": name}
            items.append({**call, "arguments": json.dumps(args)})
        return {
            "id": f"resp_{self.id}",
            "object": "response",
            "created_at": 1,
            "model": self.model,
            "status": "completed",
            "output": [{**item, "status": "completed"} for item in items],
            "parallel_tool_calls": True,
            "tool_choice": "auto",
            "tools": [],
            "usage": self._usage(),
            "service_tier": self.bill and self.bill.tier,
        }

    def events(self):
        numbered = enumerate(self._events())
        return [
            {"type": f"response.{kind}", "sequence_number": n, **e} for n, (kind, e) in numbered
        ]

    def _events(self):
        done = self.whole()
        begun = {**done, "status": "in_progress", "output": [], "usage": None}
        yield "created", {"response": begun}
        for index, item in enumerate(done["output"]):
            at = {"output_index": index, "item_id": item["id"]}
            blank = {"content": []} if "content" in item else {"arguments": ""}
            yield "output_item.added", {**at, "item": {**item, **blank, "status": "in_progress"}}
            if "content" in item:
                at = {**at, "content_index": 0, "logprobs": []}
                yield "content_part.added", {**at, "part": {**item["content"][0], "text": ""}}
                yield from (("output_text.delta", {**at, "delta": text}) for text in self.chunks)
                yield "output_text.done", {**at, "text": self.text}
            else:
                yield "function_call_arguments.delta", {**at, "delta": item["arguments"]}
            yield "output_item.done", {"output_index": index, "item": item}
        yield "completed", {"response": done}

    def _usage(self):
        return (bill := self.bill) and {
            "input_tokens": bill.input,
            "output_tokens": bill.output,
            "total_tokens": bill.input + bill.output,
            "input_tokens_details": {
                "cached_tokens": bill.cache_read,
                "cache_write_tokens": bill.cache_write,
            },
            "output_tokens_details": {"reasoning_tokens": bill.reasoning},
        }


class _Anthropic(_Protocol):
    """The protocol requires usage, so with no bill it reports zeros."""

    OVERLOAD: ClassVar = {
        "type": "error",
        "error": {"type": "overloaded_error", "message": "Overloaded"},
    }

    def whole(self):
        content = [{"type": "text", "text": self.text}] * bool(self.text)
        content += [{"type": "tool_use", "id": i, "name": n, "input": a} for i, n, a in self.calls]
        bill = self.bill or Bill(0, 0)
        usage = {
            "input_tokens": bill.uncached,
            "output_tokens": bill.output,
            "cache_read_input_tokens": bill.cache_read,
            "cache_creation_input_tokens": bill.cache_write,
            "cache_creation": {
                "ephemeral_5m_input_tokens": bill.cache_write - bill.cache_write_1h,
                "ephemeral_1h_input_tokens": bill.cache_write_1h,
            },
            "service_tier": "standard",
            "speed": bill.tier,
        }
        head = {"id": f"msg_{self.id}", "type": "message", "role": "assistant", "model": self.model}
        reason = "tool_use" if self.calls else "end_turn"
        return {**head, "content": content, "stop_reason": reason, "usage": usage}

    def events(self):
        return [{"type": kind, **event} for kind, event in self._events()]

    def _events(self):
        done = self.whole()
        usage = done["usage"]
        begun = {**usage, "output_tokens": min(usage["output_tokens"], 1)}
        message = {**done, "content": [], "stop_reason": None, "usage": begun}
        yield "message_start", {"message": message}
        for index, block in enumerate(done["content"]):
            if "text" in block:
                blank, deltas = {"text": ""}, [("text_delta", "text", t) for t in self.chunks]
            else:
                arguments = json.dumps(block["input"])
                blank, deltas = {"input": {}}, [("input_json_delta", "partial_json", arguments)]
            yield "content_block_start", {"index": index, "content_block": {**block, **blank}}
            for kind, key, text in deltas:
                yield "content_block_delta", {"index": index, "delta": {"type": kind, key: text}}
            yield "content_block_stop", {"index": index}
        totals = {key: value for key, value in usage.items() if key.endswith("_tokens")}
        yield "message_delta", {"delta": {"stop_reason": done["stop_reason"]}, "usage": totals}
        yield "message_stop", {}


class _Gemini(_Protocol):
    OVERLOAD: ClassVar = {"error": {"code": 503, "status": "UNAVAILABLE", "message": "Overloaded."}}

    def whole(self):
        return self._response(self._parts([self.text] * bool(self.text)), 1)

    def events(self):
        parts = self._parts(self.chunks)
        return [self._response([p], n / len(parts)) for n, p in enumerate(parts, 1)]

    def _parts(self, texts):
        calls = [{"functionCall": {"id": i, "name": n, "args": a}} for i, n, a in self.calls]
        return [{"text": text} for text in texts] + calls

    def _response(self, parts, share):
        candidate = {"index": 0, "content": {"role": "model", "parts": parts}}
        response = {"candidates": [candidate], "responseId": self.id}
        if share == 1:
            candidate["finishReason"] = "STOP"
        if self.model:
            response["modelVersion"] = self.model
        if bill := self.bill:
            said = int((bill.output - bill.reasoning) * share)
            response["usageMetadata"] = {
                "promptTokenCount": bill.input,
                "cachedContentTokenCount": bill.cache_read,
                "candidatesTokenCount": said,
                "thoughtsTokenCount": bill.reasoning,
                "totalTokenCount": bill.input + said + bill.reasoning,
                "promptTokensDetails": [{"modality": "AUDIO", "tokenCount": bill.input_audio}],
            }
        return response


class _Bedrock(_Protocol):
    """Converse. The protocol requires usage, so with no bill it reports zeros."""

    OVERLOAD = ("serviceUnavailableException", {"message": "Unavailable."})
    stream = staticmethod(aws_events)

    def whole(self):
        content = [{"text": self.text}] * bool(self.text)
        content += [{"toolUse": {"toolUseId": i, "name": n, "input": a}} for i, n, a in self.calls]
        output = {"message": {"role": "assistant", "content": content}}
        return {"output": output, **self._stop(), **self._metadata()}

    def events(self):
        yield "messageStart", {"role": "assistant"}
        for text in self.chunks:
            yield "contentBlockDelta", {"contentBlockIndex": 0, "delta": {"text": text}}
        if self.text:
            yield "contentBlockStop", {"contentBlockIndex": 0}
        for index, (id, name, args) in enumerate(self.calls, bool(self.text)):
            at = {"contentBlockIndex": int(index)}
            yield "contentBlockStart", {**at, "start": {"toolUse": {"toolUseId": id, "name": name}}}
            yield "contentBlockDelta", {**at, "delta": {"toolUse": {"input": json.dumps(args)}}}
            yield "contentBlockStop", at
        yield "messageStop", self._stop()
        yield "metadata", self._metadata()

    def _stop(self):
        return {"stopReason": "tool_use" if self.calls else "end_turn"}

    def _metadata(self):
        bill = self.bill or Bill(0, 0)
        written = {"5m": bill.cache_write - bill.cache_write_1h, "1h": bill.cache_write_1h}
        usage = {
            "inputTokens": bill.uncached,
            "outputTokens": bill.output,
            "totalTokens": bill.input + bill.output,
            "cacheReadInputTokens": bill.cache_read,
            "cacheWriteInputTokens": bill.cache_write,
            "cacheDetails": [{"ttl": ttl, "inputTokens": n} for ttl, n in written.items() if n],
        }
        return {"usage": usage, "metrics": {"latencyMs": 1}}


_PROTOCOLS = {
    "completions": _Chat,
    "responses": _Responses,
    "messages": _Anthropic,
    "generateContent": _Gemini,
    "streamGenerateContent": _Gemini,
    "converse": _Bedrock,
    "converse-stream": _Bedrock,
}
