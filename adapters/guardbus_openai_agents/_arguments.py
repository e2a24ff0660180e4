"""A tool call's arguments: JSON text in the SDK, a mapping for guards."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from pydantic_core import to_jsonable_python

#: The key under which guards find arguments that are not a JSON object.
UNPARSED = "unparsed_arguments"


def decode(text: str) -> dict[str, Any]:
    args = _parsed(text)
    return {UNPARSED: text} if args is None else args


def encode(args: Mapping[str, Any]) -> str:
    text = args.get(UNPARSED)
    # Text that does parse stays wrapped, or it would give the tool arguments that no guard saw.
    if len(args) == 1 and isinstance(text, str) and _parsed(text) is None:
        return text
    return json.dumps(args, ensure_ascii=False, default=to_jsonable_python)


def rewritten(text: str, args: Mapping[str, Any]) -> str:
    """`args` as text, which is `text` itself if they mean the same."""
    encoded = encode(args)
    return text if UNPARSED not in args and encoded == encode(decode(text)) else encoded


def as_object(text: str) -> str:
    """Text that is a JSON object, and that decodes as `text` does."""
    return text if text and _parsed(text) is not None else json.dumps(decode(text))


def _parsed(text: str) -> dict[str, Any] | None:
    try:
        args = json.loads(text or "{}")  # exactly as the SDK's tools read it
    except (ValueError, RecursionError):
        return None
    return args if isinstance(args, dict) else None
