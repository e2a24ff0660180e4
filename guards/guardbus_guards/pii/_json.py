"""Tells whether a text, or the beginning of one, is JSON, and where its values stand."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from typing import NamedTuple

_OPENING = re.compile(r'[\s\ufeff]*(?=[{\["])')
_BLANK = re.compile(r"[\s\ufeff]*")
_LITERALS = re.compile(r"true|false|null|NaN|Infinity")
_BARE_TEXT = re.compile(r"[^\s\ufeff\[\]{}:,0-9.eE+-]")
_SCALAR = re.compile(r'"([^"]*)"|-?[0-9][0-9.eE+-]*')
_DECODER = json.JSONDecoder(strict=False, parse_int=len, parse_float=len)  # skips the conversions


def _without_escaped_quotes(text: str) -> str:
    return text.replace("\\\\", "__").replace('\\"', "__")


class Beginning(NamedTuple):
    """What the beginning of a text says about whether all of it may be JSON."""

    blank: bool = True
    may_be_json: bool = True
    in_string: bool = False

    def followed_by(self, piece: str) -> Beginning:
        """`piece` must not end inside an escape or a literal."""
        if not self.may_be_json or (self.blank and _BLANK.fullmatch(piece)):
            return self
        if self.blank and not _OPENING.match(piece):
            return Beginning(blank=False, may_be_json=False)
        parts = _without_escaped_quotes(piece).split('"')
        outside = _LITERALS.sub("", " ".join(parts[self.in_string :: 2]))
        return Beginning(False, not _BARE_TEXT.search(outside), self.in_string == len(parts) % 2)


def is_json(text: str) -> bool:
    """Whether this is an object, array or string, or several in a row as in JSON Lines."""
    position = 0
    while opening := _OPENING.match(text, position):
        try:
            position = _DECODER.raw_decode(text, opening.end())[1]
        except ValueError:
            return False
        except RecursionError:  # too deep to parse, but not to scan
            return Beginning().followed_by(text).may_be_json
    return position > 0 and bool(_BLANK.fullmatch(text, position))


def scalars(text: str) -> Iterator[tuple[int, int, bool]]:
    """The inside of each string, and each number, of a JSON text; the flag marks the strings."""
    for scalar in _SCALAR.finditer(_without_escaped_quotes(text)):
        is_string = scalar[1] is not None
        yield *scalar.span(is_string), is_string
