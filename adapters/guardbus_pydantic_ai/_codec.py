"""Translates Pydantic AI's messages. Every field is read unless it is a known protocol field."""

from __future__ import annotations

import json
from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any, TypeVar

from pydantic_ai import messages as ai
from pydantic_core import to_json, to_jsonable_python

from guardbus import Message, ToolCall
from guardbus.adapter import Codec, Visitor, from_json, same_or, thaw, with_fields

T = TypeVar("T")

_PROTOCOL = {"kind", "part_kind", "tool_kind", "id", "tool_call_id", "tool_name", "record_id"}
_PROTOCOL |= {"provider_name", "signature", "encrypted_content", "outcome", "retry", "timestamp"}
_PROTOCOL |= {"ui_visibility", "answered_by", "scope", "speaker", "source", "rendering", "ttl"}
_PROTOCOL |= {"media_type", "_media_type", "force_download", "file_id", "capability_id"}
_PROTOCOL |= {"dynamic_ref", "context_id", "base_hash"}
# The framework's own records, which say nothing to the model.
_RECORDS = (
    ai.CapabilityLoadDeltaPart,
    ai.InstructionBaselinePart,
    ai.ModelSettingsDeltaPart,
    ai.ToolAvailabilityDeltaPart,
)
_USER = (ai.UserPromptPart, ai.SpeechPart, ai.RetryFeedbackPart)


class MessageCodec(Codec[ai.ModelMessage]):
    """For messages that have been `split`. A call of an output tool counts as the reply's text."""

    def __init__(self, outputs: Collection[str] = ()) -> None:
        self._outputs = outputs

    def role(self, message: ai.ModelMessage) -> str:
        if isinstance(message, ai.ModelResponse):
            return "assistant"
        part = next((part for part in message.parts if not isinstance(part, _RECORDS)), None)
        if isinstance(part, ai.ToolReturnPart):
            return "tool"
        if isinstance(part, ai.RetryPromptPart):
            return "tool" if part.tool_name else "user"
        return "user" if isinstance(part, _USER) else "system"

    def map(self, message: ai.ModelMessage, visit: Visitor) -> ai.ModelMessage | None:
        parts = [new for old in message.parts for new in self._part(old, visit) if new is not None]
        if isinstance(message, ai.ModelRequest):
            return with_fields(message, parts=same_or(message.parts, parts)) if parts else None
        details = _details(message.provider_details, visit)
        return with_fields(message, parts=same_or(message.parts, parts), provider_details=details)

    def add(self, message: ai.ModelMessage | None, added: Message) -> list[ai.ModelMessage]:
        parts: list[Any]
        if added.role == "assistant":
            parts = [*map(ai.TextPart, added.parts), *(_call(None, c) for c in added.tool_calls)]
            message = message or ai.ModelResponse([])
        else:
            kind = ai.SystemPromptPart if added.role == "system" else ai.UserPromptPart
            parts = [ai.ToolReturnPart("", r.text, r.call_id) for r in added.tool_replies]
            parts += map(kind, added.parts)
            message = message or ai.ModelRequest([])
        return [with_fields(message, parts=[*message.parts, *parts])]

    def signatures(self, message: ai.ModelMessage) -> Sequence[str]:
        return [*filter(None, map(_signature, message.parts))]

    def unsigned(self, message: ai.ModelMessage) -> ai.ModelMessage | None:
        parts = [part for part in message.parts if not _signature(part)]
        return with_fields(message, parts=parts) if parts else None

    def _part(self, part: Any, visit: Visitor) -> Sequence[Any]:
        if isinstance(part, _RECORDS):
            return [part]
        if isinstance(part, ai.ToolCallPart):
            part = _rest(part, visit, "args")
            if part.tool_name not in self._outputs:
                return visit.call(read_call(part), part, _call)
            text = output_text(part)
            args = visit.text(text)
            return [part if args is text else args and replace(part, args=args)]
        if isinstance(part, ai.NativeToolCallPart):
            given = part.args_as_dict()
            walked = visit.data(given)
            return [_rest(part, visit, args=part.args if walked is given else walked)]
        if isinstance(part, ai.NativeToolReturnPart):
            return [_rest(part, visit, content=visit.block(part.content))]
        if isinstance(part, ai.ToolReturnPart | ai.RetryPromptPart) and part.tool_name is not None:
            content = _returned(part.content, visit, lambda t: visit.reply(part.tool_call_id, t))
            gone = content is None and part.content is not None
            return [None if gone else _rest(part, visit, content=content)]
        if isinstance(part, ai.ThinkingPart):
            thought = _rest(part, visit, content=visit.reasoning(part.content))
            if thought.content is part.content:
                return [thought]
            # Its signature and encrypted content would let the provider read the removed text.
            return [ai.ThinkingPart(thought.content)] if thought.content else []
        name = "transcript" if isinstance(part, ai.SpeechPart) else "content"
        if (old := getattr(part, name, None)) is None:
            return [_rest(part, visit)]
        new = _rest(part, visit, **{name: _content(old, visit)})
        return [] if getattr(new, name) is None else [new]


class ResultCodec(Codec[ai.ToolReturn[Any]]):
    """What a tool returned. Its text is the text that the framework makes of it."""

    def role(self, message: ai.ToolReturn[Any]) -> str:
        return "tool"

    def map(self, message: ai.ToolReturn[Any], visit: Visitor) -> ai.ToolReturn[Any]:
        return with_fields(
            message,
            return_value=_returned(message.return_value, visit, visit.text),
            content=_content(message.content, visit.aside()),
            metadata=visit.data(message.metadata),
        )

    def add(self, message: ai.ToolReturn[Any] | None, added: Message) -> list[ai.ToolReturn[Any]]:
        files = ai.ToolReturnPart("", message and message.return_value).files
        value = [added.text, *files] if files else added.text
        return [with_fields(message or ai.ToolReturn(None), return_value=value)]


MESSAGES, RESULTS = MessageCodec(), ResultCodec()


def split(messages: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """A request mixes system prompts, results and the user's words. Make a message of each."""
    pieces: list[ai.ModelMessage] = []
    for message in messages:
        if isinstance(message, ai.ModelResponse) or len(message.parts) < 2:
            pieces.append(message)
            continue
        starts = [at for at, part in enumerate(message.parts) if not isinstance(part, _RECORDS)]
        for start, end in zip([0, *starts[1:]], [*starts[1:], None], strict=True):
            pieces.append(replace(message, parts=message.parts[start:end]))
    return pieces


def joined(pieces: Sequence[ai.ModelMessage]) -> list[ai.ModelMessage]:
    """Undo `split`, and name the tool of each result that a guard added."""
    messages: list[ai.ModelMessage] = []
    names: dict[str, str] = {}
    for piece in pieces:
        if isinstance(piece, ai.ModelResponse):
            names = {call.tool_call_id: call.tool_name for call in piece.tool_calls}
            messages += [piece] if piece.parts else []
            continue
        parts = [
            with_fields(part, tool_name=names.get(part.tool_call_id, ""))
            if isinstance(part, ai.ToolReturnPart) and not part.tool_name
            else part
            for part in piece.parts
        ]
        if messages and isinstance(before := messages[-1], ai.ModelRequest):
            messages[-1] = replace(before, parts=[*before.parts, *parts])
        else:
            messages.append(replace(piece, parts=parts))
    return messages


def read_call(part: ai.ToolCallPart) -> ToolCall:
    return ToolCall(part.tool_name, part.args_as_dict(), part.tool_call_id)


def output_text(part: ai.ToolCallPart) -> str:
    """Structured output as guards read it: JSON with no escape that could hide a value."""
    return json.dumps(part.args_as_dict(), ensure_ascii=False, default=str)


def _signature(part: object) -> str | None:
    """The signature of a thinking part, except OpenAI's, which stays valid after a rewrite."""
    if isinstance(part, ai.ThinkingPart) and not (part.id or "").startswith("rs_"):
        return part.signature
    return None


def _call(part: ai.ToolCallPart | None, call: ToolCall) -> ai.ToolCallPart:
    part = part or ai.ToolCallPart(call.name)
    call_id = call.id or part.tool_call_id
    return replace(part, tool_name=call.name, args=thaw(call.args), tool_call_id=call_id)


def _content(content: Any, visit: Visitor) -> Any:
    """Text, an attachment, or a list of them."""
    if isinstance(content, str):
        return visit.text(content)
    if isinstance(content, list | tuple):
        kept = [new for old in content if (new := _content(old, visit)) is not None]
        return same_or(content, kept) if kept or not content else None
    if isinstance(content, ai.TextContent):
        new = _rest(content, visit, content=visit.text(content.content))
        if new is not content and isinstance(content, ai.StructuredContent):
            return new.content  # its value is a second copy, which may no longer agree
        return None if new.content is None else new
    if isinstance(content, ai.BinaryContent):
        new = _rest(content, visit, data=visit.file(content.data, content.media_type))
        return None if new.data is None else new
    if isinstance(content, ai.FileUrl):
        new = _rest(content, visit, url=visit.file(content.url, _media_type(content)))
        return None if new.url is None else new
    if isinstance(content, ai.UploadedFile):
        visit.unread(_media_type(content))
    if isinstance(content, ai.UploadedFile | ai.CachePoint):
        return _rest(content, visit)
    return visit.data(content)


def _media_type(file: ai.FileUrl | ai.UploadedFile) -> str:
    try:
        return file.media_type
    except ValueError:  # its address does not say
        return "application/octet-stream"


def _returned(value: Any, visit: Visitor, say: Callable[[str], str | None]) -> Any:
    """A tool's value: its text goes to `say`, and its files to `visit`."""
    if not (files := ai.ToolReturnPart("", value).files):
        return _data(value, visit, say)
    items = value if isinstance(value, list | tuple) else [value]
    others = [item for item in items if not any(item is file for file in files)]
    old = others[0] if len(others) == 1 else others or ""
    new = _data(old, visit, say)
    kept = [each for file in files if (each := _content(file, visit.aside())) is not None]
    if new is old and same_or(files, kept) is files:
        return value
    if new is None and old is not None:
        return None
    return kept if isinstance(new, str) and not new else [new, *kept]


def _data(value: Any, visit: Visitor, say: Callable[[str], str | None]) -> Any:
    text = "" if isinstance(value, bytes) else _text_of(value) or ""
    if '"kind":"binary"' in text and not isinstance(value, str):  # a file deep inside it
        data, text = to_jsonable_python(value, bytes_mode="base64"), ""
    else:
        data = None if _is_json(value, text) else value
    # The history keeps an object, with whatever its JSON leaves out, so both are read.
    said, walked = say(text), visit.data(data)
    if said is text:
        return value if walked is data else walked
    rewritten = text and walked is not data and walked is not None
    if rewritten and (said == _text_of(walked) or _has_bytes(value)):
        return walked
    with suppress(ValueError):
        return from_json(said) if said and not isinstance(value, str) else said
    return said


def _has_bytes(value: Any) -> bool:
    """Whether `value` holds bytes. Its JSON shows them as base64, which guards cannot read."""
    return to_json(value, bytes_mode="hex") != to_json(value, bytes_mode="base64")


def _text_of(value: Any) -> str | None:
    try:
        return ai.ToolReturnPart("", value).model_response_str()
    except Exception:  # the value's own serialiser may raise anything
        return None


def _is_json(value: Any, text: str) -> bool:
    if value is None or isinstance(value, str):
        return True
    try:
        return isinstance(value, dict | list | int | float) and bool(json.loads(text) == value)
    except (ValueError, TypeError):
        return False


def _rest(item: T, visit: Visitor, *skipped: str, **done: Any) -> T:
    """`item` with the fields in `done`, and with every other field walked."""
    for field in fields(item):  # type: ignore[arg-type]
        name, value = field.name, getattr(item, field.name)
        if value is None or name in _PROTOCOL or name in done or name in skipped:
            continue
        if name == "provider_details":
            done[name] = _details(value, visit)
        elif name == "_identifier":
            done[name] = visit.reference(value)
        elif isinstance(value, ai.BinaryContent):
            done[name] = _content(value, visit)
        else:
            done[name] = visit.data(value)
    return with_fields(item, **done)


def _details(details: dict[str, Any] | None, visit: Visitor) -> Any:
    if not details:
        return details
    # Log probabilities spell the text out in pieces that no guard would know.
    walked = visit.fields({key: details[key] for key in details if key != "logprobs"})
    return dict(walked) if visit.writing else details
