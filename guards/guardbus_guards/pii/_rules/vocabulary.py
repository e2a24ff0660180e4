"""Looks a word up in the lists of `words`, whatever its case, accents, ending or compounding."""

from __future__ import annotations

import re
import unicodedata
from functools import cache, lru_cache
from itertools import filterfalse, groupby
from operator import itemgetter

from guardbus_guards.pii._rules import words

_LISTS = {
    "phone": words.PHONE, "call": words.CALL, "at": words.AT, "card": words.CARD,
    "ssn": words.SSN, "address": words.ADDRESS, "version": words.VERSION, "id": words.ID,
    "thing": words.THING, "account": words.ACCOUNT, "number": words.NUMBER, "owner": words.OWNER,
    "help": words.HELP, "heading": words.HEADING, "social": words.SOCIAL,
    "security": words.SECURITY, "filler": words.FILLER,
}  # fmt: skip
_PLACEHOLDER = re.compile(r"\[[A-Z]{2}")
_COMPOUND = re.compile(r"(.{3,}?)[ns]?(?:nummer|number|nr)")
_PARTS = re.compile(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def _plain(word: str) -> str:
    decomposed = unicodedata.normalize("NFKD", word.casefold())
    if decomposed.isalpha():
        return decomposed
    return "".join(filterfalse(unicodedata.combining, decomposed))


@cache
def _vocabulary() -> tuple[dict[str, str], re.Pattern[str], re.Pattern[str]]:
    entries = {word: name for name, listed in _LISTS.items() for word in _plain(listed).split()}
    stems = sorted((word[:-1] for word in entries if word[-1] == "*"), key=len, reverse=True)
    latin = _any_of([stem for stem in stems if stem[0] < "\u0250"])
    return entries, latin, _any_of([stem for stem in stems if stem[0] >= "\u0250"])


def _any_of(stems: list[str]) -> re.Pattern[str]:
    """Grouped by their first letter, so that a word is compared with few of them."""
    groups = groupby(sorted(stems, key=itemgetter(0)), key=itemgetter(0))
    return re.compile(
        "|".join(f"{first}(?:{'|'.join(stem[1:] for stem in group)})" for first, group in groups)
    )


def _look_up(word: str) -> str:
    entries, latin, other = _vocabulary()
    if word in entries:
        return entries[word]
    if word < "\u0250":
        if len(word) < 3:
            return ""
        if stem := latin.match(word):
            return entries[stem[0] + "*"]
        if word[-1:] == "r" and (compound := _COMPOUND.fullmatch(word)):
            return entries.get(compound[1], "")
        if word.isascii():
            return ""
    inside = other.findall(word)
    return entries[inside[-1] + "*"] if inside else ""


@lru_cache(maxsize=4096)
def meanings(word: bytes | str) -> tuple[str, ...]:
    """The list that each part of a word is on, or "", last part first: `homePhone` has two."""
    text = word.decode() if isinstance(word, bytes) else word
    if text[0] == "[" and _PLACEHOLDER.match(text):  # "[PHONE]" says nothing about the next number
        return ("placeholder",)
    if not text.isascii():
        return (_look_up(_plain(text.strip("["))),)
    if text.isalpha() and (text[1:].islower() or text.isupper()):  # most words
        return (_look_up(text.lower()),)
    if whole := _vocabulary()[0].get(text.lower()):
        return (whole,)
    return tuple(map(_look_up, map(str.lower, reversed(_PARTS.findall(text)))))
