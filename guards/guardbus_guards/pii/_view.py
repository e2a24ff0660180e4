"""Text as the rules read it: escapes decoded, and every character folded to one byte."""

from __future__ import annotations

import re
import unicodedata

from guardbus_guards.pii import _escapes
from guardbus_guards.pii._escapes import INVISIBLES, Escapes, Offsets
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._tables import Above, Tables

# What a character outside ASCII folds to, when it has no ASCII twin. Rules spell these in patterns.
LETTER = "\xe0"  # a letter or accent of a script that puts spaces between words
UNSPACED = "\xe1"  # a letter of a script whose words touch a value: Chinese, Korean, Thai...
DASH = "\x96"  # joins digits as a hyphen does, but parts words
SYMBOL = "\x80"
INVISIBLE = "\x81"
_INVISIBLE_BYTE = ord(INVISIBLE)

_UNSPACED_SCRIPTS = (
    "CJK", "IDEOGRAPHIC", "HIRAGANA", "KATAKANA", "HALFWIDTH", "HANGUL", "BOPOMOFO",
    "THAI", "LAO", "KHMER", "MYANMAR", "TIBETAN",
)  # fmt: skip
_TWINS = {"\u2010": "-", "\u2011": "-", "\u2019": "'", "\u2212": DASH, "\u30fc": DASH}
_TWINS |= dict.fromkeys("│┃┆┇┊┋╎╏║", "|")  # the walls of a drawn table
# Outermost first: a JSON string holds a page, which holds a link.
_LAYERS = (
    _escapes.BACKSLASHES, _escapes.REFERENCES, _escapes.URL, _escapes.TERMINAL, _escapes.CARETS,
    _escapes.SYSLOG,
)  # fmt: skip


def _fold_character(char: str) -> str:
    if char.isascii() or char in _TWINS:
        return _TWINS.get(char, char)
    if "\u3400" <= char <= "\u9fff" or "\U00020000" <= char < "\U00040000":  # most of Chinese
        return UNSPACED
    category = unicodedata.category(char)
    if category == "Nd":
        return str(unicodedata.decimal(char))
    if INVISIBLES.pattern.match(char):
        return INVISIBLE
    if category == "Cs":  # in a stream, the other half may yet come
        return "|"
    if category == "Pd":
        return DASH
    twin = unicodedata.normalize("NFKC", char)
    if len(twin) == 1 and twin.isascii() and category not in ("No", "Lm", "Lo"):  # not "²" or "º"
        return twin
    if category[0] not in "LM" or "\ufe00" <= char <= "\ufe0f":  # those select an emoji's style
        return SYMBOL
    return UNSPACED if unicodedata.name(char, "").startswith(_UNSPACED_SCRIPTS) else LETTER


_FOLDS = {code: _fold_character(chr(code)) for code in range(256)}  # grows with what is met
_MOST_FOLDS = 2**17
_QUESTION_MARKS = re.compile(rb"\?\?*")


def _folded(text: str) -> bytes:
    try:  # a plain dict is twice as fast here as one with `__missing__`
        return text.translate(_FOLDS).encode("latin-1")
    except UnicodeEncodeError:
        folds = {ord(char): _FOLDS.get(ord(char)) or _fold_character(char) for char in set(text)}
    if len(_FOLDS) + len(folds) <= _MOST_FOLDS:
        _FOLDS.update(folds)
    return text.translate(folds).encode("latin-1")


def fold(text: str) -> bytes:
    """One byte for each character, so offsets carry over."""
    data = text.encode("ascii", "replace")
    if text.isascii():
        return data
    if data.count(b"?") * 16 > len(data):
        return _folded(text)
    return _QUESTION_MARKS.sub(lambda run: _folded(text[run.start() : run.end()]), data)


class View:
    """`text` is the decoded text and `data` its folded bytes, offset for offset.

    With `exact`, only one level of JSON escapes is decoded. In a stream, `above` is what tables
    need of the text that has gone by.
    """

    __slots__ = ("_above", "_offsets", "_tables", "cues", "data", "may_have_tables", "text")

    def __init__(self, raw: str, *, exact: bool = False, above: Above | None = None) -> None:
        self.text = raw
        self.cues: dict[bytes | int, dict[str, int]] = {}  # what `cues.before` remembers
        self.may_have_tables = True
        self._tables: Tables | None = None  # most texts are never asked for a column
        self._above = above
        self._offsets: list[Offsets] = []
        for escapes in (_escapes.JSON,) if exact else _LAYERS:
            if escapes is _escapes.URL and "+" in self.text:  # before "%2B" turns into a real one
                self.text = _escapes.with_form_spaces(self.text)
            if escapes.first in self.text and escapes.may_be_in(self.text):
                self._decode(escapes)
        self.data = fold(self.text)
        if not (exact or self.text.isascii()) and _INVISIBLE_BYTE in self.data:
            self._decode(INVISIBLES)
            self.data = self.data.replace(INVISIBLE.encode("latin-1"), b"")

    def _decode(self, escapes: Escapes) -> None:
        text, offsets = escapes.decode(self.text)
        if len(text) < len(self.text):
            self._offsets.insert(0, offsets)
        self.text = text

    def follows(self, word: bytes) -> bool:
        """Whether a header that has gone by may have this word, which is in lower case."""
        return self._above is not None and self._above.may_have(word)

    def tables(self) -> Tables:
        if self._tables is None:
            self._tables = Tables(self.data, self._above)
            self.may_have_tables = bool(self._tables)
        return self._tables

    def width(self, offset: int) -> int:
        """How many raw characters spell the one at `offset`."""
        return self.raw_end(offset + 1) - self.raw_start(offset) if self._offsets else 1

    def in_raw(self, matches: list[Match]) -> list[Match]:
        """The same matches, in the raw text's offsets."""
        for offsets in self._offsets:
            matches = offsets.matches(matches)
        return matches

    def raw_start(self, offset: int) -> int:
        """Where the character at `offset` starts in the raw text."""
        for offsets in self._offsets:
            offset = offsets.start(offset)
        return offset

    def raw_end(self, offset: int) -> int:
        """Where the character before `offset` ends in the raw text."""
        for offsets in self._offsets:
            offset = offsets.end(offset)
        return offset
