"""Visits every string in a provider's data structure, even if the structure is unknown.

A string is skipped only if all of these hold: its key is listed in this module, the key is at a
place where the protocol uses it, and the value looks like an identifier.
"""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Collection, Mapping
from operator import is_
from typing import Any, Protocol
from urllib.parse import quote_from_bytes, unquote_to_bytes

from guardbus._types.values import Refused, map_strings, map_values, unread_in
from guardbus.adapter._files import text_file

DROPPED: Any = object()
MAX_DEPTH = 100

# The provider signed or encrypted these values, and needs them back unchanged. They are skipped at
# any depth.
_SEALS = {"signature", "thought_signature", "thoughtSignature", "encrypted_content"}
_SEALS |= {"encrypted_index", "fingerprint", "system_fingerprint"}
_SEALS |= {"redacted_content", "redactedContent"}
_MEDIA_TYPE_KEYS = ("mime_type", "media_type", "mimeType", "mediaType", "content_type")
# These keys are skipped only in a block itself, and in nested parts that have a "type".
_PROTOCOL = {"type", "kind", "id", "status", "role", "phase", "detail", "format", "source_type"}
_PROTOCOL |= {"call_id", "tool_call_id", "tool_use_id", "item_id", "response_id", "file_id"}
_PROTOCOL |= {"container_id", "approval_request_id", "ttl", "index", *_MEDIA_TYPE_KEYS}
# These keys hold the application's own data, where even an "id" may be sensitive.
_JSON = {"data", "json", "structuredContent", "structured_content"}
_PAYLOADS = {"input", "args", "arguments", "metadata", "_meta", *_JSON}

_MEDIA = {"image", "image_url", "input_image", "audio", "input_audio", "video", "media", "file"}
_MEDIA |= {"input_file", "document", "inline_data", "inlineData", "file_data", "resource"}
_MEDIA |= {"text-plain"}
_ENCODED = {"base64", "data", "blob", "bytes", "file_data", "b64_json"}
_LINKS = {"url", "uri", "image_url", "file_url", "file_uri", "fileUri"}
_NAMES = {"filename", "name", "title"}

_is_token = re.compile(r'([\w./:+=|-]*)(; ?charset="?[\w-]+"?)?', re.ASCII).fullmatch
_is_base64 = re.compile(r"[\w+/\r\n-]+=*\s*", re.ASCII).fullmatch
_is_word = re.compile(r"[A-Za-z_]{1,40}").fullmatch
_data_uri = re.compile(r"data:([\w.+-]+/[^,\n]{1,300}?|)(;base64)?,", re.I).match
_LONG_NUMBER = 10**6  # a smaller number is too short to identify a person


def from_json(text: str) -> Any:
    """Parse JSON text that guards have rewritten.

    A rewrite can give two keys the same placeholder. The later key then gets a number, so that
    neither entry is lost.

    :param text: The rewritten JSON.
    :return: The parsed value.
    :raises ValueError: If the text is not valid JSON.
    """

    def distinct(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            entries[f"{key} ({len(entries) + 1})" if key in entries else key] = value
        return entries

    return json.loads(text, object_pairs_hook=distinct)


def _map_with_numbers(value: Any, change: Callable[[str], str]) -> Any:
    return map_values(value, lambda _, text: change(text))


class Strings(Protocol):
    """The part of a `Visitor` that this walk uses."""

    def extra(self, text: str) -> str | None: ...
    def reference(self, text: str) -> str | None: ...
    def unread(self, media_type: str) -> None: ...


class BlockWalk:
    """Walks one structure. Each method returns its argument, a changed copy, or `DROPPED`."""

    def __init__(self, strings: Strings, protocol: Collection[str]) -> None:
        self._strings = strings
        self._protocol = protocol

    def block(self, value: Any, *, partly: bool = False) -> Any:
        if isinstance(value, Mapping):
            return self._mapping(value, 0, "", is_data=False, is_block=True, partly=partly)
        return self._value(value, 0, "", is_data=False)

    def data(self, value: Any) -> Any:
        return self._value(value, 0, "", is_data=True)

    def file(self, data: Any, media_type: str) -> Any:
        if isinstance(data, str) and (uri := _data_uri(data)):
            return self._uri(data, uri, media_type)
        if isinstance(data, str) and not _is_base64(data):
            self._strings.unread(media_type)
            return _or_dropped(self._strings.reference(data))
        return self._opened(data, media_type)

    def _uri(self, data: str, uri: re.Match[str], media_type: str) -> Any:
        body, is_base64 = data[uri.end() :], bool(uri[2])
        # The header may hold more than a media type, such as the file's name.
        header = uri[0] if _is_token(uri[1]) else self._strings.reference(uri[0])
        content = body if is_base64 else unquote_to_bytes(body)
        changed = self._opened(content, uri[1] or media_type)
        if header is None or changed is DROPPED:
            return DROPPED
        if changed is content:
            return data if header == uri[0] else header + body
        return header + (changed if is_base64 else quote_from_bytes(changed))

    def _opened(self, data: str | bytes, media_type: str) -> Any:
        if (file := text_file(data, media_type)) is None:
            self._strings.unread(media_type.partition(";")[0] or "application/octet-stream")
            return data
        text = self._strings.extra(file.text)
        return DROPPED if text is None else data if text == file.text else file.encode(text)

    def _value(self, value: Any, depth: int, media: str, *, is_data: bool) -> Any:
        """`media` is the type of the attachment that `value` is part of, if any."""
        if isinstance(value, str):
            if _data_uri(value):
                return self.file(value, media)
            return _or_dropped(self._strings.extra(value))
        if value is None or type(value) in (bool, float):
            return value
        if type(value) is int:
            text = str(value) if is_data and _LONG_NUMBER <= abs(value) < 10**40 else ""
            changed = self._strings.extra(text)
            return value if changed == text else _or_dropped(changed)
        if type(value) is bytes:
            return self._opened(value, media)
        if depth > MAX_DEPTH:
            message = f"The content is nested over {MAX_DEPTH} levels deep, and cannot be checked."
            raise Refused("too_deep", message)
        if _is_plain(value, dict):
            is_block = bool(media) or "type" in value
            return self._mapping(value, depth, media, is_data=is_data, is_block=is_block)
        if _is_plain(value, list) or type(value) is tuple:
            items = [self._value(item, depth + 1, media, is_data=is_data) for item in value]
            if any(item is DROPPED for item in items):
                return DROPPED
            if all(map(is_, items, value)):
                return value
            return tuple(items) if type(value) is tuple else items
        return self._object(value)

    def _mapping(
        self,
        mapping: Mapping[Any, Any],
        depth: int,
        media: str,
        *,
        is_data: bool,
        is_block: bool,
        partly: bool = False,
    ) -> Any:
        media = _media_type(mapping, media)
        walked: dict[Any, Any] = {}
        same = whole = True
        if media and not is_data and mapping.get("file_id"):
            self._strings.unread(media)
        for key, value in mapping.items():
            new_key = key if isinstance(key, str) and _is_word(key) else self._key(key)
            if not is_data and self._is_protocol(key, value, in_block=is_block):
                new = value
            else:
                new = self._member(mapping, key, depth + 1, media, is_data=is_data)
            if new is DROPPED or new_key is DROPPED:
                same = whole = False
                continue
            if new_key is not key and (new_key in walked or new_key in mapping):
                new_key = f"{new_key} ({len(walked) + 1})"  # two keys got the same placeholder
            walked[new_key] = new
            same = same and new is value and new_key is key
        return mapping if same else walked if whole or partly else DROPPED

    def _is_protocol(self, key: Any, value: Any, *, in_block: bool) -> bool:
        if in_block and key in self._protocol:
            return True
        listed = key in _SEALS or (in_block and key in _PROTOCOL)
        return listed and isinstance(value, str) and _is_token(value) is not None

    def _member(
        self, mapping: Mapping[Any, Any], key: Any, depth: int, media: str, *, is_data: bool
    ) -> Any:
        value = mapping[key]
        if media and isinstance(value, (str, bytes)) and value:
            spelt_out = "text" in (mapping.get("type"), mapping.get("source_type"))
            encoded = isinstance(value, bytes) or _is_base64(value)
            if key in _LINKS or (key in _ENCODED and encoded and not spelt_out):
                return self.file(value, media)
            if key in _NAMES and isinstance(value, str):
                return _or_dropped(self._strings.reference(value))
        if key in _JSON and not is_data and (text := _as_json(value)):
            return self._json(value, text)
        if not media and key in _MEDIA and isinstance(value, Mapping):
            media = key.removeprefix("input_").removesuffix("_url")
        return self._value(value, depth, media, is_data=is_data or key in _PAYLOADS)

    def _json(self, value: Any, text: str) -> Any:
        """Visit `value` as one JSON text, so that a guard sees each value next to its key."""
        if (changed := self._strings.extra(text)) is None or changed == text:
            return DROPPED if changed is None else value
        try:
            return from_json(changed)
        except ValueError:
            pass  # the parser's message would quote guarded text
        raise Refused("cannot_rewrite", "A rewrite turned structured data into invalid JSON.")

    def _key(self, key: Any) -> Any:
        walked = self._object({key: None}, map_strings)  # `map_strings` skips a plain field name
        return walked if walked is DROPPED else next(iter(walked))

    def _object(self, value: Any, walk: Callable[[Any, Any], Any] = _map_with_numbers) -> Any:
        found: dict[str, Any] = {}
        walk(value, lambda text: found.setdefault(text, text))
        for kind in unread_in(value):
            self._strings.unread(kind)
        changed = {text: self._strings.extra(text) for text in found}
        if None in changed.values():
            return DROPPED
        return value if changed == found else walk(value, lambda text: changed.get(text) or text)


def _media_type(mapping: Mapping[Any, Any], outer: str) -> str:
    """Return the most exact type of the attachment that `mapping` belongs to, or "" if none."""
    for key in _MEDIA_TYPE_KEYS:
        if isinstance(declared := mapping.get(key), str) and "/" in declared:
            return declared if _is_token(declared) else "file"
    kind = mapping.get("type")
    if isinstance(kind, str) and kind in _MEDIA:
        return kind.removeprefix("input_").removesuffix("_url")
    return outer


def _as_json(value: Any) -> str:
    """Return a dict or list as JSON, or "" if it holds a file or JSON would lose part of it."""
    if not isinstance(value, (dict, list)):
        return ""
    try:
        text = json.dumps(value, ensure_ascii=False)
        has_files = '"data:' in text or any(f'"{key}": ' in text for key in _MEDIA_TYPE_KEYS)
        return "" if has_files or json.loads(text) != value else text
    except (TypeError, ValueError, RecursionError):
        return ""


def _is_plain(value: object, kind: type) -> bool:
    """Whether `value` is a `kind` or our frozen subclass. Other subclasses must keep their type."""
    return type(value) is kind or (isinstance(value, kind) and "guardbus" in type(value).__module__)


def _or_dropped(text: str | None) -> Any:
    return DROPPED if text is None else text
