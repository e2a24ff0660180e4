"""Decodes an attachment to text, and encodes rewritten text again."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Callable
from typing import NamedTuple

from guardbus._types.values import Refused, has_control_code

MAX_FILE_BYTES = 32 * 2**20

# A PDF may decode as text, but its words are compressed, and a rewrite would break its offsets.
_is_binary = re.compile(r"(image|audio|video|font)\b(?!.*\+xml)|application/pdf", re.I).match
_charset = re.compile(r"charset=\"?([\w-]+)", re.I).search


class TextFile(NamedTuple):
    text: str
    encode: Callable[[str], str | bytes]  # converts text to the file's original form


def text_file(data: str | bytes, media_type: str) -> TextFile | None:
    """Decode a file, or return None if it is not text. A `str` is read as base64.

    Media types are often wrong, so a file counts as text if it decodes as text, unless its type is
    known to be binary.
    """
    if _is_binary(media_type):
        return None
    if (len(data) * 3 // 4 if isinstance(data, str) else len(data)) > MAX_FILE_BYTES:
        limit = f"{MAX_FILE_BYTES // 2**20} MB"
        raise Refused("too_large", f"An attachment is over {limit}, and cannot be checked.")
    try:
        raw = base64.urlsafe_b64decode(data + "==") if isinstance(data, str) else data
        declared = _charset(media_type)
        encoding = declared[1] if declared else json.detect_encoding(raw)
        text = raw.decode(encoding, "surrogateescape")  # other 8-bit text keeps its bytes
    except (ValueError, LookupError):
        return None
    if "\0" in text if media_type.startswith("text/") else has_control_code(text):
        return None

    def encode(changed: str) -> str | bytes:
        try:
            written = changed.encode(encoding, "surrogateescape")
        except UnicodeError:
            message = f"A rewritten file cannot be encoded as {encoding}."
            raise Refused("cannot_rewrite", message) from None
        return base64.b64encode(written).decode() if isinstance(data, str) else written

    return TextFile(text, encode)
