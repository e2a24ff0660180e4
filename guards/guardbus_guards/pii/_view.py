"""Text as the rules read it: escapes decoded, and every character folded to one byte."""

from __future__ import annotations

import json
import re
import unicodedata
from bisect import bisect_left, bisect_right
from collections.abc import Callable, Iterator
from typing import TypeAlias

# What a character outside ASCII folds to, when it has no ASCII twin. Rules spell these in patterns.
LETTER = "\xe0"  # a letter or accent of a script that puts spaces between words
UNSPACED = "\xe1"  # a letter of a script whose words touch a value: Chinese, Korean, Thai...
DASH = "\x96"  # joins digits as a hyphen does, but parts words
SYMBOL = "\x80"
INVISIBLE = "\x81"

_UNSPACED_SCRIPTS = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH", "HANGUL", "BOPOMOFO",
    "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN",
)  # fmt: skip
_TWINS = {"\u2010": "-", "\u2011": "-", "\u2019": "'", "\u2212": DASH, "\u30fc": DASH}


def _fold_character(char: str) -> str:
    if char.isascii() or char in _TWINS:
        return _TWINS.get(char, char)
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if category == "Cf":
        return INVISIBLE
    if category == "Pd":
        return DASH
    twin = unicodedata.normalize("NFKC", char)
    if len(twin) == 1 and twin.isascii() and category not in ("No", "Lm", "Lo"):  # not "²" or "º"
        return twin
    if category[0] not in "LM" or "\ufe00" <= char <= "\ufe0f":  # those select an emoji's style
        return SYMBOL
    return UNSPACED if unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS) else LETTER


class _Folds(dict[int, str]):
    def __missing__(self, code: int) -> str:
        folded = _fold_character(chr(code))
        if code < 0x20000:  # keeps the table bounded
            self[code] = folded
        return folded


_FOLDS = _Folds()
_QUESTION_MARKS = re.compile(rb"\?\?*")


def fold(text: str) -> bytes:
    """One byte for each character, so offsets carry over."""
    data = text.encode("ascii", "replace")
    if text.isascii():
        return data
    if data.count(b"?") * 16 > len(data):
        return text.translate(_FOLDS).encode("latin-1")
    return _QUESTION_MARKS.sub(
        lambda run: text[run.start() : run.end()].translate(_FOLDS).encode("latin-1"), data
    )


_CONTROLS = {b"n": "\n", b"r": "\r", b"t": "\t", b"b": "\b", b"f": "\f", b'"': '"', b"/": "/"}


def _decode_backslashes(escape: re.Match[bytes]) -> str:
    body = escape[0].lstrip(b"\\")
    if len(body) <= 1:
        return _CONTROLS.get(body, "\\")
    if len(body) == 5:
        return chr(int(body[1:], 16))
    return str(json.loads(b'"\\%s\\%s"' % (body[:5], body[-5:])))


def _decode_percent(escape: re.Match[bytes]) -> str:
    char = chr(int(escape[0][1:], 16))
    following = escape.string[escape.end() : escape.end() + 1]
    if char in "@+:=()-._" or (char == " " and following.isdigit()):
        return char
    return "|"  # parts words, but ends no URL and no password in one


_ESCAPED = rb"""[nrtbf"/]|u(?i:d[89ab][0-9a-f]{2})%su(?i:d[c-f][0-9a-f]{2})|u[0-9a-fA-F]{4}"""
# A run of backslashes counts as one, which also decodes JSON that is nested in JSON strings.
_BACKSLASHES = re.compile(rb"\\++(?:%s)?" % (_ESCAPED % rb"\\++"))
_PERCENT = re.compile(rb"(?i)%(?:0[9ad]|2[0-9a-f]|3[a-f]|40|[57][b-f])")
_Escapes: TypeAlias = list[tuple[int, re.Pattern[bytes], Callable[[re.Match[bytes]], str]]]
_JSON_ESCAPES: _Escapes = [
    (ord("\\"), re.compile(rb"\\(?:\\|%s)" % (_ESCAPED % rb"\\")), _decode_backslashes)
]
_ESCAPES: _Escapes = [
    (ord("\\"), _BACKSLASHES, _decode_backslashes),
    (ord("%"), _PERCENT, _decode_percent),
    (ord(INVISIBLE), re.compile(rb"\x81+"), lambda _: ""),
]


def _escapes(data: bytes, exact: bool) -> Iterator[tuple[int, int, str]]:
    for first, pattern, decode in _JSON_ESCAPES if exact else _ESCAPES:
        at = data.find(first)
        while at >= 0:
            if escape := pattern.match(data, at):
                char = decode(escape)
                yield at, escape.end(), "" if char and _FOLDS[ord(char)] == INVISIBLE else char
                at = escape.end() - 1
            at = data.find(first, at + 1)


class View:
    """`text` is the decoded text and `data` its folded bytes, offset for offset.

    With `exact`, only one level of JSON escapes is decoded.
    """

    __slots__ = ("_decoded", "_raw", "data", "text")

    def __init__(self, raw: str, *, exact: bool = False) -> None:
        self.text = raw
        self.data = fold(raw)
        # From offset _decoded[i] on, the view runs parallel to the raw text from _raw[i].
        self._decoded = [0]
        self._raw = [0]
        if escapes := sorted(_escapes(self.data, exact)):
            self._decode(raw, escapes)

    def _decode(self, raw: str, escapes: list[tuple[int, int, str]]) -> None:
        parts: list[str] = []
        done = length = 0
        for start, end, char in escapes:
            parts += raw[done:start], char
            length += start - done
            if not char:  # so that a value which ends here does not take in what is dropped
                self._decoded.append(length)
                self._raw.append(start)
            length += len(char)
            done = end
            self._decoded.append(length)
            self._raw.append(end)
        self.text = "".join(parts) + raw[done:]
        self.data = fold(self.text)

    @property
    def shifted(self) -> bool:
        """Whether offsets differ from those of the raw text."""
        return len(self._raw) > 1

    def raw_start(self, offset: int) -> int:
        """Where the character at `offset` starts in the raw text."""
        index = bisect_right(self._decoded, offset) - 1
        return self._raw[index] + offset - self._decoded[index]

    def raw_end(self, offset: int) -> int:
        """Where the character before `offset` ends in the raw text."""
        index = bisect_left(self._decoded, offset)
        if index < len(self._decoded) and self._decoded[index] == offset:
            return self._raw[index]
        return self.raw_start(offset)
