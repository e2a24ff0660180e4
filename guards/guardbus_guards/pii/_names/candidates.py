"""Picks the words that may be part of a name, and gives them the capitals that a model expects.

A model that reads letter case finds almost no name in lower case. But its vocabulary lists words
by frequency, so it knows that "Maria" is more usual than "maria", and "table" than "Table".
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import TypeAlias

from guardbus_guards.pii._names.given_names import GIVEN_NAMES, MAYBE_GIVEN_NAMES
from guardbus_guards.pii._names.lexicon import FUNCTION_WORDS, PARTICLES
from guardbus_guards.pii._names.people import is_introduced
from guardbus_guards.pii._names.words import Word, neighbour

Rank: TypeAlias = Callable[[str], float]  # a word's place in the vocabulary, or infinity

_LONGEST_ACRONYM = 4
_LEEWAY = 3  # where a name is expected, "Stone" may be this much further down the list than "stone"
_ENDINGS = ("s", "ed", "d", "ing", "ly")


def _is_derived(key: str, rank: Rank) -> bool:
    """Whether it is a common word with an ending, or several joined by hyphens."""
    if "-" in key or "'" in key:
        return all(rank(part) < math.inf for part in key.replace("'", "-").split("-"))
    stems = (key.removesuffix(ending) for ending in _ENDINGS if key.endswith(ending))
    return any(len(stem) > 3 and rank(stem) < rank(stem.title()) for stem in stems)


def _hides_a_name(words: list[Word], index: int, rank: Rank, careless: bool, follows: bool) -> bool:
    """Whether a lower-case word may be a name. `follows` means that a candidate precedes it."""
    key = words[index].key
    if key in GIVEN_NAMES:
        return True
    is_surname = follows and (words[index - 1].text.islower() or (careless and index == 1))
    is_expected = is_surname or is_introduced(words, index)
    if key in PARTICLES or not (careless or is_expected):
        return False
    as_name, as_word = rank(key.title()), rank(key)
    has_no_capital = words[0].text.islower() or words[0].shape != "letters"
    if not (is_expected or has_no_capital):  # not jargon then, nor a word such as "grant"
        return as_name < as_word == math.inf
    if as_name == as_word == math.inf:
        return not _is_derived(key, rank)
    return as_name < as_word * (_LEEWAY if is_expected else 1)


def _is_explained(words: list[Word], index: int) -> bool:
    """Whether a word has its capital as a lone acronym, or as the first of a sentence or a cell."""
    word, before, after = words[index], neighbour(words, index, -1), neighbour(words, index, 1)
    if (after and after.text.istitle()) or is_introduced(words, index):
        return False
    opens = before is None or (before.shape == "sign" and before.key not in ",.")
    return word.shown.isupper() or (opens and word.is_ordinary)


def pick(words: list[Word], rank: Rank | None) -> set[int]:
    """The candidates' positions. There is no `rank` for a model that ignores letter case."""
    letters = {
        index: word
        for index, word in enumerate(words)
        if word.shape == "letters" and len(word.key) > 1 and word.key not in FUNCTION_WORDS
    }
    if rank is None:
        return set(letters)
    careless = not any(word.text.istitle() for index, word in letters.items() if index)
    picked: set[int] = set()
    for index, word in letters.items():
        follows = index - 1 in picked and not word.opens_line
        title, may_be_given = word.key.title(), word.key in MAYBE_GIVEN_NAMES
        if word.text.islower():
            if not _hides_a_name(words, index, rank, careless, follows):
                continue
            word.shown = title
        elif word.text.isupper():
            is_shouted = follows and words[index - 1].text.isupper()
            if is_shouted or may_be_given or len(word.key) > _LONGEST_ACRONYM:
                word.shown = title
        word.is_ordinary = not may_be_given and rank(word.key) < rank(title)
        if follows or not _is_explained(words, index):
            picked.add(index)
    return picked
