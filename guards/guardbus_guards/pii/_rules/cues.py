"""What the words around a number say about it."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from functools import cache, lru_cache
from itertools import chain
from typing import TypeAlias

from guardbus_guards.pii._rules import words
from guardbus_guards.pii._view import View

Cues: TypeAlias = dict[str, int]  # a list's name in `words` -> how many words stand in between
FAR = 99  # the distance of a cue that is not there
LOOKAHEAD = 20
LOOKBACK = 80  # the most that any rule reads before the word in which a value starts
_WINDOW = 56
_REMEMBERED = 4096

_LISTS = {
    "phone": words.PHONE, "call": words.CALL, "at": words.AT, "card": words.CARD,
    "ssn": words.SSN, "address": words.ADDRESS, "version": words.VERSION, "id": words.ID,
    "thing": words.THING, "account": words.ACCOUNT, "number": words.NUMBER, "owner": words.OWNER,
    "help": words.HELP, "filler": words.FILLER,
}  # fmt: skip
_WORDS_ONLY = bytes(
    byte if bytes([byte]).isalpha() or byte in b"\xe0\xe1[" else 32 for byte in range(256)
)
_WORDS_AND_NUMBERS = _WORDS_ONLY[:48] + b"0" * 10 + _WORDS_ONLY[58:]
_CLAUSES = bytes(48 if byte in b"\n!?;,|" else _WORDS_AND_NUMBERS[byte] for byte in range(256))
_OTHERS = frozenset({"thing", "id", "account"})  # these also count as "other"
_SKIPPED = frozenset({"filler", "number"})
_PLACEHOLDER = re.compile(r"\[[A-Z]{2}")
_COMPOUND = re.compile(r"(.{3,}?)[ns]?(?:nummer|number|nr)")
_WORD = re.compile(rb"(0[0 ]*)|[^0 ]+")
_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
TRAILING = re.compile(
    rb"""(?i)(?:\ ?\(|[\ -]) (?P<phone>mobile|cell|phone|tel|fax|office|home|work) (?!\ ?[a-z:=])
    | \ is\ (?:my|his|her|the)\ (?P<word>[a-z]{3,9})""",
    re.VERBOSE,
)


def _plain(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word.casefold())
    if decomposed.isalpha():
        return decomposed
    return "".join(char for char in decomposed if not unicodedata.combining(char))


@cache
def _vocabulary() -> tuple[dict[str, str], re.Pattern[str], re.Pattern[str]]:
    entries = {word: name for name, listed in _LISTS.items() for word in _plain(listed).split()}
    stems = sorted((word[:-1] for word in entries if word[-1] == "*"), key=len, reverse=True)
    latin = "|".join(stem for stem in stems if stem[0] < "\u0250")
    other = "|".join(stem for stem in stems if stem[0] >= "\u0250")
    return entries, re.compile(latin), re.compile(other)


def _look_up(word: str) -> str:
    entries, latin, other = _vocabulary()
    if word in entries:
        return entries[word]
    if stem := latin.match(word):
        return entries[stem[0] + "*"]
    if word[-1:] == "r" and (compound := _COMPOUND.fullmatch(word)):
        return entries.get(compound[1], "")
    inside = [] if word.isascii() else other.findall(word)
    return entries[inside[-1] + "*"] if inside else ""


@lru_cache(maxsize=4096)
def meanings(word: bytes | str) -> tuple[str, ...]:
    """The list that each part of a word is on, or "", last part first: `homePhone` has two."""
    text = word.decode() if isinstance(word, bytes) else word
    if text.isalpha() and (text[1:].islower() or not text.isascii()):  # most words
        return (_look_up(text.lower() if text.isascii() else _plain(text)),)
    if _PLACEHOLDER.match(text):  # "[PHONE]" says nothing about the number after it
        return ("digits",)
    if not text.isascii():
        return (_look_up(_plain(text.strip("["))),)
    if whole := _vocabulary()[0].get(text.lower()):
        return (whole,)
    parts = tuple(_look_up(part.lower()) for part in reversed(_PARTS.findall(text)))
    return parts if parts or "0" not in text else ("digits",)


def _words_backwards(view: View, low: int, window: bytes) -> Iterator[bytes | str]:
    """For a window with letters outside ASCII, which only the view's text can tell apart."""
    end = low + len(window)
    for word in _WORD.finditer(window[::-1]):
        yield b"0" if word.lastindex else view.text[end - word.end() : end - word.start()]


def _read(words_backwards: Iterator[bytes | str]) -> Cues:
    cues: Cues = {}
    distance = 0
    for name in chain.from_iterable(map(meanings, words_backwards)):
        if not name:
            distance += 1
        elif name == "digits":
            if distance:  # otherwise it is a list, and one cue serves all of it
                break
        elif name != "filler":
            cues.setdefault(name, distance)
            if name in _OTHERS:
                cues.setdefault("other", distance)
            distance += name != "number"
    return cues


def before(view: View, start: int) -> Cues:
    """The cues in front of the number at `start`, back to the number before it. Do not change."""
    low = start - _WINDOW if start > _WINDOW else 0
    window = view.data[low:start].translate(_WORDS_AND_NUMBERS).rstrip(b" 0")
    key = window if window.isascii() else view.text[low : low + len(window)]
    cues = view.cues.get(key)
    if cues is None:
        if len(view.cues) > _REMEMBERED:
            view.cues.clear()
        backwards = (
            reversed(window.split()) if key is window else _words_backwards(view, low, window)
        )
        cues = view.cues[key] = _read(backwards)
    return cues


def nearest(view: View, start: int) -> str:
    """The list of the word that labels the number at `start`, or "". Cheaper than `before`."""
    clause = view.data[start - 24 if start > 24 else 0 : start].translate(_CLAUSES)
    clause = clause.rpartition(b"0")[2]
    for word in (
        reversed(clause.split())
        if clause.isascii()
        else _words_backwards(view, start - len(clause), clause)
    ):
        for name in meanings(word):
            if name not in _SKIPPED:
                return name
            if word == b"N" and view.data.find(b"/N", start - len(clause), start) > 0:  # P/N, S/N
                return "thing"
    return ""


def around(view: View, start: int, end: int) -> Cues:
    """The cues before a number, and one as in "... (mobile)" or "... is my SSN"."""
    cues = before(view, start)
    if trailing := TRAILING.match(view.data, end):
        return {**cues, "phone" if trailing["phone"] else meanings(trailing["word"])[0]: 0}
    return cues
