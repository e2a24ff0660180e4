"""One spelling for each value, so that "5555 4444" and "5555-4444" count as the same."""

from __future__ import annotations

import re

from guardbus_guards.pii._view import View

_NUMBERS = frozenset({"PHONE", "CREDIT_CARD", "US_SSN", "IBAN"})
_SURELY_ESCAPED = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[\\"/])|-\\[rn]')  # unlike CORP\tom
_PUNCTUATION = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def _is_plain(text: str) -> bool:
    return text.isascii() and "\\" not in text and "%" not in text


def decoded(kind: str, written: str) -> str:
    """The value itself, without the escapes of the JSON or the URL in which it was written."""
    if _is_plain(written):
        return written
    if kind in _NUMBERS or kind in ("EMAIL", "IP_ADDRESS"):
        return View(written).text
    return View(written, exact=True).text if _SURELY_ESCAPED.search(written) else written


def canonical(kind: str, value: str) -> str:
    if kind in _NUMBERS:
        data = value.encode() if _is_plain(value) else View(value).data
        return data.translate(None, _PUNCTUATION).decode().upper()
    return value.lower() if kind in ("EMAIL", "IP_ADDRESS") else value
