"""Messages of Anthropic's API, whose content is a list of blocks."""

from __future__ import annotations

import json
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias
from uuid import uuid4

from guardbus import GuardFailed, Message, ToolCall
from guardbus.adapter import Codec, Visitor, thaw

Json: TypeAlias = dict[str, Any]

#: The tool through which the model answers when `output_format` is set.
STRUCTURED = "StructuredOutput"
_ADDED = ("<system-reminder>", "<command-name>", "<local-command-")
THINKING = ("thinking", "redacted_thinking")


def text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def blocks_of(content: str | Sequence[Json] | None) -> list[Json]:
    return [text_block(content)] if isinstance(content, str) else list(content or ())


def is_reminder(block: Json) -> bool:
    """Whether Claude Code added the block: the date, a CLAUDE.md or a slash command's trace."""
    return block["type"] == "text" and str(block["text"]).startswith(_ADDED)


class MessageCodec(Codec[Json]):
    """`names` maps a tool's name in the API to the one that guards see.

    In a `request`, reminders are extras. Elsewhere a typed answer is text, so `on_output` reads it.
    """

    def __init__(self, names: Mapping[str, str], *, request: bool = False) -> None:
        self._names = names
        self._request = request

    def role(self, message: Json) -> str:
        return str(message["role"])

    def map(self, message: Json, visit: Visitor) -> Json | None:
        content = [new for old in message["content"] for new in self._block(old, visit)]
        return {**_others(message, visit, "content"), "content": content} if content else None

    def add(self, message: Json | None, added: Message) -> list[Json]:
        results = [
            {"type": "tool_result", "tool_use_id": reply.call_id, "content": reply.text}
            for reply in added.tool_replies
        ]
        blocks = [text_block(part) for part in added.parts if part]
        blocks += [self._write_call(None, call) for call in added.tool_calls]
        message = message or {
            "role": "assistant" if added.role == "assistant" else "user",
            "content": [],
        }
        both = [
            {**message, "content": message["content"] + blocks},
            {"role": "tool", "content": results},
        ]
        return [each for each in both if each["content"]]

    def signatures(self, message: Json) -> Sequence[str]:
        thoughts = (block for block in message["content"] if block["type"] in THINKING)
        return [seal for each in thoughts if (seal := each.get("signature") or each.get("data"))]

    def unsigned(self, message: Json) -> Json | None:
        content = [block for block in message["content"] if block["type"] not in THINKING]
        return {**message, "content": content} if content else None

    def _block(self, block: Json, visit: Visitor) -> list[Json]:
        kind = block.get("type")
        if kind == "text":
            read = visit.extra if self._request and is_reminder(block) else visit.text
            text, others = read(block["text"]), _others(block, visit, "text")
            return [{**others, "text": text}] if text else []
        if kind == "thinking":  # its signature would not fit another text
            text, others = visit.reasoning(block["thinking"]), _others(block, visit, "thinking")
            return [{**others, "thinking": text}] if text == block["thinking"] else []
        if kind == "redacted_thinking":
            return [block]
        if kind == "tool_use" and block["name"] == STRUCTURED and not self._request:
            text = visit.text(json.dumps(block["input"], ensure_ascii=False))
            return [{**block, "input": _typed_answer(text)}] if text else []
        if kind == "tool_use":
            name = self._names.get(block["name"], block["name"])
            return visit.call(ToolCall(name, block["input"], block["id"]), block, self._write_call)
        if kind == "tool_result":
            return _result(block, visit)
        return [] if (other := visit.block(block)) is None else [other]

    def _write_call(self, block: Json | None, call: ToolCall) -> Json:
        name = next((full for full, own in self._names.items() if own == call.name), call.name)
        fields = {"id": call.id or f"toolu_{uuid4().hex}", "name": name, "input": thaw(call.args)}
        return {**(block or {}), "type": "tool_use", **fields}


def _result(block: Json, visit: Visitor) -> list[Json]:
    content = blocks_of(block.get("content"))
    before = "\n".join(each["text"] for each in content if each["type"] == "text")
    after = visit.reply(block["tool_use_id"], before)
    others = [each for each in content if each["type"] != "text"]
    kept = [each for each in map(visit.block, others) if each is not None]
    if after is None:
        return []
    if (after, kept) == (before, others):
        return [block]
    return [{**block, "content": [text_block(after)] * bool(after) + kept}]


def _others(block: Json, visit: Visitor, known: str) -> Mapping[str, Any]:
    return visit.fields({key: value for key, value in block.items() if key != known})


def _typed_answer(text: str) -> Any:
    try:
        if isinstance(answer := json.loads(text), dict):
            return answer
    except ValueError:
        pass  # its message quotes the text
    raise GuardFailed("A rewrite cannot be applied: structured output must stay a JSON object.")


#: For prompts and the results of tools, in which every text block is text.
CONTENT = MessageCodec({})
