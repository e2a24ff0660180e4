"""What the words around a number say about it."""

from __future__ import annotations

import re
import unicodedata
from functools import cache, lru_cache
from typing import TypeAlias

from guardbus_guards.pii._rules import words
from guardbus_guards.pii._view import View

Cues: TypeAlias = dict[str, int]  # a list's name in `words` -> how many words stand in between
FAR = 99  # the distance of a cue that is not there
LOOKAHEAD = 20
_WINDOW = 56

_LISTS = {
    "phone": words.PHONE, "call": words.CALL, "at": words.AT, "card": words.CARD,
    "ssn": words.SSN, "address": words.ADDRESS, "version": words.VERSION, "id": words.ID,
    "thing": words.THING, "account": words.ACCOUNT, "number": words.NUMBER, "owner": words.OWNER,
    "filler": words.FILLER,
}  # fmt: skip
_WORDS_ONLY = bytes(
    byte if bytes([byte]).isalpha() or byte in b"\xe0\xe1[" else 32 for byte in range(256)
)
_WORDS_AND_NUMBERS = _WORDS_ONLY[:48] + b"0" * 10 + _WORDS_ONLY[58:]
_SKIPPED = frozenset({"filler", "number", "digits"})
_PLACEHOLDER = re.compile(r"\[[A-Z]{2}")
_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
_TRAILING = re.compile(rb"(?i) ?\( ?([a-z]{2,9})\)| is (?:my|his|her|the) ([a-z]{3,9})")


def _plain(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word.casefold())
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
    inside = [] if word.isascii() else other.findall(word)
    return entries[inside[-1] + "*"] if inside else ""


@lru_cache(maxsize=4096)
def meanings(word: bytes | str) -> tuple[str, ...]:
    """The list that each part of a word is on, or "", last part first: `homePhone` has two."""
    text = word.decode() if isinstance(word, bytes) else word
    if _PLACEHOLDER.match(text):  # "[PHONE]" says nothing about the number after it
        return ("digits",)
    if not text.isascii():
        return (_look_up(_plain(text.strip("[0123456789"))),)
    if whole := _vocabulary()[0].get(text.lower()):
        return (whole,)
    parts = tuple(_look_up(part.lower()) for part in reversed(_PARTS.findall(text)))
    return parts if parts or "0" not in text else ("digits",)


def before(view: View, start: int) -> Cues:
    """The cues in front of the number at `start`, back to the number before it."""
    low = start - _WINDOW if start > _WINDOW else 0
    window = view.data[low:start].translate(_WORDS_AND_NUMBERS)
    cues: Cues = {}
    distance = 0
    searched = len(window)
    for word in reversed(window.split()):
        if word.isascii():
            names = meanings(word)
        else:
            searched = window.rfind(word, 0, searched)
            names = meanings(view.text[low + searched : low + searched + len(word)])
        for name in names:
            if not name:
                distance += 1
            elif name == "digits":
                if distance:  # otherwise it is a list, and one cue serves all of it
                    return cues
            elif name != "filler":
                cues.setdefault(name, distance)
                distance += name != "number"
    return cues


def nearest(view: View, start: int) -> str:
    """The list of the first word that counts before `start`, or "". Cheaper than `before`."""
    window = view.data[start - 24 if start > 24 else 0 : start].translate(_WORDS_AND_NUMBERS)
    last = window.rsplit(None, 1)[-1:]
    if last and last[0].isascii() and (names := meanings(last[0])) and names[0] not in _SKIPPED:
        return names[0]
    near = before(view, start)
    return next((name for name in near if near[name] == 0 and name != "number"), "")


def around(view: View, start: int, end: int) -> Cues:
    """The cues before a number, and one as in "... (mobile)" or "... is my SSN"."""
    cues = before(view, start)
    if trailing := _TRAILING.match(view.data, end):
        cues[meanings(trailing[1] or trailing[2])[0]] = 0
    return cues


def other(cues: Cues) -> int:
    """The distance of the nearest word that calls the number something else."""
    return min(cues.get("thing", FAR), cues.get("id", FAR), cues.get("account", FAR))
