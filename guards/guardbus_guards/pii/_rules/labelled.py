"""Finds secrets by their label. The vaguer the label, the more random the value must look."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from itertools import chain

from guardbus_guards.pii._rules import (
    anchors,
    commands,
    fields,
    introductions,
    labels,
    literals,
    spelling,
)
from guardbus_guards.pii._rules.fields import Field
from guardbus_guards.pii._rules.labels import KEY, PASSWORD
from guardbus_guards.pii._spans import Match
from guardbus_guards.pii._view import View

_SHORTEST = 3
_SPACE, _SLASH = b" /"
# Before a closing brace, the last line of an object in code has no comma either.
_ENDS_LINE = re.compile(rb" {0,16}+(?:[\r\n](?!\s{0,12}+[})])|\Z|\"|(?<= )\#)")
_IN_SECTION = re.compile(rb"\[[A-Za-z][\w .:-]*+\]\r?\n(?:[\w.-]++ *+=.*+\n)*+[\w.-]++ *+= *+\Z")
_RANDOM_CELL = re.compile(
    rb"""(?:(?<=[,;|\t\n>(])|(?<=[,|\ ][\ "'])(?<!:\ ")|(?<=[,-]\ ["'])|(?<=-\ ))
    (?=[A-Za-z_-]{0,19}+\d)[\w+/-]{20}""",
    re.VERBOSE,
)
_OPENS_STRING = re.compile(rb"""(?<!=)=["'][\w$/]""")
_TOKEN = re.compile(rb"[\w.+/~\x96-]+(?<![.\x96])={0,2}+(?![\w(\[@])")
_NUMBER = re.compile(rb"0x[0-9a-fA-F]{1,16}")
_VAGUE = frozenset([b"pass", b"pw", b"pwd"])  # also a test's result, and a working directory


def _is_bare_password(data: bytes, field: Field, value: bytes) -> bool:
    """Whether an unquoted value, which could be a variable in a program, is a password."""
    if field.sign.strip() in (b"==", b"!=", b"===", b"!=="):
        return False
    if field.name.lower() in _VAGUE:
        return field.name != b"PASS" and literals.is_strong(value)
    if not spelling.is_name(value):
        return len(value) > 3 and not literals.is_expression(value)
    is_yaml = field.sign.lstrip().startswith((b": ", b":\t")) and _ENDS_LINE.match(data, field.end)
    if literals.is_variable(value):
        is_words = value.islower() and value.find(b"_") > 0 and not literals.is_reference(value)
        return bool(is_yaml) and is_words and value.find(b".") < 0
    if value[-1:].isdigit() or value.endswith(b"!"):
        return len(value) >= 6
    is_setting = (
        is_yaml
        or (field.sign == b"=" and _ENDS_LINE.match(data, field.end))
        or _IN_SECTION.search(data, max(field.start - 180, 0), field.start)
    )
    return len(value) >= 5 and bool(is_setting)


def _is_password(data: bytes, field: Field, value: bytes) -> bool:
    if value[0] == _SLASH and field.name[-3:].lower() == b"pwd":
        return False
    if field.form == "bare":
        return _is_bare_password(data, field, value)
    if field.form == "loose":
        if field.name.startswith(b"--") and value.isalpha() and not value.isupper():
            return len(value) > 5 and not literals.is_variable(value)
        return _SPACE not in value and literals.is_strong(value)
    if _SPACE in value:
        return not literals.is_sentence(value)
    if field.form == "setting":
        return not literals.is_reference(value)
    return not literals.is_label(value, field.name)


def _is_key(field: Field, value: bytes) -> bool:
    if _SPACE in value or (field.form == "loose" and len(value) < 16):
        return False
    if field.has_scheme and field.sort == KEY and literals.is_base64(value):
        return True
    if literals.is_key(value, field.sort, is_setting=field.form == "setting"):
        if field.form in ("delimited", "setting"):
            return field.sort == KEY or not spelling.is_path(value)
        is_code = spelling.is_path(value) or _NUMBER.fullmatch(value)
        return not is_code or (field.sign.startswith(b":") and literals.is_made_up_key(value))
    # A person may have made up a "secret", as they do a password.
    return (
        field.form in ("delimited", "setting")
        and field.name[-6:].lower() == b"secret"
        and len(value) >= 8
        and (field.name.isupper() or (value.isalpha() and value.islower()))
        and not (literals.is_reference(value) or literals.is_label(value, field.name))
    )


def _is_secret(data: bytes, field: Field) -> bool:
    start, end = field.start, field.end
    value = data[start:end][: fields.LONGEST_DELIMITED]
    if end - start < _SHORTEST or literals.is_nothing(value):
        return False
    if field.form != "delimited" and not value.isalnum():
        if len(value) < 20 and _OPENS_STRING.match(data, end - 1):
            return False  # the name of the next field
        if literals.is_call(value, at_end=bool(_ENDS_LINE.match(data, end))):
            return False
    return _is_password(data, field, value) if field.sort == PASSWORD else _is_key(field, value)


def _secrets(data: bytes, found: Iterable[Field]) -> list[Match]:
    return [(field.start, field.end, "SECRET") for field in found if _is_secret(data, field)]


def _cell(data: bytes, start: int, sort: str) -> Field:
    field = Field(b"", sort, start, "loose")
    field.take_cell(data)
    return field


def _fields(view: View, ends: list[int]) -> Iterable[Field]:
    """The labelled fields, lazily. Keeping thousands would trigger a long garbage collection."""
    flagged = commands.find(view)
    return chain(fields.at(view, sorted(set(ends))), flagged) if ends else flagged


def _fields_at(view: View, start: int, end: int) -> list[Field]:
    """A long token is worth a wider look for its label."""
    low = start - 72 if start > 72 else 0
    lead = view.data[low : start + 12].lower()
    if not labels.may_name_key(lead):
        return []
    ends = [low + name.end() for name in labels.ENDING.finditer(lead)]
    for name_end in ends[:-3:-1]:
        for field in fields.at(view, (name_end,)):
            if start <= field.start < end:
                return [field]
    return []


def find(view: View, colons: list[int]) -> tuple[list[Match], set[int]]:
    """The secrets, and where each value starts that was judged."""
    data = view.data
    passwords = fields.password_ends(data)
    found = _fields(view, passwords + fields.name_ends(data, colons))
    if passwords or view.follows(b"password"):
        cells = view.tables().cells(b"password", "password")
        found = chain(found, (_cell(data, at, PASSWORD) for at in cells))
    secrets, judged = [], set()
    for field in found:
        judged.add(field.start)
        if _is_secret(data, field):
            secrets.append((field.start, field.end, "SECRET"))
    return secrets, judged


def find_at(view: View, start: int, end: int, *, is_judged: bool) -> list[Match]:
    """Judge a long token of unknown format. `is_judged` means that `find` has already seen it."""
    data = view.data
    near = [] if is_judged else _fields_at(view, start, end)
    if near and (found := _secrets(data, near)):
        return found
    lead = data[max(start - introductions.REACH, 0) : start]
    if labels.may_name_key(lead.lower()) and introductions.introduces_key(lead):
        token = _TOKEN.match(data, start)
        if token and literals.is_surely_key(token[0]):
            return [(start, token.end(), "SECRET")]
    if view.may_have_tables and _RANDOM_CELL.match(data, start):
        is_key = view.tables().column(start) == "key"
        return _secrets(data, [_cell(data, start, labels.MAYBE_KEY)]) if is_key else []
    return []


def unbroken(view: View, tokens: Iterable[tuple[int, int]]) -> Iterator[tuple[int, int, int]]:
    data = view.data
    ends = fields.password_ends(data) + fields.name_ends(data, anchors.colons(data)[0])
    for field in chain(_fields(view, ends), *[_fields_at(view, *token) for token in tokens]):
        is_word = field.read == field.end and data[field.start : field.end].isalpha()
        if not (is_word and field.form == "loose"):  # prose goes on flowing
            yield field.start, field.read, fields.LOOKAHEAD


def may_follow(view: View, start: int, end: int) -> bool:
    """Whether a label stands so near that a value in this stretch could be a plain word."""
    lead = view.data[max(start - fields.LONGEST_LINK - 32, 0) : end].lower()
    return any(map(lead.count, labels.BEFORE_WORDS))
