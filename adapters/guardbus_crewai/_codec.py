"""CrewAI's messages, which are dicts in the form of OpenAI's chat protocol."""

from __future__ import annotations

import json
from contextlib import suppress
from dataclasses import replace
from typing import Any, TypeAlias
from uuid import uuid4

from crewai.utilities.agent_utils import extract_tool_call_info

from guardbus import Message, ToolCall
from guardbus.adapter import Codec, Visitor, as_text, same_or, thaw

Item: TypeAlias = dict[str, Any]

_KNOWN = {"role", "content", "tool_calls", "tool_call_id", "name", "raw_tool_call_parts", "files"}


class MessageCodec(Codec[Item]):
    def role(self, message: Item) -> str:
        return str(message["role"])

    def with_role(self, message: Item, role: str) -> Item:
        return {**message, "role": role}

    def read(self, message: Item) -> Message:
        read = super().read(message)
        return replace(read, retrieved=True) if message.get("retrieved") else read

    def map(self, message: Item, visit: Visitor) -> Item | None:
        content = message.get("content")
        new = {key: message[key] for key in message if key in _KNOWN}
        if message["role"] == "tool":
            new["content"] = visit.reply(message["tool_call_id"], as_text(content))
            if new["content"] is None:
                return None
        elif isinstance(content, str):
            new["content"] = visit.text(content) or ""
        elif content:
            new["content"] = [kept for block in content if (kept := _block(block, visit))]
        if old := message.get("tool_calls"):
            calls = [each for item in old for each in visit.call(read_call(item), item, write_call)]
            if same_or(old, calls) is not old:
                new.pop("raw_tool_call_parts", None)  # Gemini's second copy of the calls
                new["tool_calls"] = calls
            if not calls:
                del new["tool_calls"]
        for file in message.get("files", {}).values():
            visit.unread(file.content_type)
        return {**new, **self.others({k: v for k, v in message.items() if k not in _KNOWN}, visit)}

    def others(self, fields: Item, visit: Visitor) -> Item:
        return dict(visit.fields(fields)) if fields else fields

    def add(self, message: Item | None, added: Message) -> list[Item]:
        results = [
            {"role": "tool", "tool_call_id": reply.call_id, "content": reply.text}
            for reply in added.tool_replies
        ]
        if added.parts or added.tool_calls:
            message = dict(message or {"role": added.role, "content": ""})
            if isinstance(content := message["content"], list):
                message["content"] = [*content, *({"type": "text", "text": t} for t in added.parts)]
            else:
                message["content"] = "\n".join(filter(None, [content, *added.parts]))
            if calls := [write_call(None, call) for call in added.tool_calls]:
                message["tool_calls"] = [*message.get("tool_calls", ()), *calls]
                message.pop("raw_tool_call_parts", None)
        return [message, *results] if message else results


MESSAGES = MessageCodec()


def _block(block: Any, visit: Visitor) -> Any:
    if not (isinstance(block, dict) and block.get("type") == "text"):
        return visit.block(block)
    text = visit.text(block["text"])
    return text and {**visit.fields({**block, "text": ""}), "text": text}


def read_call(item: Any) -> ToolCall:
    """A call in any provider's form, as CrewAI itself will read it."""
    call_id, name, args = extract_tool_call_info(item) or ("", "unknown", str(item))
    if isinstance(args, str):
        with suppress(ValueError):
            args = json.loads(args)
    return ToolCall(name, args if isinstance(args, dict) else {"arguments": args}, call_id or "")


def write_call(item: Any, call: ToolCall) -> Item:
    function = {"name": call.name, "arguments": json.dumps(thaw(call.args))}
    return {"id": call.id or f"call_{uuid4().hex}", "type": "function", "function": function}
