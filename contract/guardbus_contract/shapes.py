"""Random content with a secret in it, and the forms in which a framework can carry it."""

import base64
import random
import sqlite3
from collections import OrderedDict, UserList, deque
from collections.abc import Callable, Mapping
from contextlib import closing
from dataclasses import dataclass, field, make_dataclass
from datetime import date
from importlib import import_module
from importlib.util import find_spec
from pathlib import PurePosixPath
from types import SimpleNamespace
from typing import Any, NamedTuple, TypeAlias

from pydantic import BaseModel, computed_field

from guardbus_contract.leaks import holds

ADDRESS = "mira.holt@example.org"
PNG = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
"""The first bytes of a PNG file, for content that guards cannot read."""

_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
_KEYS = ("id", "type", "name", "text", "data", "title", "status", "signature", "url", "note")
_FILES = {
    "text/plain": "Zoë wrote: {}\n",
    "text/csv": "id,note\r\n7,{}\r\n",
    "application/vnd.ms-excel": "id;note\r\n7;{}\r\n",
    "application/json": '{{"note": "{}"}}',
    "application/xml": "<note>{}</note>",
    "application/yaml": "note: {}\n",
    "application/octet-stream": "note={}\n",
}


class Sample:
    """Random content that holds a secret e-mail address, which guards must find and remove.

    Every attribute except `media_type` holds the address once.

    :param seed: The seed of the random choices.
    :ivar text: A short text.
    :ivar json: A dict of nested JSON data.
    :ivar value: A nested Python value, with tuples, dataclasses and other objects.
    :ivar odd_value: A value of a less usual kind, such as database rows, a cycle, or an object
        whose `repr` raises.
    :ivar file: The bytes of a text file, in one of several encodings.
    :ivar media_type: The media type of `file`.
    :ivar base64: `file` in base64.
    :ivar uri: `file` as a `data:` URI.
    """

    def __init__(self, seed: int) -> None:
        self._random = chance = random.Random(seed)
        self.text = chance.choice(["{}", "Write to {} today.", "<{}>"]).format(ADDRESS)
        self.json: dict[str, Any] = {chance.choice(_KEYS): self._nested(_JSON_HOLDERS)}
        self.value = self._nested((*_JSON_HOLDERS, *_PYTHON_HOLDERS))
        self.media_type, template = chance.choice(sorted(_FILES.items()))
        self.file = template.format(self.text).encode(chance.choice(_ENCODINGS))
        self.base64 = base64.b64encode(self.file).decode()
        self.uri = f"data:{self.media_type};base64,{self.base64}"
        self.odd_value = self._nested(_ODD_HOLDERS, chance.choice(_ODD_LEAVES)(self.text))

    def _nested(self, holders: tuple[Callable[[str, Any], Any], ...], value: Any = None) -> Any:
        chance = self._random
        if value is None:
            value = chance.choice([self.text, self.text, {ADDRESS: 1}])
        for _ in range(chance.randint(1, 3)):
            value = chance.choice(holders)(chance.choice(_KEYS), value)
        return value


class _Pair(NamedTuple):
    left: int
    right: Any


class _Opaque:
    def __init__(self, value: Any) -> None:
        self.contact = value


class _Row(_Opaque):
    def __str__(self) -> str:
        return "a row"

    def __repr__(self) -> str:
        return f"Row({self.contact!r})"


class _Summary(BaseModel):
    value: Any

    @computed_field  # type: ignore[prop-decorator]
    @property
    def again(self) -> str:
        return repr(self.value)


class _Slotted:
    __slots__ = ("_contact", "unset")

    def __init__(self, value: Any) -> None:
        self._contact = value

    def __str__(self) -> str:
        return f"Slotted({self._contact!r})"


class _Broken(_Opaque):
    def __repr__(self) -> str:
        raise LookupError("The session is closed.")

    @property
    def owner(self) -> str:
        raise LookupError("The session is closed.")


class _Text(str):
    __slots__ = ()


def _cycle(key: str, value: Any) -> Any:
    entry = SimpleNamespace(**{key: value})
    entry.siblings = [entry]
    return entry


def _rows(text: str) -> list[sqlite3.Row]:
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute("SELECT 7 AS id, ? AS note", (text,)).fetchall()


def _table(text: str) -> Any:
    """The text is in a row that the table's printed form leaves out."""
    notes = ["none"] * 50 + [text] + ["none"] * 49
    columns = {"id": list(range(100)), "note": notes}
    return import_module("pandas").DataFrame(columns) if find_spec("pandas") else columns


_JSON_HOLDERS: tuple[Callable[[str, Any], Any], ...] = (
    lambda key, value: {key: value},
    lambda key, value: {"type": "entry", key: value, "count": 2},
    lambda key, value: [None, value, "more"],
)
_PYTHON_HOLDERS: tuple[Callable[[str, Any], Any], ...] = (
    lambda key, value: (value, 1),
    lambda key, value: deque([value]),
    lambda key, value: {date(2026, 1, 1): value},
    lambda key, value: SimpleNamespace(**{key: value}),
    lambda key, value: _Pair(1, value),
    lambda key, value: make_dataclass("Entry", [key], frozen=True)(value),
    lambda key, value: _Opaque(value),
    lambda key, value: [_Row(value)],
    lambda key, value: _Summary(value=value),
)
_ODD_LEAVES: tuple[Callable[[str], Any], ...] = (
    *(str, str.encode, _Text, PurePosixPath, ValueError, _rows, _table),
    lambda text: {text},
    lambda text: {(1, text): 1},
)
_ODD_HOLDERS: tuple[Callable[[str, Any], Any], ...] = (
    lambda key, value: [value],
    lambda key, value: {None: 1, 2.5: value},
    lambda key, value: OrderedDict({key: value}),
    lambda key, value: UserList([value]),
    lambda key, value: _Slotted(value),
    lambda key, value: _Broken(value),
    _cycle,
)

Shape: TypeAlias = Callable[[Sample], Any]


@dataclass(frozen=True, kw_only=True)
class Shapes:
    """The framework's own ways to carry content, each of which the suite tests for leaks.

    Each shape has a name, and is a function that wraps a `Sample` in the framework's objects.
    Include a kind of block that your adapter does not know. Plain text, JSON and Python values are
    always tested.

    :ivar inputs: Shapes whose result is passed to `Agent.run` in place of text.
    :ivar results: Shapes whose result a tool returns.
    :ivar replies: Shapes whose result is a piece of the model's reply.
    :ivar image_input: Makes an input that holds `PNG`, or is None if the framework has no such
        input.
    :ivar image_result: Makes a tool result that holds `PNG`, or is None if there is no such result.
    """

    inputs: Mapping[str, Shape] = field(default_factory=dict)
    results: Mapping[str, Shape] = field(default_factory=dict)
    replies: Mapping[str, Shape] = field(default_factory=dict)
    image_input: Callable[[], Any] | None = None
    image_result: Callable[[], Any] | None = None


def reveals(root: object) -> bool:
    """Whether `ADDRESS` can be reached from `root`, in any encoding of a `Sample`'s file."""
    return holds(root, ADDRESS, *_DISGUISES)


def _disguises() -> list[str | bytes]:
    spellings = [ADDRESS.encode(name) for name in ("utf-8", "utf-16-le", "utf-32-le")]
    inner = [spelling.rstrip(b"\0") for spelling in spellings]  # so either byte order matches
    # Base64 reads differently at each of three offsets, and its ends depend on their neighbours.
    encoded = [base64.b64encode(bytes(n) + raw).decode()[4:-4] for raw in inner for n in range(3)]
    return [*inner, *encoded]


_DISGUISES = _disguises()
