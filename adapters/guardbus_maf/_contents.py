"""Visits every string in a `Content` of any type, except the protocol fields listed here."""

from __future__ import annotations

import copy
import json
from collections.abc import Collection, Mapping
from contextlib import suppress
from itertools import compress, repeat
from operator import is_not
from typing import Any, TypeVar

from agent_framework import ChatResponse, ChatResponseUpdate, Content, Message

from guardbus import ToolCall
from guardbus.adapter import TextParts, Visitor, as_text, from_json, thaw

Part = TypeVar("Part", bound=Content | Message | ChatResponse[Any] | ChatResponseUpdate)

_RAW = "raw_representation"
_OWN_TYPES = frozenset({Content, Message, ChatResponse, ChatResponseUpdate})
_PROTOCOL = {"type", "id", "call_id", "status", "merge_mode", "informational_only", "usage_details"}
_PROTOCOL |= {"file_id", "vector_store_id", "image_id", "media_type", "tool_name", "server_name"}
_PROTOCOL |= {_RAW, "additional_properties"}  # these two are handled separately
#: For each type of content, the fields that are handled separately.
_SPECIAL = {
    "text": {"text"},
    "text_reasoning": {"text", "protected_data"},
    "function_call": {"name"},
    "function_result": {"result", "items"},
}
_NESTED = ("function_call", "screenshot", "inputs", "outputs", "output", "items")
_SKIPPED = {kind: _PROTOCOL | fields for kind, fields in _SPECIAL.items()}
_LOCAL_CALL = _SKIPPED["function_call"] | {"arguments"}

#: The metadata by which MAF keeps track of a message.
BOOKKEEPING = frozenset({"_attribution", "_group", "_excluded", "_exclude_reason"})
_COPIES = {_RAW, "logprobs"}  # copies of the text, in a form that guards cannot check
_MCP_PAYLOAD = "_mcp_tool_result_host_payload"
_NAMESPACES = {"core", "openai", "anthropic", "bedrock"}
_PROTOCOL_KEYS = {*BOOKKEEPING, "_summary_of_message_ids", "_summary_of_group_ids"}
_PROTOCOL_KEYS |= {"_summarized_by_summary_id", "_approval_request_id", "_skill_context_name"}
_PROTOCOL_KEYS |= {"model_output_kind", "server_label", "fc_id", "item_type", "image_detail"}
_PROTOCOL_KEYS |= {"openai_content_type", "computer_action_format", "prompt_cache_breakpoint"}
_PROTOCOL_KEYS |= {"shell_output_type", "openai.responses.shell.output_type", "reasoning_block"}
_PROTOCOL_KEYS |= {"local_shell_call_item_id", "openai.responses.local_shell.call_item_id"}
_PROTOCOL_KEYS |= {"system_fingerprint"}


def is_local_call(content: Content) -> bool:
    return content.type == "function_call" and not (content.informational_only or content.hosted)


def is_plain_text(content: Content) -> bool:
    return content.type == "text" and not (content.annotations or content.additional_properties)


def edited(original: Part, **fields: Any) -> Part:
    """A shallow copy with other `fields`, and without the provider's payload."""
    kind = type(original)
    # MAF's own `__copy__` takes five times as long, but a subclass may need its own.
    duplicate = object.__new__(kind) if kind in _OWN_TYPES else copy.copy(original)
    duplicate.__dict__ = {**original.__dict__, **fields, _RAW: None}
    return duplicate


def without_raw(content: Content) -> Content:
    """`content` without the provider's payloads, which hold text that no guard is shown."""
    changed: dict[str, Any] = {}
    if content.annotations:
        changed["annotations"] = [_without(each, (_RAW,)) for each in content.annotations]
    for name in () if content.type in ("text", "function_call") else _NESTED:
        if isinstance(nested := getattr(content, name), Content):
            changed[name] = without_raw(nested)
        elif isinstance(nested, list):
            changed[name] = [without_raw(c) if isinstance(c, Content) else c for c in nested]
    if changed or content.raw_representation is not None:
        return edited(content, **changed)
    return content


def map_content(content: Content, visit: Visitor, *, own: bool = False) -> list[Content]:
    """Return the contents that replace `content`. `own` is true if the application wrote it."""
    kind = content.type
    if content.function_call is not None and is_local_call(content.function_call):
        return [content]  # an approval; its call is checked when MAF runs it
    if is_local_call(content):
        call = ToolCall(content.name or "", content.parse_arguments() or {}, content.call_id or "")
        return visit.call(call, _map_fields(content, visit, _LOCAL_CALL, own), write_call)
    mapped = content
    if own or not is_plain_text(content):
        mapped = _map_fields(content, visit, _SKIPPED.get(kind, _PROTOCOL), own)
    if kind == "text":
        if (text := visit.text(content.text or "")) is None:
            return []
        return [edited(mapped, text=text) if visit.writing else content]
    if kind == "text_reasoning":
        return _map_thought(mapped, visit)
    if kind == "function_result":
        return _map_result(mapped, visit)
    if content.uri:
        return [mapped] if mapped.uri else []
    if content.file_id or content.vector_store_id:
        visit.unread(content.media_type or kind)
    return [mapped]


def map_metadata(metadata: Mapping[str, Any], visit: Visitor) -> dict[str, Any]:
    """Visit the `additional_properties` of a content, a message or a response."""
    mapped, others = {}, {}
    for key, value in metadata.items():
        if key in _COPIES:
            continue
        if value is None or key in _PROTOCOL_KEYS:
            mapped[key] = value
        elif key in _NAMESPACES and isinstance(value, dict):
            mapped[key] = map_metadata(value, visit)
        elif key == _MCP_PAYLOAD and isinstance(value, dict):
            mapped[key] = _map_payload(value, visit)
        else:
            others[key] = value
    return {**mapped, **visit.fields(others)} if others else mapped


def write_call(content: Content | None, call: ToolCall) -> Content:
    arguments = thaw(call.args)
    if content is None:
        return Content.from_function_call(call.id, call.name, arguments=arguments)
    as_given = as_text(arguments) if isinstance(content.arguments, str) else arguments
    return edited(content, name=call.name, arguments=as_given)


def _map_fields(content: Content, visit: Visitor, skip: Collection[str], own: bool) -> Content:
    fields, changed = vars(content), {}
    for name in compress(fields, map(is_not, fields.values(), repeat(None))):  # most are None
        if name not in skip and fields[name] is not False:
            changed[name] = _map_field(content, name, visit)
    if own and content.raw_representation is not None:
        visit.data(content.raw_representation)  # guards see this copy, but a rewrite drops it
    if content.media_type and ";" in content.media_type:  # a file's name may follow
        changed["media_type"] = visit.reference(content.media_type)
    if not (visit.writing or content.additional_properties):
        return content
    metadata = map_metadata(content.additional_properties, visit.labels() if own else visit)
    return edited(content, **changed, additional_properties=metadata) if visit.writing else content


def _map_field(content: Content, name: str, visit: Visitor) -> Any:
    value = getattr(content, name)
    if name == "uri":
        return visit.file(value, content.media_type or "file")
    if name in ("name", "consent_link"):
        return visit.reference(value)
    if name == "annotations":
        protocol = (_RAW, "tool_name", "annotated_regions_coordinate_space")
        return [_without(new, (_RAW,)) for old in value if (new := visit.block(old, protocol))]
    if isinstance(value, Content):
        return next(iter(map_content(value, visit.aside())), None)
    if isinstance(value, list) and any(isinstance(item, Content) for item in value):
        return [new for old in value for new in _map_item(old, visit.aside())]
    return visit.data(value) if name == "arguments" else visit.block(value)


def _map_item(item: Any, visit: Visitor) -> list[Any]:
    if isinstance(item, Content):
        return map_content(item, visit)
    return [] if (mapped := visit.block(item)) is None else [mapped]


def _map_thought(content: Content, visit: Visitor) -> list[Content]:
    text = content.text and visit.reasoning(content.text)
    seal = content.protected_data
    if seal and seal.lstrip().startswith(("[", "{", '"')):
        # The Chat Completions client keeps `reasoning_details` here, as unencrypted JSON.
        try:
            details = json.loads(seal)
        except ValueError:
            seal = visit.extra(seal)
        else:
            if (mapped := visit.block(details, ("data",))) is not details:
                seal = mapped and json.dumps(mapped)
    if text == content.text:
        return [edited(content, protected_data=seal) if visit.writing else content]
    # Drop the encrypted copy, which still holds the text that a guard removed.
    return [edited(content, text=text, protected_data=None)] if text else []


def _map_result(content: Content, visit: Visitor) -> list[Content]:
    """Visit a tool's result. Its text is in both `items` and `result`, and clients send either."""
    items = content.items or []
    parts = [item.text or "" for item in items if item.type == "text"]
    old = "\n".join(filter(None, parts)) if items else as_text(content.result)
    new = visit.reply(content.call_id or "", old)
    result = content.result if new == old else new
    if items and content.result != old:
        result = visit.data(content.result)
    texts = iter(parts if new == old else TextParts(parts).split(new or "", ())[0])
    mapped = []
    for item in items:
        if item.type != "text":
            mapped += map_content(item, visit.aside())
            continue
        if not is_plain_text(item):
            item = _map_fields(item, visit, _SKIPPED["text"], own=False)
        if visit.writing and (text := next(texts, None)) is not None:
            mapped.append(edited(item, text=text))
    if not visit.writing:
        return [content]
    mapped[:0] = map(Content.from_text, texts)
    return [] if new is None else [edited(content, result=result, items=mapped or None)]


def _map_payload(payload: Mapping[str, Any], visit: Visitor) -> dict[str, Any]:
    """Visit a whole MCP result. Drop its structured content if a rewrite broke the JSON."""
    key = "structuredContent"
    mapped = dict(visit.fields(_without(payload, (key,))))
    if key in payload:
        text = visit.extra(json.dumps(payload[key], ensure_ascii=False, default=str))
        with suppress(ValueError):
            mapped[key] = from_json(text or "")
    return mapped


def _without(mapping: Mapping[str, Any], keys: Collection[str]) -> dict[str, Any]:
    return {key: value for key, value in mapping.items() if key not in keys}
