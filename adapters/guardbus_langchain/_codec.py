"""Translates LangChain messages, with all of their fields."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from guardbus import Message, ToolReply
from guardbus.adapter import Codec, TextParts, Visitor

from ._blocks import (
    REASONING,
    holds_token,
    map_block,
    map_entries,
    map_thought,
    says_nothing,
    signature_of,
    texts_of,
)
from ._call_copies import are_copies, calls_of, read_call, with_calls, write_call

_KINDS = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_PLAIN = (HumanMessage, SystemMessage, AIMessage)
_FIELDS = {*AIMessageChunk.model_fields, *ToolMessage.model_fields, *ChatMessage.model_fields}
# What providers say about a request. The names, ids and dates under these keys are not read.
_OF_KWARGS = {"__openai_role__", "__openai_function_call_ids__"}
_OF_KWARGS |= {"__gemini_function_call_thought_signatures__"}
_OF_METADATA = {"model", "model_name", "model_id", "model_provider", "model_version", "object"}
_OF_METADATA |= {"finish_reason", "stop_reason", "stopReason", "done_reason", "incomplete_details"}
_OF_METADATA |= {"usage", "token_usage", "service_tier", "output_version", "created_at", "metrics"}
_OF_METADATA |= {"headers", "ResponseMetadata", "safety_ratings", "prompt_feedback", "guardbus"}
_OF_METADATA |= {"content_filter_results", "prompt_filter_results", "id", "system_fingerprint"}

_is_tool_name = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII).fullmatch


class MessageCodec(Codec[Any]):
    """With `sent_only`, skips the fields that are stored with a message and never sent."""

    def __init__(self, *, sent_only: bool = False) -> None:
        self._sent_only = sent_only

    def role(self, message: BaseMessage) -> str:
        if role := _ROLES.get(message.type):
            return role
        kinds = (*_KINDS.items(), ("tool", ToolMessage))  # a chunk's `type` is not in _ROLES
        known = (role for role, kind in kinds if isinstance(message, kind))
        return next(known, None) or getattr(message, "role", message.type)

    def read(self, message: Any) -> Message:
        if not self._is_plain(message):
            return super().read(message)
        text = message.content
        if type(message) is ToolMessage:
            return Message(
                "tool", tool_replies=(ToolReply(message.tool_call_id, text),), source=message
            )
        role, parts = _ROLES[message.type], (text,) if text else ()
        if type(message) is AIMessage and message.tool_calls:
            return Message(role, parts, tool_calls=calls_of(message), source=message)
        return Message(role, parts, source=message)

    def _is_plain(self, message: Any) -> bool:
        """Whether the message holds only text and tool calls, as most do."""
        kind = type(message)
        if kind is ToolMessage:
            more = message.artifact is not None and not self._sent_only
            more = more or (message.name and not _is_tool_name(message.name))
        else:
            more = (
                kind not in _PLAIN
                or message.name
                or (kind is AIMessage and message.invalid_tool_calls)
            )
        return (
            not (more or message.model_extra)
            and type(message.content) is str
            and says_nothing(message.additional_kwargs)
            and (self._sent_only or says_nothing(message.response_metadata, _OF_METADATA))
        )

    def signatures(self, message: Any) -> Sequence[str]:
        if isinstance(message.content, str):
            return ()
        return [*filter(None, map(signature_of, message.content))]

    def unsigned(self, message: Any) -> Any:
        content = [block for block in message.content if not signature_of(block)]
        is_left = content or getattr(message, "tool_calls", None)
        return message.model_copy(update={"content": content or ""}) if is_left else None

    def map(self, message: Any, visit: Visitor) -> Any:
        text: Callable[[str], str | None] = visit.text
        if isinstance(message, ToolMessage):
            parts = TextParts(texts_of(message))
            checked = iter(parts.split(visit.reply(message.tool_call_id, parts.text) or "", ())[0])
            text = lambda old: next(checked, None)  # noqa: E731
        return self.map_message(message, visit, text)

    def map_message(
        self, message: BaseMessage, visit: Visitor, text: Callable[[str], str | None]
    ) -> BaseMessage:
        """As `map`, where `text` takes each of its text parts."""
        calls, content = getattr(message, "tool_calls", []), message.content
        new: dict[str, Any] = {}
        if isinstance(content, str):
            new["content"] = (content and text(content)) or ""
        else:
            blocks = [map_block(block, visit, text, calls) for block in content]
            new["content"] = [block for block in blocks if block is not None]
        if calls:
            new["tool_calls"] = [n for c in calls for n in visit.call(read_call(c), c, write_call)]
        if invalid := getattr(message, "invalid_tool_calls", None):
            new["invalid_tool_calls"] = [_invalid_call(call, visit) for call in invalid]
        if message.additional_kwargs:
            new["additional_kwargs"] = _additional(message.additional_kwargs, visit, calls)
        if message.name and not (isinstance(message, ToolMessage) and _is_tool_name(message.name)):
            new["name"] = self._name(message.name, visit)
        new |= self._unsent(message, visit)
        return _with_fields(message, new) if visit.writing else message

    def add(self, message: Any, added: Message) -> list[Any]:
        replies = [ToolMessage(each.text, tool_call_id=each.call_id) for each in added.tool_replies]
        if not (added.parts or added.tool_calls):
            replaced = message is None or (isinstance(message, ToolMessage) and not message.content)
            return replies if replaced else [message, *replies]
        if message is None:
            kind = _KINDS.get(added.role)
            message = kind("") if kind else ChatMessage(content="", role=added.role)
        if isinstance(content := message.content, str):
            new: dict[str, Any] = {"content": "\n".join(filter(None, [content, *added.parts]))}
        else:
            new = {"content": [*content, *({"type": "text", "text": t} for t in added.parts)]}
        if calls := [write_call(None, call) for call in added.tool_calls]:
            new["tool_calls"] = [*getattr(message, "tool_calls", ()), *calls]
        return [message.model_copy(update=new), *replies]

    def _name(self, name: str, visit: Visitor) -> str | None:
        return visit.reference(name)

    def _unsent(self, message: BaseMessage, visit: Visitor) -> dict[str, Any]:
        metadata, artifact = message.response_metadata, getattr(message, "artifact", None)
        new: dict[str, Any] = {}
        if self._sent_only:
            kept = {k: v for k, v in metadata.items() if k in _OF_METADATA}
        else:  # logprobs are the text again, a token at a time
            kept = map_entries(metadata, visit, _OF_METADATA, without=("logprobs",))
        if artifact is not None:
            new["artifact"] = None if self._sent_only else visit.data(artifact)
        if not vars(message).keys() <= _FIELDS or message.model_extra:
            own = {k: v for k, v in message if k not in _FIELDS or k in (message.model_extra or ())}
            new |= {key: visit.data(value) for key, value in own.items() if key not in new}
        return {**new, "response_metadata": kept}


class ReplyCodec(MessageCodec):
    def _name(self, name: str, visit: Visitor) -> str:
        """The agent's name is no copy of the text, so it stays when a guard replaces that."""
        return visit.reference(name) or name


STORED, SENT, REPLY = MessageCodec(), MessageCodec(sent_only=True), ReplyCodec()


def _invalid_call(call: Mapping[str, Any], visit: Visitor) -> dict[str, Any]:
    return {**dict.fromkeys(call), **visit.fields(call, ("name",) * holds_token(call, "name"))}


def _additional(kwargs: Mapping[str, Any], visit: Visitor, calls: Any) -> dict[str, Any]:
    if says_nothing(kwargs):
        return dict(kwargs)
    copies = [k for k in ("tool_calls", "function_call") if are_copies(kwargs.get(k), calls)]
    thoughts = {key: map_thought(kwargs[key], visit) for key in REASONING if key in kwargs}
    others = map_entries(kwargs, visit, _OF_KWARGS, without=(*REASONING, *copies))
    # Clients rebuild the calls. "parsed" and "audio" repeat the text, and cannot be rewritten.
    gone = ("parsed", "audio", *(key for key, new in thoughts.items() if new is None))
    return {key: value for key, value in {**others, **thoughts}.items() if key not in gone}


def _with_fields(message: BaseMessage, new: dict[str, Any]) -> BaseMessage:
    old_calls = getattr(message, "tool_calls", [])
    if old_calls and isinstance(new["content"], list):
        new["content"] = with_calls(new["content"], old_calls, new["tool_calls"])
    if hasattr(message, "tool_call_chunks"):
        new["tool_call_chunks"] = []
    return message.model_copy(update={**new, "content": new["content"] or ""})
