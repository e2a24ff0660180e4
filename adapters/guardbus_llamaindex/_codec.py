"""LlamaIndex's messages and tool outputs in neutral terms."""

from __future__ import annotations

import base64
import json
from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any
from uuid import uuid4

from llama_index.core.base.llms import types as li
from llama_index.core.llms.utils import parse_partial_json
from llama_index.core.tools import ToolOutput

from guardbus import Message, ToolCall
from guardbus.adapter import Codec, Visitor, map_strings, same_or, thaw, with_fields

_ROLES = {"developer": "system", "function": "tool", "chatbot": "assistant", "model": "assistant"}
#: For each kind of attachment: the field with its bytes, the one with its type, and a default.
_FILES: dict[type, tuple[str, str, str]] = {
    li.ImageBlock: ("image", "image_mimetype", "image"),
    li.AudioBlock: ("audio", "format", "audio"),
    li.VideoBlock: ("video", "video_mimetype", "video"),
    li.DocumentBlock: ("data", "document_mimetype", "application/octet-stream"),
}


class MessageCodec(Codec[li.ChatMessage]):
    """`retrieved` are the messages that a memory has looked up, rather than stored."""

    def __init__(self, retrieved: Sequence[li.ChatMessage] = ()) -> None:
        self._retrieved = retrieved

    def role(self, message: li.ChatMessage) -> str:
        return _ROLES.get(message.role.value, message.role.value)

    def with_role(self, message: li.ChatMessage, role: str) -> li.ChatMessage:
        return with_fields(message, role=li.MessageRole(role))

    def read(self, message: li.ChatMessage) -> Message:
        read = super().read(message)
        is_retrieved = any(message is each for each in self._retrieved)
        return replace(read, retrieved=True) if is_retrieved else read

    def map(self, message: li.ChatMessage, visit: Visitor) -> li.ChatMessage | None:
        blocks, rest = message.blocks, message.additional_kwargs
        if self.role(message) == "tool":
            old = message.content or ""
            if (text := visit.reply(rest.get("tool_call_id", ""), old)) is None:
                return None
            others = [block for block in blocks if not isinstance(block, li.TextBlock)]
            kept = _blocks(others, visit)
            if text != old or kept is not others:
                blocks = [li.TextBlock(text=text), *kept]
        else:
            blocks = _blocks(blocks, visit)
        # Some clients keep a second copy of the calls here, and others their only one.
        copies = ["tool_calls"] if calls_in(message) else []
        fields = visit.fields(rest, [*copies, "cache_control", "stop_reason", "usage"])
        if visit.writing and copies:
            fields = {key: value for key, value in fields.items() if key not in copies}
        return with_fields(message, blocks=blocks, additional_kwargs=fields)

    def add(self, message: li.ChatMessage | None, added: Message) -> list[li.ChatMessage]:
        blocks: list[Any] = [li.TextBlock(text=part) for part in added.parts]
        blocks += [write_call(None, call) for call in added.tool_calls]
        if message is not None:
            message = with_fields(message, blocks=[*message.blocks, *blocks])
        elif blocks:
            message = li.ChatMessage(role=added.role, blocks=blocks)
        results = [tool_message(reply.call_id, reply.text) for reply in added.tool_replies]
        return [message, *results] if message else results

    def signatures(self, message: li.ChatMessage) -> Sequence[str]:
        return [*filter(None, map(_signature, message.blocks))]

    def unsigned(self, message: li.ChatMessage) -> li.ChatMessage | None:
        blocks = [block for block in message.blocks if not _signature(block)]
        return with_fields(message, blocks=blocks) if blocks else None


class OutputCodec(Codec[ToolOutput]):
    """The model gets an output's blocks. The caller also gets `raw_output`, the tool's value."""

    def role(self, message: ToolOutput) -> str:
        return "tool"

    def map(self, message: ToolOutput, visit: Visitor) -> ToolOutput:
        output = with_fields(message, blocks=_blocks(message.blocks, visit))
        raw, strings = message.raw_output, dict[str, str]()
        if not any(raw is each for each in (message.blocks, *message.blocks)):
            map_strings(raw, lambda text: strings.setdefault(text, text))
        for text in strings:
            if text != message.content:
                visit.extra(text)
        return with_fields(output, raw_output=output.content) if visit.writing else output

    def add(self, message: ToolOutput | None, added: Message) -> list[ToolOutput]:
        assert message is not None
        blocks = [*message.blocks, *(li.TextBlock(text=part) for part in added.parts)]
        output = with_fields(message, blocks=blocks)
        return [with_fields(output, raw_output=output.content)]


MESSAGES, OUTPUTS = MessageCodec(), OutputCodec()


def tool_message(call_id: str, text: str) -> li.ChatMessage:
    return li.ChatMessage(role="tool", content=text, additional_kwargs={"tool_call_id": call_id})


def calls_in(message: li.ChatMessage) -> list[li.ToolCallBlock]:
    return [block for block in message.blocks if isinstance(block, li.ToolCallBlock)]


def read_call(block: li.ToolCallBlock) -> ToolCall:
    """Arguments are parsed as LlamaIndex's clients do it, which forgives a missing end."""
    args: Any = block.tool_kwargs
    if isinstance(args, str):
        with suppress(ValueError, TypeError):
            args = parse_partial_json(args)
    return ToolCall(
        block.tool_name, args if isinstance(args, dict) else {}, block.tool_call_id or ""
    )


def write_call(old: li.ToolCallBlock | None, call: ToolCall) -> li.ToolCallBlock:
    args = thaw(call.args)
    return li.ToolCallBlock(
        tool_call_id=call.id or (old.tool_call_id if old else f"call_{uuid4().hex}"),
        tool_name=call.name,
        tool_kwargs=json.dumps(args) if old and isinstance(old.tool_kwargs, str) else args,
    )


def _blocks(blocks: Sequence[Any], visit: Visitor) -> Any:
    return same_or(blocks, [new for old in blocks for new in _block(old, visit) if new is not None])


def _block(block: Any, visit: Visitor) -> Sequence[Any]:
    if isinstance(block, li.TextBlock):
        text = visit.text(block.text)
        return [] if text is None else [with_fields(block, text=text)]
    if isinstance(block, li.ToolCallBlock):
        return _call(block, visit)
    if isinstance(block, li.ThinkingBlock):
        content = block.content and visit.reasoning(block.content)
        about = visit.thoughts().fields(block.additional_information)
        if content is not block.content or about is not block.additional_information:
            # Its signature or sealed copy is of the text as it was.
            return [li.ThinkingBlock(content=content)] if content else []
        return [block]
    if isinstance(block, li.CachePoint):
        return [block]
    if isinstance(block, li.CitableBlock):
        content = _blocks(block.content, visit)
        return [_named(with_fields(block, content=content), visit, ("title", "source"))]
    if isinstance(block, li.CitationBlock):
        cited = _blocks([block.cited_content], visit.aside())
        named = _named(block, visit.aside(), ("title", "source"))
        return [with_fields(named, cited_content=cited[0])] if named and cited else []
    kind = next((kind for kind in _FILES if isinstance(block, kind)), None)
    return [_file(block, visit, *_FILES[kind]) if kind else visit.data(block)]


def _call(block: li.ToolCallBlock, visit: Visitor) -> Sequence[Any]:
    """Arguments that are not JSON stay in the history as they came, so they are read as text."""
    call, sent = read_call(block), block.tool_kwargs
    if isinstance(sent, str) and not _is_object(sent) and visit.extra(sent) is not sent:
        block = write_call(block, call)
    return visit.call(call, block, write_call)


def _is_object(text: str) -> bool:
    try:
        return isinstance(json.loads(text), dict)
    except ValueError:
        return False


def _named(block: Any, visit: Visitor, fields: Collection[str]) -> Any:
    names = {name: visit.reference(old) for name in fields if (old := getattr(block, name))}
    return None if None in names.values() else with_fields(block, **names)


def _file(block: Any, visit: Visitor, field: str, type_field: str, default: str) -> Any:
    media_type = getattr(block, type_field) or default
    if isinstance(block, li.AudioBlock) and block.format:
        media_type = f"audio/{media_type}"
    data, changes = getattr(block, field), dict[str, Any]()
    if isinstance(block, li.DocumentBlock) and not isinstance(data, bytes) and (data or block.path):
        data = base64.b64encode(block.resolve_document().read())  # as the client will
    if isinstance(data, bytes) and data:
        if (new := visit.file(old := data.decode(), media_type)) is not old:
            changes = {field: new and new.encode(), "path": None}
    elif data or block.path:
        visit.unread(media_type)
    if block.url and (new := visit.file(old := str(block.url), media_type)) is not old:
        changes["url"] = new
    moved = block.path and visit.reference(old := str(block.path)) is not old
    named = _named(block, visit, ["title"] if isinstance(block, li.DocumentBlock) else [])
    if moved or named is None or None in (changes.get(field, ""), changes.get("url", "")):
        return None
    return with_fields(named, **changes)


def _signature(block: object) -> str | None:
    is_thought = isinstance(block, li.ThinkingBlock) and block.additional_information
    return is_thought.get("signature") if is_thought else None
