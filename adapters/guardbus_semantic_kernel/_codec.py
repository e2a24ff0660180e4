"""How Semantic Kernel's messages, and the content in them, look."""

from __future__ import annotations

import json
from collections.abc import Mapping
from contextlib import suppress
from typing import Any, TypeVar
from uuid import uuid4

from semantic_kernel import contents as sk
from semantic_kernel.contents.binary_content import BinaryContent
from semantic_kernel.contents.kernel_content import KernelContent
from semantic_kernel.exceptions import FunctionCallInvalidArgumentsException

from guardbus import Message, ToolCall
from guardbus.adapter import Codec, Visitor, as_text, same_or, thaw, with_fields

C = TypeVar("C", bound=KernelContent)

#: The key of our data in the metadata of a stopped run's reply.
KEY = "guardbus"
#: Metadata that repeat what guards read elsewhere. A rewrite leaves them out.
COPIES = {"logprobs", "arguments", "used_arguments", "messages", "prompt", "metadata"}
_PROTOCOL = {KEY, "usage", "created", "agent_id", "thread_id", "thought_signature"}
_COMMON = {*KernelContent.model_fields, "content_type", "citation_type"}


class MessageCodec(Codec[sk.ChatMessageContent]):
    def role(self, message: sk.ChatMessageContent) -> str:
        return "system" if message.role == sk.AuthorRole.DEVELOPER else str(message.role.value)

    def with_role(self, message: sk.ChatMessageContent, role: str) -> sk.ChatMessageContent:
        return with_fields(message, role=sk.AuthorRole(role))

    def map(self, message: sk.ChatMessageContent, visit: Visitor) -> sk.ChatMessageContent | None:
        items = same_or(message.items, [new for old in message.items for new in _item(old, visit)])
        name = message.name and visit.reference(message.name)
        mapped = _with_metadata(with_fields(message, items=items, name=name), visit)
        return mapped if items or message.role == sk.AuthorRole.ASSISTANT else None

    def add(
        self, message: sk.ChatMessageContent | None, added: Message
    ) -> list[sk.ChatMessageContent]:
        items: list[Any] = [sk.TextContent(text=part) for part in added.parts]
        items += [write_call(None, call) for call in added.tool_calls]
        if items:
            message = message or sk.ChatMessageContent(role=sk.AuthorRole(added.role), items=[])
            message = with_fields(message, items=[*message.items, *items])
        results = [
            sk.FunctionResultContent(id=reply.call_id, result=reply.text).to_chat_message_content()
            for reply in added.tool_replies
        ]
        return [message, *results] if message else results


class ValueCodec(Codec[Any]):
    """A function's value that is content, or has some in it."""

    def role(self, message: Any) -> str:
        return "tool"

    def map(self, message: Any, visit: Visitor) -> Any:
        if isinstance(message, sk.ChatMessageContent):
            return MESSAGES.map(message, visit)
        if isinstance(message, KernelContent):
            return next(iter(_item(message, visit)), None)
        if isinstance(message, str):
            return visit.text(message)
        if not holds_content(message):
            return visit.data(message)
        if isinstance(message, dict):
            return {visit.data(key): self.map(value, visit) for key, value in message.items()}
        return [new for old in message if (new := self.map(old, visit)) is not None]

    def add(self, message: Any, added: Message) -> list[Any]:
        return [*([] if message is None else [message]), *added.parts]


MESSAGES, VALUES = MessageCodec(), ValueCodec()


def holds_content(value: object, depth: int = 3) -> bool:
    if depth and isinstance(value, dict | list | tuple):
        inner = value.values() if isinstance(value, dict) else value
        return any(holds_content(each, depth - 1) for each in inner)
    return isinstance(value, KernelContent)


def read_call(item: sk.FunctionCallContent) -> ToolCall:
    args: Any = item.arguments
    with suppress(FunctionCallInvalidArgumentsException):
        args = item.parse_arguments() or {}
    readable = args if isinstance(args, Mapping) else {"INVALID_JSON": item.arguments}
    return ToolCall(item.name or "", readable, item.id or "")


def write_call(item: sk.FunctionCallContent | None, call: ToolCall) -> sk.FunctionCallContent:
    plain: Any = json.loads(as_text(thaw(call.args)))
    return sk.FunctionCallContent(
        id=call.id or f"call_{uuid4().hex}",
        name=call.name,
        arguments=plain if item and isinstance(item.arguments, Mapping) else as_text(plain),
        index=item.index if item else None,
        metadata=item.metadata if item else None,
    )


def map_metadata(metadata: dict[str, Any], visit: Visitor) -> dict[str, Any]:
    own = {key: value for key, value in metadata.items() if key not in COPIES}
    mapped = visit.fields(own, _PROTOCOL) if own else own
    return dict(mapped) if visit.writing else metadata


def _with_metadata(content: C, visit: Visitor) -> C:
    metadata = map_metadata(content.metadata, visit)
    raw = None if visit.writing else content.inner_content
    return with_fields(content, metadata=metadata, inner_content=raw)


def _item(item: Any, visit: Visitor) -> list[Any]:
    item = _with_metadata(item, visit)
    if isinstance(item, sk.FunctionCallContent):
        return visit.call(read_call(item), item, write_call)
    if isinstance(item, BinaryContent):
        return _file(item, visit)
    if isinstance(item, sk.FunctionResultContent):
        sent = str(item.result)
        result = visit.reply(item.id or "", sent)
        changed = item if result is sent else with_fields(item, result=result)
        return [] if result is None else [changed]
    if isinstance(item, sk.TextContent | sk.ReasoningContent):
        read = visit.text if isinstance(item, sk.TextContent) else visit.reasoning
        text = read(item.text or "")
        return [] if text is None else [with_fields(item, text=text or item.text)]
    if isinstance(item, sk.FileReferenceContent | sk.StreamingFileReferenceContent):
        visit.unread("file")
    fields = visit.block({name: value for name, value in item if name not in _COMMON})
    return [] if fields is None else [with_fields(item, **fields)]


def _file(item: BinaryContent, visit: Visitor) -> list[Any]:
    link = str(item.uri or "")
    if not item.can_read:
        uri = visit.file(link, item.tag if item.tag in ("image", "audio") else "file")
        return [] if uri is None else [item if uri is link else with_fields(item, uri=uri)]
    data, uri = visit.file(bytes(item.data), item.mime_type), visit.reference(link)
    if data is None or not visit.writing:
        return [] if data is None else [item]
    # A new one, since the parameters of a data URI are a copy of the metadata.
    fresh = type(item)(data=data, data_format="base64", mime_type=item.mime_type)
    return [with_fields(fresh, uri=uri or None, metadata=item.metadata)]
