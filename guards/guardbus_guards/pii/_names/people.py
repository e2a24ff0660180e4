"""Joins the words that the model takes for a person's name into whole names."""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._names import lexicon
from guardbus_guards.pii._names.given_names import GIVEN_NAMES, MAYBE_GIVEN_NAMES
from guardbus_guards.pii._names.words import LIKELY, Word, neighbour

_CERTAIN = 0.98
_SURE = 0.9
_PROBABLE = 0.65
_POSSIBLE = 0.2
_NO_NAMES = lexicon.FUNCTION_WORDS | lexicon.TITLES | lexicon.MAYBE_TITLES
_ARTICLES = ("a", "an", "the", "The")  # "A" and "An" may be part of a name
_THINGS = lexicon.FIRMS | lexicon.EPONYMOUS
_SURE_CUE = re.compile(
    rf"(?:(?:^| )(?:{'|'.join(sorted(lexicon.TITLES))})(?: \.)?"
    r"|(?:first|last|middle|given|family|maiden|full|sur|my|his|her)[ _-]?name (?::|is|'s))$"
)
_CUE = re.compile(
    rf"(?:(?:^| )(?:{'|'.join(sorted(lexicon.MAYBE_TITLES))})(?: \.)?|name is|call me)$"
)
_CUE_ENDINGS = lexicon.TITLES | lexicon.MAYBE_TITLES | {".", ":", "is", "'s", "me"}
_LONGEST_GAP = 6  # initials, their full stops and particles


def _lead(words: list[Word], index: int) -> str:
    """The few words before this one on its line, if they may be a cue."""
    if not index or words[index].opens_line or words[index - 1].key not in _CUE_ENDINGS:
        return ""
    return " ".join(word.key for word in words[max(index - 3, 0) : index])


def is_introduced(words: list[Word], index: int) -> bool:
    """Whether a title, a label or a phrase such as "call me" stands before this word."""
    lead = _lead(words, index)
    return bool(lead and (_SURE_CUE.search(lead) or _CUE.search(lead)))


def _is_capitalized(word: Word) -> bool:
    return word.shape == "letters" and word.key not in _NO_NAMES and not word.shown.islower()


def _joins(word: Word | None) -> bool:
    """Whether a word beside a name belongs to it."""
    if word is None or not _is_capitalized(word) or word.key in lexicon.PARTICLES:
        return False
    return word.person > _SURE if word.shown.isupper() else word.named > LIKELY


def _is_verb(words: list[Word], index: int) -> bool:
    """As in "Call John Smith", where the model leans to one name of three words."""
    word = words[index]
    return index == 0 and word.is_ordinary and word.place < LIKELY and word.person < _CERTAIN


def _is_person(words: list[Word], index: int) -> bool:
    word, after = words[index], neighbour(words, index, 1)
    if not _is_capitalized(word) or word.shown.isupper():  # an acronym
        return False
    if after and after.person > LIKELY and _is_verb(words, index):
        return False
    before = neighbour(words, index, -1)
    if before and before.text in _ARTICLES and not _joins(after):  # as in "a Phillips screwdriver"
        return word.person > _SURE and word.key not in lexicon.SOFTWARE
    if word.key in GIVEN_NAMES:  # but not that of "San Diego"
        return word.person > LIKELY or not _joins(before) or _is_verb(words, index - 1)
    lead = _lead(words, index)
    if _SURE_CUE.search(lead) and words[index - 1].text != "MS":
        return word.text.istitle() or word.named > _POSSIBLE or not word.is_ordinary
    if word.person > _POSSIBLE / 2 and not word.is_ordinary and _CUE.search(lead):
        return True
    if after and _joins(after) and not word.is_ordinary:
        least = _SURE if word.text.isupper() else LIKELY if word.text.islower() else _POSSIBLE
        if word.key in MAYBE_GIVEN_NAMES:
            least = _POSSIBLE / 4
        return word.named > LIKELY and (word.person + after.person) / 2 > least
    if word.key in lexicon.SOFTWARE:
        return False
    # A word such as "Patient" needs more, as does one whose capital letter is a guess.
    if word.is_ordinary or word.text.isupper():
        return word.person > _SURE
    return word.person > (_PROBABLE if word.text.islower() else LIKELY)


def _is_initial(words: list[Word], index: int) -> bool:
    """Whether a word is an initial, or the full stop after an initial."""
    word = words[index - (index > 0 and words[index].key == ".")]
    return word.shape == "letters" and len(word.key) == 1 and word.key not in ("a", "i")


def _next_part(words: list[Word], end: int) -> int | None:
    """The next word of a name that so far ends at `end`, past any initials and particles."""
    for index in range(end, min(end + _LONGEST_GAP, len(words))):
        word = words[index]
        if word.opens_line:
            break
        if _is_initial(words, index) or word.key in lexicon.PARTICLES or word.text == "A":
            continue
        if word.key == "." and words[index - 1].text == "A":
            continue
        is_surname = (
            words[index - 1].key in GIVEN_NAMES
            and word.text.istitle()
            and _is_capitalized(word)
            and word.key not in lexicon.CALENDAR
        )
        return index if is_surname or _joins(word) else None
    return None


def _start(words: list[Word], start: int, floor: int) -> int:
    while start > floor and (word := neighbour(words, start, -1)):
        is_initial = (
            _is_initial(words, start - 1) and words[start - 1 - (word.key == ".")].text.isupper()
        )
        is_particle = word.key in lexicon.PARTICLES and word.text.istitle()
        is_name = _joins(word) and (word.person > LIKELY or not word.is_ordinary)
        if not (is_initial or is_particle or (is_name and not _is_verb(words, start - 1))):
            break
        start -= 1
    return start


def _names_a_thing(words: list[Word], end: int) -> bool:
    """As in "Hudson Ltd" and "Parkinson's disease"."""
    after = [word for word in words[end : end + 2] if word.key not in ("'s", "'")]
    if words[end - 1].key in lexicon.FIRMS:
        return True
    if not after or after[0].opens_line:
        return False
    return after[0].key in (_THINGS if after[0].text[0].isupper() else lexicon.EPONYMOUS)


def find(words: list[Word]) -> Iterator[tuple[int, int]]:
    """The first word of each name, and the one after its last."""
    end = 0
    for index in range(len(words)):
        if index < end or not _is_person(words, index):
            continue
        start, end = _start(words, index, end), index + 1
        while (following := _next_part(words, end)) is not None:
            end = following + 1
        # A given name and a surname are a person's, whatever follows.
        if not _names_a_thing(words, end) or (end - start > 1 and words[start].key in GIVEN_NAMES):
            yield start, end
