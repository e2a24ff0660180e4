"""One spelling for each value, so that "5555 4444" and "5555-4444" count as the same."""

from __future__ import annotations

import re

from guardbus_guards.pii._escapes import REFERENCES, SOFT_SPACE, STYLE
from guardbus_guards.pii._view import View

_NUMBERS = frozenset({"PHONE", "CREDIT_CARD", "US_SSN", "IBAN"})
_SURELY_ESCAPED = re.compile(r'\\(?:u[0-9a-fA-F]{4}|[\\"/])|-\\[rn]')  # unlike CORP\tom
_MAY_BE_ESCAPED = re.compile(r"[\\%&+^#\x1b]")
_PUNCTUATION = bytes(byte for byte in range(256) if not bytes([byte]).isalnum())


def _is_plain(text: str) -> bool:
    return text.isascii() and not _MAY_BE_ESCAPED.search(text)


def decoded(kind: str, written: str) -> str:
    """The value itself, without the escapes of the JSON, page, URL or log that it stood in."""
    if _is_plain(written):
        return written
    if kind in _NUMBERS:  # as a form's value, so that a plus within it is a space
        return View(f"n={written}").text[2:].replace(SOFT_SPACE, " ")
    if kind in ("EMAIL", "IP_ADDRESS"):
        return View(written).text
    written = STYLE.sub("", written)
    value = View(written, exact=True).text if _SURELY_ESCAPED.search(written) else written
    return REFERENCES.decode(value)[0] if "&" in value else value


def canonical(kind: str, value: str) -> str:
    if kind in _NUMBERS:
        data = value.encode() if _is_plain(value) else View(value).data
        return data.translate(None, _PUNCTUATION).decode().upper()
    return value.lower() if kind in ("EMAIL", "IP_ADDRESS") else value
