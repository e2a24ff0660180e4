"""Splits a passage into the words that the model reads and the rules join."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, TypeAlias

from guardbus_guards.pii._escapes import SOFT_SPACE
from guardbus_guards.pii._view import View

# "code" is what only machines read: a URL, an e-mail address, an identifier or a placeholder.
Shape: TypeAlias = Literal["letters", "number", "code", "sign"]

_ACCENTS = "\u0300-\u036f\u0900-\u0dff"
_UNSPACED = "\u3040-\u30ff\u3400-\u9fff"
_LETTER = rf"(?:[^\W_{_UNSPACED}]|[{_ACCENTS}])"
_JOINT = r"(?:-|['\u2019](?![sS]\b)|(?<=\d)[/.:](?=\d)|(?<=\d),(?=\d{3}\b))"
_WORD = re.compile(
    rf"""
    (?P<line>\n|<br\ ?/?>)
    | (?P<blank>{SOFT_SPACE}|</?[a-z][a-z0-9]{{0,9}}>)
    | (?P<code>
        \[[A-Z][A-Z_0-9]{{2,39}}(?::\w{{1,16}})?\]
        | (?:https?://|www\.)[^\s"<>)?]++  # a query may hold a form's values
        | [\w.+-]{{1,64}}+@[\w-][\w.-]*+
        | (?<!\w)[A-Za-z0-9]{{1,64}}+(?:_++[A-Za-z0-9]++)++
        | [a-z]{{2,64}}+(?:\.[a-z]\w++)++
        | (?<![\w/])(?:/[\w.-]++){{2,}}+
      )
    | (?P<word>{_LETTER}++(?:{_JOINT}{_LETTER}++)*+)
    | ['\u2019][sS]\b
    | (?P<sign>[^\s"`*_{{}}\[\]\u201c\u201d])(?P=sign)*+
    """,
    re.VERBOSE,
)
_MARKUP = re.compile(r"""[<\x1b"*`\[\]{}]""")
_DIGIT = re.compile(r"\d")
_LONGEST_WORD = 40
_LONGEST_NUMBER = 20
LIKELY = 0.5


@dataclass(slots=True, repr=False)
class Word:
    start: int
    end: int
    text: str
    key: str  # in lower case
    shape: Shape
    opens_line: bool
    shown: str  # with the capitals that it would have in careful writing
    is_ordinary: bool = False  # it is usually written in lower case
    # How likely the model thinks each of these.
    person: float = 0.0
    place: float = 0.0
    other: float = 0.0  # another name, such as a firm's

    @property
    def named(self) -> float:
        return self.person + self.place + self.other


def neighbour(words: list[Word], index: int, step: Literal[-1, 1]) -> Word | None:
    """The word before or after this one, if it is on the same line."""
    other = index + step
    is_there = 0 <= other < len(words) and not words[max(index, other)].opens_line
    return words[other] if is_there else None


def spans(words: list[Word], passage: str) -> Iterator[tuple[int, int]]:
    """The text of these words, in several pieces if markup stands between them, which must stay."""
    cuts = [
        index
        for index in range(1, len(words))
        if _MARKUP.search(passage, words[index - 1].end, words[index].start)
    ]
    for low, high in pairwise([0, *cuts, len(words)]):
        if kept := [word for word in words[low:high] if word.shape != "sign" or word.key in "#)"]:
            yield kept[0].start, kept[-1].end


def _shape(found: re.Match[str]) -> Shape:
    if found.lastgroup != "word":
        return "code" if found.lastgroup == "code" else "sign"
    if _DIGIT.search(found[0]):
        return "number" if len(found[0]) <= _LONGEST_NUMBER else "code"
    return "letters" if len(found[0]) <= _LONGEST_WORD else "code"


def split(passage: str) -> list[Word]:
    """Escapes are decoded, and quotation marks and markup are left out."""
    view = View(passage)
    words = []
    opens_line = False
    for found in _WORD.finditer(view.text):
        if found.lastgroup == "line":
            opens_line = True
        elif found.lastgroup != "blank":
            text = unicodedata.normalize("NFC", found["sign"] or found[0]).replace("\u2019", "'")
            start, end = view.raw_start(found.start()), view.raw_end(found.end())
            words.append(Word(start, end, text, text.lower(), _shape(found), opens_line, text))
            opens_line = False
    return words
