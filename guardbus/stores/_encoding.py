"""Encodes keys and values, so that every built-in store accepts the same ones."""

import json
from collections.abc import Callable
from json.encoder import encode_basestring_ascii
from typing import Any

# A ttl this long is rounded up to a whole second, so that renewing it seldom rewrites the index.
COARSE_TTL = 3600

_encode = json.JSONEncoder(separators=(",", ":"), allow_nan=False).encode
_decode = json.JSONDecoder().raw_decode


def apply(change: Callable[[Any], Any], text: str | None) -> tuple[Any, str | None]:
    """Run `change` on stored text. Gives the new value and its text, both None for "absent"."""
    value = change(None if text is None else _decode(text)[0])
    if type(value) is str:  # A fast path for spend ledgers, which every call updates.
        return value, encode_basestring_ascii(value)
    return value, None if value is None else _encode(value)


def escape(key: str) -> str:
    """Printable ASCII for any key: databases refuse NULs and lone surrogates. Keeps prefixes."""
    if key.isascii() and key.isprintable() and "\\" not in key:
        return key
    return key.encode("unicode_escape").decode("ascii")


def unescape(key: str) -> str:
    return key.encode("ascii").decode("unicode_escape")


def key_range(prefix: str) -> tuple[str, str]:
    """The half-open range of the escaped keys that start with `prefix`."""
    start = escape(prefix)
    return start, start + "\x7f"


def page_range(prefix: str, after: str) -> tuple[str, str]:
    """Like `key_range`, but starting after `after`. A space is the first printable character."""
    start, end = key_range(prefix)
    return max(start, escape(after) + " "), end
