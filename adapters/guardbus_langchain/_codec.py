"""One walk over a LangChain message, in its standard form and in the providers' own."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from langchain_core.messages import (
    AIMessage,
    BaseMessage,
    ChatMessage,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)

from guardbus import Message
from guardbus.adapter import Codec, TextParts, Visitor

from ._call_copies import are_copies, is_copy, read_call, repeated_keys, with_calls, write_call

_KINDS = {"user": HumanMessage, "assistant": AIMessage, "system": SystemMessage}
_ROLES = {"human": "user", "ai": "assistant", "system": "system", "tool": "tool"}
_REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
_SEALED = {"redacted_thinking": "data", "reasoning.encrypted": "data"}
_OF_A_BLOCK = ("index", "redacted_content", "redactedContent")
_OF_KWARGS = {"__openai_role__", "__openai_function_call_ids__"}
_OF_KWARGS |= {"__gemini_function_call_thought_signatures__"}
# What providers say about a request, and never about its content.
_OF_METADATA = {"model", "model_name", "model_id", "model_provider", "model_version", "object"}
_OF_METADATA |= {"finish_reason", "stop_reason", "stopReason", "done_reason", "incomplete_details"}
_OF_METADATA |= {"usage", "token_usage", "service_tier", "output_version", "created_at", "metrics"}
_OF_METADATA |= {"headers", "ResponseMetadata", "safety_ratings", "prompt_feedback", "guardbus"}
_OF_METADATA |= {"content_filter_results", "prompt_filter_results", "logprobs"}

_is_tool_name = re.compile(r"[A-Za-z_][\w.-]*", re.ASCII).fullmatch


class MessageCodec(Codec[Any]):
    """With `sent_only`, it leaves out what is stored with a message but no model gets."""

    def __init__(self, *, sent_only: bool = False) -> None:
        self._sent_only = sent_only

    def role(self, message: BaseMessage) -> str:
        if role := _ROLES.get(message.type):
            return role
        kinds = (*_KINDS.items(), ("tool", ToolMessage))  # a chunk has a type of its own
        known = (role for role, kind in kinds if isinstance(message, kind))
        return next(known, None) or getattr(message, "role", message.type)

    def read(self, message: BaseMessage) -> Message:
        plain = type(message) in (HumanMessage, SystemMessage, AIMessage) and not (
            message.additional_kwargs
            or message.name
            or message.model_extra
            or (message.response_metadata and not self._sent_only)
            or (type(message) is AIMessage and (message.tool_calls or message.invalid_tool_calls))
        )
        if plain and isinstance(text := message.content, str):
            return Message(_ROLES[message.type], (text,) if text else (), source=message)
        return super().read(message)

    def signatures(self, message: Any) -> Sequence[str]:
        if isinstance(message.content, str):
            return ()
        return [*filter(None, map(_signature, message.content))]

    def unsigned(self, message: Any) -> Any:
        content = [block for block in message.content if not _signature(block)]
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
            blocks = [_block(block, visit, text, calls) for block in content]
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
            kept = {k: v for k, v in metadata.items() if k in _OF_METADATA or k == "id"}
        else:
            kept = dict(visit.fields(metadata, _OF_METADATA)) if metadata else {}
        kept.pop("logprobs", None)  # the text again, a token at a time
        if artifact is not None:
            new["artifact"] = None if self._sent_only else visit.data(artifact)
        for key, value in (message.model_extra or {}).items():
            new[key] = new[key] if key in new else visit.data(value)
        return {**new, "response_metadata": kept}


class ReplyCodec(MessageCodec):
    def _name(self, name: str, visit: Visitor) -> str:
        """The agent's name is no copy of the text, so it stays when a guard replaces that."""
        return visit.reference(name) or name


STORED, SENT, REPLY = MessageCodec(), MessageCodec(sent_only=True), ReplyCodec()


def is_text(block: Any) -> bool:
    return isinstance(block, str) or (isinstance(block.get("text"), str) and not is_thought(block))


def is_thought(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in _REASONING


def text_of(block: Any) -> str:
    """What a block says, or "" if it is no text part."""
    if is_text(block):
        return block if isinstance(block, str) else block["text"]
    source = block.get("source")  # of a document
    is_plain = isinstance(source, dict) and source.get("type") == "text" and not is_thought(block)
    return source["data"] if is_plain and isinstance(source.get("data"), str) else ""


def texts_of(message: BaseMessage) -> list[str]:
    blocks = [message.content] if isinstance(message.content, str) else message.content
    return [*filter(None, map(text_of, blocks))]


def _block(block: Any, visit: Visitor, text: Callable[[str], str | None], calls: Any) -> Any:
    if isinstance(block, str):
        return block and (text(block) or None)
    if said := text_of(block):
        new = text(said)
        if is_text(block):
            rest = {**visit.fields({**block, "text": ""}, _OF_A_BLOCK), "text": new}
        else:
            source = {**visit.fields({**block["source"], "data": ""}), "data": new}
            rest = {**visit.fields({**block, "source": None}, _OF_A_BLOCK), "source": source}
        return rest if new else None  # providers refuse an empty block
    if is_thought(block):
        return _thought(block, visit)
    if calls and is_copy(block, calls):
        return visit.fields(block, [*_OF_A_BLOCK, *repeated_keys(block)])
    if (kind := block.get("type")) == "image_generation_call":
        visit.unread("image")
        return visit.block(block, (*_OF_A_BLOCK, "result"))
    return visit.block(block, (*_OF_A_BLOCK, _SEALED.get(str(kind), "index")))


def _thought(thought: Any, visit: Visitor) -> Any:
    if isinstance(thought, list):
        return [new for each in thought if (new := _thought(each, visit)) is not None] or None
    if not isinstance(thought, dict):
        return visit.thoughts().block(thought)
    sealed = _SEALED.get(str(thought.get("type")), "index")
    new = visit.thoughts().block(thought, (*_OF_A_BLOCK, sealed))
    holders = [thought, *(each for each in thought.values() if isinstance(each, dict))]
    signed = any(holder.get("signature") for holder in holders)
    return None if signed and new is not thought else new  # the signature would not match


def _signature(block: Any) -> str:
    """Of reasoning in Anthropic's, Bedrock's or the standard form; otherwise ""."""
    if not isinstance(block, dict):
        return ""
    if block.get("type") == "non_standard":
        return _signature(block.get("value"))
    if block.get("type") == "redacted_thinking":
        return str(block.get("data") or "")
    holders = [block, *block.values()] if is_thought(block) else []
    keys = ("signature", "redacted_content", "redactedContent")
    found = (holder.get(key) for holder in holders if isinstance(holder, dict) for key in keys)
    return str(next(filter(None, found), ""))


def _invalid_call(call: Mapping[str, Any], visit: Visitor) -> dict[str, Any]:
    return {**dict.fromkeys(call), **visit.fields(call, ("id", "name", "index"))}


def _additional(kwargs: Mapping[str, Any], visit: Visitor, calls: Any) -> dict[str, Any]:
    copies = [k for k in ("tool_calls", "function_call") if are_copies(kwargs.get(k), calls)]
    thoughts = {key: _thought(kwargs[key], visit) for key in _REASONING if key in kwargs}
    others = visit.fields(kwargs, (*_OF_KWARGS, *_REASONING, *copies))
    # Clients rebuild the calls. The other two repeat the text in a form that cannot be rewritten.
    gone = (*copies, "parsed", "audio", *(key for key, new in thoughts.items() if new is None))
    return {key: value for key, value in {**others, **thoughts}.items() if key not in gone}


def _with_fields(message: BaseMessage, new: dict[str, Any]) -> BaseMessage:
    old_calls = getattr(message, "tool_calls", [])
    if old_calls and isinstance(new["content"], list):
        new["content"] = with_calls(new["content"], old_calls, new["tool_calls"])
    if hasattr(message, "tool_call_chunks"):
        new["tool_call_chunks"] = []
    return message.model_copy(update={**new, "content": new["content"] or ""})
