"""A reply as the events of Anthropic's stream, and back."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator

from ._codec import Json

_ENDINGS = ("stop_reason", "stop_sequence", "stop_details", "container")


class Assembly:
    """Puts a streamed reply together."""

    def __init__(self) -> None:
        self.complete = False
        self._message: Json = {}
        self._blocks: dict[int, Json] = {}
        self._pieces: dict[tuple[int, str], list[str]] = {}

    def add(self, event: Json) -> None:
        kind = event["type"]
        if kind == "message_start":
            self._message = dict(event["message"])
        elif kind == "content_block_start":
            self._blocks[event["index"]] = dict(event["content_block"])
        elif kind == "content_block_delta":
            for name, piece in event["delta"].items():
                if name == "citation":
                    block = self._blocks[event["index"]]
                    block["citations"] = [*(block.get("citations") or ()), piece]
                elif name != "type" and isinstance(piece, str):
                    self._pieces.setdefault((event["index"], name), []).append(piece)
        elif kind == "message_delta":
            counts = {k: v for k, v in (event.get("usage") or {}).items() if v is not None}
            self._message |= {**event["delta"], "usage": self._message.get("usage", {}) | counts}
        self.complete |= kind == "message_stop"

    def message(self) -> Json:
        for (index, name), pieces in self._pieces.items():
            block, text = self._blocks[index], "".join(pieces)
            if name != "partial_json":
                block[name] = (block.get(name) or "") + text
            elif text:
                try:
                    block["input"] = json.loads(text)
                except ValueError:  # max_tokens has cut the call short
                    block["type"] = None
        return {**self._message, "content": [b for b in self._blocks.values() if b["type"]]}


def opening(message: Json) -> Json:
    head = {key: value for key, value in message.items() if key not in _ENDINGS}
    return {"type": "message_start", "message": {**head, "content": [], "stop_reason": None}}


def block_start(index: int, block: Json) -> Json:
    return {"type": "content_block_start", "index": index, "content_block": block}


def delta(index: int, kind: str, **fields: object) -> Json:
    change = {"type": f"{kind}_delta", **fields}
    return {"type": "content_block_delta", "index": index, "delta": change}


def block_stop(index: int) -> Json:
    return {"type": "content_block_stop", "index": index}


def block_events(index: int, block: Json) -> Iterator[Json]:
    if block["type"] == "text":
        empty = {"text": "", **({"citations": []} if block.get("citations") else {})}
        yield block_start(index, block | empty)
        yield from block_end(index, block, block["text"])
        return
    if block["type"] == "thinking":
        yield block_start(index, block | {"thinking": "", "signature": ""})
        yield delta(index, "thinking", thinking=block["thinking"])
        yield delta(index, "signature", signature=block.get("signature", ""))
    elif block["type"].endswith("tool_use"):
        yield block_start(index, block | {"input": {}})
        yield delta(index, "input_json", partial_json=json.dumps(block["input"]))
    else:
        yield block_start(index, block)
    yield block_stop(index)


def block_end(index: int, block: Json, rest: str) -> Iterator[Json]:
    """The end of a text block, of whose text `rest` is still to come."""
    if rest:
        yield delta(index, "text", text=rest)
    for citation in block.get("citations") or ():
        yield delta(index, "citations", citation=citation)
    yield block_stop(index)


def ending(message: Json) -> Iterator[Json]:
    change = {key: message[key] for key in _ENDINGS if key in message}
    yield {"type": "message_delta", "delta": change, "usage": message.get("usage", {})}
    yield {"type": "message_stop"}


def events_of(message: Json) -> Iterator[Json]:
    yield opening(message)
    for index, block in enumerate(message["content"]):
        yield from block_events(index, block)
    yield from ending(message)


def encoded(events: Iterable[Json]) -> bytes:
    return "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in events).encode()
