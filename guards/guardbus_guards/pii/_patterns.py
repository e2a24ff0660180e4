"""A user's regular expressions: checked when they are given, and measured for the stream gate."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations, pairwise
from re import _compiler, _parser  # type: ignore[attr-defined]  # re has no public syntax tree
from typing import Any, NamedTuple

from guardbus import ConfigError

_WHITESPACE = frozenset(" \t\n\r")
_ALPHABET = "".join(map(chr, range(128))) + "é日"
_MANY = 8  # repeats from which ambiguity is dangerous
_LONGEST_HELD = 4096


class _Atom(NamedTuple):
    """One character of a pattern."""

    accepts: frozenset[str]
    required: bool = True
    varies: bool = False  # whether it may match more or fewer times
    endless: bool = False


class _Backtracks(Exception):
    pass


class _Reader:
    """Flattens a pattern's syntax tree into atoms. Raises `_Backtracks` for an ambiguous one."""

    def __init__(self, pattern: re.Pattern[str]) -> None:
        self.tree = _parser.parse(pattern.pattern, pattern.flags)
        self.looks = 0  # how far lookarounds read, in all
        self._flags = 0
        self._alphabet = _ALPHABET + pattern.pattern

    def atoms(self, nodes: Any, repeated: bool = False) -> list[_Atom]:
        atoms = [atom for node in nodes for atom in self._read(node, repeated)]
        if any(a.endless and b.endless and a.accepts == b.accepts for a, b in pairwise(atoms)):
            raise _Backtracks
        return atoms

    def _read(self, node: Any, repeated: bool) -> list[_Atom]:
        operator, value = node
        match operator.name:
            case "LITERAL" | "NOT_LITERAL" | "ANY" | "IN":
                one = _compiler.compile(_parser.SubPattern(self.tree.state, [node]), self._flags)
                return [_Atom(frozenset(filter(one.match, self._alphabet)))]
            case "SUBPATTERN":
                self._flags |= value[1]  # a flag for one group can only widen what is accepted
                return self.atoms(value[-1], repeated)
            case "ATOMIC_GROUP":
                return [_Atom(atom.accepts, atom.required) for atom in self.atoms(value)]
            case "POSSESSIVE_REPEAT":
                return [_Atom(a.accepts, a.required and value[0] > 0) for a in self.atoms(value[2])]
            case "MAX_REPEAT" | "MIN_REPEAT":
                return self._repeat(value[0], value[1], value[2], repeated)
            case "BRANCH":
                return self._branch(value[1], repeated)
            case "GROUPREF_EXISTS":
                return self._branch([value[1], value[2] or []], repeated)
            case "ASSERT" | "ASSERT_NOT":
                self.looks += value[1].getwidth()[1]
                return [_Atom(atom.accepts, required=False) for atom in self.atoms(value[1])]
        return []

    def _repeat(self, least: int, most: int, body: Any, repeated: bool) -> list[_Atom]:
        atoms = self.atoms(body, repeated or most > _MANY)
        varying = frozenset().union(*(atom.accepts for atom in atoms if atom.varies))
        # Each round needs a character that marks where it ends, as the hyphen does in (\d+-)+.
        marked = any(atom.required and not atom.accepts & varying for atom in atoms)
        if most > _MANY and varying and not marked:
            raise _Backtracks
        single = len(atoms) == 1
        return [
            _Atom(
                atom.accepts,
                required=atom.required and least > 0,
                varies=atom.varies or least != most,
                endless=single and most == _parser.MAXREPEAT,
            )
            for atom in atoms
        ]

    def _branch(self, bodies: list[Any], repeated: bool) -> list[_Atom]:
        options = [self.atoms(body, repeated) for body in bodies]
        for one, other in combinations(options, 2):
            alike = all(a.accepts & b.accepts for a, b in zip(one, other, strict=False))
            if repeated and alike and bool(one) == bool(other):
                raise _Backtracks
        atoms = [atom for option in options for atom in option]
        accepts = frozenset().union(*(atom.accepts for atom in atoms))
        return [_Atom(accepts, all(options), not all(options) or any(a.varies for a in atoms))]


@dataclass(frozen=True, slots=True)
class Pattern:
    kind: str
    regex: re.Pattern[str]
    reach: int | None
    """How far a match can read across white space: 0 if it cannot, None if there is no bound."""

    def spans(self, text: str, start: int = 0) -> Iterator[tuple[int, int]]:
        return (match.span() for match in self.regex.finditer(text, start))


def compile_pattern(kind: str, source: str | re.Pattern[str]) -> Pattern:
    where = f"PII(patterns=...): the pattern for {kind}"
    if not isinstance(source.pattern if isinstance(source, re.Pattern) else source, str):
        raise ConfigError(f"{where} must be a string, or a regular expression compiled from one.")
    try:
        regex = re.compile(source)
        reader = _Reader(regex)
        atoms = reader.atoms(reader.tree)
    except (re.error, OverflowError, RecursionError) as error:
        raise ConfigError(f"{where} is not a valid regular expression: {error}.") from None
    except _Backtracks:
        raise ConfigError(
            f"{where} can match the same text in many ways, as (a+)+, (a|aa)+ and .*.* can, so "
            "some input would stall it. Drop a repeat, or make it possessive (a++)."
        ) from None
    shortest, longest = reader.tree.getwidth()
    if shortest == 0:
        raise ConfigError(f"{where} can match empty text. Make it match at least one character.")
    if not any(atom.accepts & _WHITESPACE for atom in atoms):
        return Pattern(kind, regex, 0)
    reach = longest + reader.looks
    return Pattern(kind, regex, reach if reach <= _LONGEST_HELD else None)
