"""Reads words as an address would be laid out: parts of names and numbers, in chains.

Commas and line breaks stand between the parts of a chain. Any ordinary word ends the chain.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._names import lexicon
from guardbus_guards.pii._names.words import LIKELY, Word, neighbour

_HOUSE = re.compile(r"[a-z]?\d{1,5}(?:-?[a-z]|bis)?(?:[-/]\d{1,5}[a-z]?){0,2}")
_OTHER_NUMBER = re.compile(  # a time, an amount, a date or a phone number
    r".*[:.,].*|\d+[ap]m|\d{4}-\d\d-\d\d|\d\d?/\d\d?/\d{4}|(?:\d{3}-)?\d{3}-\d{3}-\d{4}"
)
_POSTCODE = re.compile(
    r"\b(?!(?:19|20)\d\d\b)(?:\d{4,8}|\d{2,5}-\d{3,4}|\d{3} \d\d|\d{4}[a-z]{2})\b"
)
_LETTERED_POSTCODE = re.compile(r"\b(?:[a-z]{1,2}\d[a-z\d]? \d[a-z]{2}|[a-z]\d[a-z] ?\d[a-z]\d)\b")
_SEPARATORS = frozenset(",-/\u2013()\u060c")
_JOINING_SIGNS = ("°", "'s", "'", "&")
_LONGEST_GAP = 3


def is_street(word: Word) -> bool:
    return word.key in lexicon.STREETS or (
        len(word.key) > 6 and word.key.endswith(lexicon.STREET_ENDINGS)
    )


def _is_number(word: Word | None) -> bool:
    return word is not None and word.shape == "number" and not _OTHER_NUMBER.fullmatch(word.key)


def _is_name(word: Word) -> bool:
    if word.shape != "letters":
        return False
    if word.key in lexicon.FUNCTION_WORDS:  # but "IN" and "OR" are states
        return len(word.key) <= 2 and word.text.isupper() and word.key != "i"
    return not word.shown.islower()


class Part:
    """`words[start:end]`, and what they hold."""

    def __init__(self, words: list[Word], start: int, end: int) -> None:
        self.start, self.end = start, end
        self.words = words = words[start:end]
        self.key = " ".join(word.key for word in words if word.shape != "sign")
        self.letters = [word for word in words if word.shape == "letters"]
        self.houses = [word for word in words if _HOUSE.fullmatch(word.key)]
        self.is_number = bool(self.houses) and len(words) == 1
        self.is_named = any(word.named > LIKELY for word in words)
        self.has_place = any(word.place > LIKELY for word in words)
        self.has_lettered_postcode = bool(_LETTERED_POSTCODE.search(self.key))
        self.has_postcode = self.has_lettered_postcode or holds_postcode(words)
        self.has_unit = any(map(_is_number, words)) and any(w.key in lexicon.UNITS for w in words)


def holds_postcode(words: list[Word]) -> bool:
    return bool(_POSTCODE.search(" ".join(word.key for word in words)))


def _belongs(words: list[Word], index: int) -> bool:
    """Whether a word could stand in a part on its own merits."""
    word, before, after = words[index], neighbour(words, index, -1), neighbour(words, index, 1)
    if after and after.key == ":" and word.shape == "letters" and word.key not in lexicon.UNITS:
        return False  # the label of the next field
    if _is_name(word) or _is_number(word) or is_street(word):
        return True
    if word.key in lexicon.MAYBE_STREETS and before and _is_name(before):
        return True
    if after and after.key in ".:":
        after = neighbour(words, index + 1, 1)
    if word.key in lexicon.STREET_PREFIXES and after and _is_name(after):
        return True
    is_short = word.shape == "letters" and len(word.key) == 2  # a state, before its postcode
    is_state = is_short and before is not None and before.key == ","
    if after is None or not _is_number(after):
        return False
    return word.key in lexicon.UNITS or (is_state and len(after.key) >= 4)


def _links(words: list[Word], index: int) -> bool:
    """Whether a word can join two words of a part, as in "rue de la Paix" and "St. Louis"."""
    word, before = words[index], words[index - 1]
    if word.key == ".":
        after = words[index + 1]
        if index > 1 and _is_name(words[index - 2]) and before.key in lexicon.ANY_STREETS:
            # It may end the sentence too, as in "12 Main St. Bring a chair."
            return not after.is_ordinary or after.key in lexicon.UNITS
        return len(before.key) <= 4 or is_street(before)
    if word.key == ":":
        return before.key in lexicon.UNITS
    is_short = word.shape == "letters" and len(word.key) <= 2
    return (
        word.key in lexicon.LINKS
        or word.key in lexicon.ABBREVIATIONS
        or word.key in _JOINING_SIGNS
        or (is_short and word.key not in lexicon.FUNCTION_WORDS)
    )


def _spells_a_street(words: list[Word], low: int, high: int) -> bool:
    """In lower case, any words may name a street, as in "12 old mill road"."""
    first, last = words[low], words[high]
    between = words[low + 1 : high]
    return (
        (_is_number(first) or (_is_name(first) and first.text.islower()))
        and last.text in lexicon.ANY_STREETS
        and all(w.shape == "letters" and w.key not in lexicon.FUNCTION_WORDS for w in between)
    )


def _members(words: list[Word]) -> list[bool]:
    members = [False] * len(words)
    last = -_LONGEST_GAP - 2
    for index, word in enumerate(words):
        is_near = index - last - 1 <= _LONGEST_GAP
        in_street = is_near and _spells_a_street(words, last, index)
        after = neighbour(words, index, 1)
        ends_there = after is None or after.key == ","
        if _belongs(words, index) or (in_street and ends_there and word.key in lexicon.ANY_STREETS):
            members[index] = True
            if in_street or (is_near and all(_links(words, n) for n in range(last + 1, index))):
                members[last:index] = [True] * (index - last)
            last = index
    return members


def chains(words: list[Word]) -> Iterator[list[Part]]:
    """The chains of parts in `words`. A passage without a number has none."""
    if not any(word.shape == "number" for word in words):
        return
    bounds: list[list[int]] = []
    for index, is_member in enumerate(_members(words)):
        word = words[index]
        if is_member and bounds and bounds[-1][1] == index and not word.opens_line:
            bounds[-1][1] += 1
        elif is_member:
            bounds.append([index, index + 1])
        elif bounds and word.key not in _SEPARATORS:
            after = neighbour(words, index, 1)
            if word.key != "." or (after and after.key != ","):  # else an abbreviation's
                yield [Part(words, *bound) for bound in bounds]
                bounds = []
    yield [Part(words, *bound) for bound in bounds]
