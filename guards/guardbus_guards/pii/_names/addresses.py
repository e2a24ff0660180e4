"""Finds street addresses, in the word order of any country.

The model knows the names of places, but not that a house number or a postcode belongs to them.
So each part of a chain earns points for what suggests an address. One with enough is an anchor,
and the address takes in its neighbours for as long as they look like a flat, a town or a postcode.
"""

from __future__ import annotations

import re
from collections.abc import Iterator

from guardbus_guards.pii._names import lexicon
from guardbus_guards.pii._names.given_names import GIVEN_NAMES
from guardbus_guards.pii._names.parts import Part, chains, holds_postcode, is_street
from guardbus_guards.pii._names.words import LIKELY, Word

_YEAR = re.compile(r"(?:19|20)\d\d")
_STATE_AND_ZIP = re.compile(r"[A-Z]{2} \d{5}(?:-\d{4})?")
_BOX = re.compile(
    r"\b(?:(?:p ?o|gpo|post office) box|postfach|postbus|private bag|apartado|caixa postal|psc"
    r"|[adf]po a[aep]) \d"
)
_CUE = re.compile(
    r"(?:(?<!ip.)(?<!mac.)(?<!mail.)address(?:es)?|street|adresse|dirección|indirizzo|endereço"
    r"|\b(?:liv|resid|locat|situat|stay)\w* (?:at|on|in)|\b(?:ship|deliver|mov)\w* (?:\w+ )?to)"
    r"(?: is| was| to)?(?: :)?$"
)
_PREPOSITIONS = ("at", "on", "to", "from")
_ENOUGH = 3  # points
_LONGEST_PART = 20  # words
_REACH = 3  # parts that give evidence, or stand before the anchor
_MOST_PARTS = 6  # after the anchor


def _is_postal(part: Part, near: list[Part]) -> bool:
    """Whether it holds a box, or a postcode that nothing else looks like."""
    ending = " ".join(word.text for word in part.words[-2:])
    is_distinct = part.has_lettered_postcode or _STATE_AND_ZIP.fullmatch(ending)
    return bool(_BOX.search(part.key) or (is_distinct and any(p.is_named for p in near)))


def _house(part: Part, before: Part | None, later: list[Part]) -> Word | None:
    """The part's house number. Five digits count only if they come first, as in North America."""
    own = [w for w in part.houses if w is part.words[0] or not (w.key.isdigit() and len(w.key) > 4)]
    if own:
        return own[0]
    if before and (before.is_number or before.has_unit) and before.houses:
        return before.houses[-1]
    if not later or later[0].words[0] not in later[0].houses or later[0].words[0].opens_line:
        return None
    # The number may lead the next street instead: "Ann Lee, 12 Mill Lane", "Ann Lee, 12, rue Foch".
    number, *rest = [word for p in later[:2] for word in p.words]
    if later[0].is_number:
        return None if any(map(is_street, rest)) else number
    is_ours = rest[0].shape == "number" or rest[0].key in lexicon.UNITS
    return number if is_ours or any(map(is_street, part.words)) else None


def _points(chain: list[Part], at: int, words: list[Word]) -> int:
    part, later = chain[at], chain[at + 1 : at + 1 + _REACH]
    before = chain[at - 1] if at else None
    if _is_postal(part, chain[max(at - 2, 0) : at + 2]):
        return _ENOUGH
    names = [word for word in part.letters if word.key not in lexicon.UNITS]
    house = _house(part, before, later)
    if not names or len(part.words) > _LONGEST_PART:
        return 0
    rest = [word for p in (part, *later) for word in p.words if word is not house]
    has_postcode = holds_postcode(rest) or any(p.has_lettered_postcode for p in later)
    is_bare = len(part.words) - len(part.houses) == 1 and names[0].key in lexicon.ANY_STREETS
    if any(map(is_street, names)) and not is_bare:
        is_numbered = house or has_postcode or (later and later[0].has_unit)
        return _ENOUGH if is_numbered else 0
    if house is None or is_bare:
        return 0

    lead = [word.key for word in words[max(part.start - 5, 0) : part.start]]
    has_unit = any(p.has_unit for p in chain[max(at - 1, 0) : at + 2])
    has_town = any(p.has_place for p in later)
    leads = house is part.words[0] and len(names) > 1
    kind_of_street = (
        names[-1].key in lexicon.MAYBE_STREETS
        if leads
        else any(
            word.key in lexicon.MAYBE_STREETS or word.key in lexicon.STREET_PREFIXES
            for word in names
        )
    )
    is_named = any(p.is_named for p in (part, *later))
    return (
        (2 if _CUE.search(" ".join(lead)) else bool(lead) and lead[-1] in _PREPOSITIONS)
        + part.is_named
        + kind_of_street
        + (leads and (kind_of_street or len(house.key) > 2) and part.is_named)
        + has_unit
        + has_town
        + (has_postcode and is_named) * 2
        - bool(_YEAR.fullmatch(house.key))
        - any(word.key in lexicon.CALENDAR for word in names) * 2
    )


def _follows(part: Part, later: list[Part]) -> bool:
    if len(part.words) > _LONGEST_PART or part.words[0].key in lexicon.CALENDAR:
        return False
    if any(p.has_place or p.has_postcode for p in (part, *later)):
        return True
    if part.has_unit or part.words[0].opens_line:
        return part.has_unit or (part.is_named and not any(w.person > LIKELY for w in part.words))
    is_plain = all(word.is_ordinary and len(word.key) > 2 for word in part.words)  # not a state
    return part.words[0].key not in GIVEN_NAMES and not is_plain


def _precedes(part: Part) -> bool:
    """Whether a part before the anchor is a flat, a building or a street, not the addressee."""
    if len(part.words) > _LONGEST_PART // 2:
        return False
    is_building = part.words[-1].key in lexicon.BUILDINGS or any(map(is_street, part.words))
    return part.has_unit or bool(part.houses) or is_building


def _opening(part: Part) -> int:
    """Where the address starts in its first part, which may begin with a person or a verb."""
    for offset, word in enumerate(part.words):
        if is_street(word) or word.key in lexicon.UNITS or word.key in lexicon.STREET_PREFIXES:
            break
        if word.shape == "number":
            if any(w.key in lexicon.ANY_STREETS for w in part.words[offset + 1 : offset + 5]):
                return part.start + offset
            break
    return part.start


def _mark_addressee(part: Part) -> None:
    """Above an address, the model takes a person's name for that of a place or a firm."""
    is_name = 2 <= len(part.letters) == len(part.words) <= 4
    if is_name and not any(word.is_ordinary for word in part.words):
        for word in part.words:
            word.person = max(word.person, word.named)


def _first(chain: list[Part], anchor: int, free: int) -> int:
    """The first part of the address around `anchor`. Those before `free` are taken."""
    earlier = range(max(free, anchor - _REACH), anchor)
    first = anchor
    if earlier and chain[anchor].has_postcode and not any(map(is_street, chain[anchor].words)):
        # The anchor may be the end of an address, with its street and its town before it.
        after_town = len(chain[anchor].letters) < 2 and chain[anchor - 1].has_place
        first = next((n for n in earlier if _precedes(chain[n])), anchor - after_town)
    while first - 1 in earlier and _precedes(chain[first - 1]):
        first -= 1
    return first


def _last(chain: list[Part], anchor: int) -> int:
    last, limit = anchor, min(len(chain) - 1, anchor + _MOST_PARTS)
    while last < limit and _follows(chain[last + 1], chain[last + 2 : last + _REACH + 1]):
        last += 1
    return last


def find(words: list[Word]) -> Iterator[tuple[int, int]]:
    """The first word of each address, and the one after its last."""
    for chain in chains(words):
        free = 0
        for at in range(len(chain)):
            if at < free or _points(chain, at, words) < _ENOUGH:
                continue
            first, last = _first(chain, at, free), _last(chain, at)
            if first > free and chain[first].words[0].opens_line:
                _mark_addressee(chain[first - 1])
            free = last + 1
            start, end = _opening(chain[first]), chain[last].end
            keys = [word.key for word in words[start : end + 1]]
            yield start, end + (keys[-1] == ")" and "(" in keys)
