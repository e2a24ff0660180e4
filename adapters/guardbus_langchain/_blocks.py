"""A message's content blocks, in LangChain's standard form and in the providers' own."""

from __future__ import annotations

import re
from collections.abc import Callable, Collection, Mapping
from typing import Any

from langchain_core.messages import BaseMessage

from guardbus.adapter import Visitor, map_strings

from ._call_copies import is_copy, repeated_keys

REASONING = ("reasoning", "reasoning_content", "reasoning_details", "thinking")
_SEALED = ("redacted_thinking", "reasoning.encrypted")
_is_token = re.compile(r"[\w./:+=|-]*", re.ASCII).fullmatch


def is_text(block: Any) -> bool:
    return isinstance(block, str) or (isinstance(block.get("text"), str) and not is_thought(block))


def is_thought(block: Any) -> bool:
    return isinstance(block, dict) and block.get("type") in REASONING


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


def map_block(block: Any, visit: Visitor, text: Callable[[str], str | None], calls: Any) -> Any:
    if isinstance(block, str):
        return block and (text(block) or None)
    if said := text_of(block):
        new = text(said)
        if is_text(block):
            rest = {**map_entries(block, visit, without=("text", "logprobs")), "text": new}
        else:
            source = {**map_entries(block["source"], visit, without=("data",)), "data": new}
            rest = {**map_entries(block, visit, without=("source",)), "source": source}
        return rest if new else None  # providers refuse an empty block
    if is_thought(block):
        return map_thought(block, visit)
    if calls and is_copy(block, calls):
        return visit.fields(block, repeated_keys(block))
    kind, inner = block.get("type"), block.get("value")
    if kind == "non_standard" and isinstance(inner, dict):  # it wraps a provider's own block
        new, rest = (
            map_block(inner, visit, visit.extra, ()),
            map_entries(block, visit, without=("value",)),
        )
        return new and {**rest, "value": new}
    if kind == "image_generation_call" and holds_token(block, "result"):
        visit.unread("image")
        return visit.block(block, ("result",))
    return visit.block(block, _sealed_keys(block))


def holds_token(block: Mapping[str, Any], key: str) -> bool:
    return isinstance(value := block.get(key), str) and _is_token(value) is not None


def _sealed_keys(block: Mapping[str, Any]) -> tuple[str, ...]:
    return ("data",) if block.get("type") in _SEALED and holds_token(block, "data") else ()


def says_nothing(entries: Mapping[Any, Any], protocol: Collection[str] = ()) -> bool:
    """Whether `map_entries` would find no string. This is a fast path for usual metadata."""
    for key, value in entries.items():
        if not (_only_tokens(value) if key in protocol else value is None and _is_word(key)):
            return False
    return True


def _only_tokens(value: Any) -> bool:
    if type(value) is str:
        return _is_token(value) is not None
    if type(value) is not dict:
        return value is None or type(value) in (int, float, bool)
    for key, each in value.items():
        if not (_is_word(key) and (type(each) is int or _only_tokens(each))):
            return False
    return True


def _is_word(key: Any) -> bool:
    return type(key) is str and key.isidentifier()


def map_entries(
    entries: Mapping[str, Any],
    visit: Visitor,
    protocol: Collection[str] = (),
    *,
    without: Collection[str] = (),
) -> dict[str, Any]:
    """Visit `entries`, dropping the keys in `without`. Tokens under `protocol` keys are skipped."""
    if says_nothing(entries, protocol):
        return {k: v for k, v in entries.items() if k not in without}

    def unless_token(text: str) -> str:
        return text if _is_token(text) else visit.extra(text) or ""

    known = {k: map_strings(v, unless_token) for k, v in entries.items() if k in protocol}
    others = {k: v for k, v in entries.items() if k not in protocol and k not in without}
    return {**visit.fields(others), **known} if others else known


def map_thought(thought: Any, visit: Visitor) -> Any:
    if isinstance(thought, list):
        return [new for each in thought if (new := map_thought(each, visit)) is not None] or None
    if not isinstance(thought, dict):
        return visit.thoughts().block(thought)
    new = visit.thoughts().block(thought, _sealed_keys(thought))
    holders = [thought, *(each for each in thought.values() if isinstance(each, dict))]
    signed = any(holder.get("signature") for holder in holders)
    return None if signed and new is not thought else new  # the signature would not match


def signature_of(block: Any) -> str:
    """The signature of a reasoning block in Anthropic's, Bedrock's or the standard form, or ""."""
    if not isinstance(block, dict):
        return ""
    if block.get("type") == "non_standard":
        return signature_of(block.get("value"))
    if block.get("type") == "redacted_thinking":
        return str(block.get("data") or "")
    holders = [block, *block.values()] if is_thought(block) else []
    keys = ("signature", "redacted_content", "redactedContent")
    found = (holder.get(key) for holder in holders if isinstance(holder, dict) for key in keys)
    return str(next(filter(None, found), ""))
