"""What a guard reads in the result of a `@bus.tool`, and what a rewrite makes of it."""

import io
import random
import sqlite3
from collections import ChainMap, Counter, OrderedDict, UserDict, defaultdict, deque, namedtuple
from contextlib import closing
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from functools import cached_property
from pathlib import PurePosixPath
from types import MappingProxyType, SimpleNamespace
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from pydantic import BaseModel, PrivateAttr, computed_field

from guardbus import Bus, Denied, Rewrite, ToolCall, ToolResult, guard
from guardbus._types.values import limits
from guardbus.adapter import map_strings, map_values
from guardbus_contract.shapes import Sample, reveals

pytestmark = pytest.mark.anyio

SECRET = "mira.holt@example.org"
CALL = ToolCall("find")
Pair = namedtuple("Pair", "left right")


def hide(text):
    return text.replace(SECRET, "[X]")


@guard
def hides(event: ToolResult, run):
    changed = event.map_text(hide)
    return None if changed is event else Rewrite(changed)


async def returned(value, guard=hides):
    @Bus([guard]).tool
    async def find():
        return value

    return await find()


class Plain:
    def __init__(self, email):
        self.email = email

    def __eq__(self, other):
        return type(other) is type(self) and vars(other) == vars(self)

    def __hash__(self):
        return 0


class Slotted:
    __slots__ = ("__email", "unset")

    def __init__(self, email):
        self.__email = email

    @property
    def email(self):
        return self.__email

    def __eq__(self, other):
        return self.email == other.email


class Broken(Plain):
    def __repr__(self):
        raise LookupError

    @property
    def owner(self):
        raise LookupError


class Node(Plain):
    @property
    def parent(self):
        return Node("")


class Ticket(Plain):
    def close(self):
        pass


@dataclass(frozen=True, slots=True)
class Frozen:
    email: object


class Model(BaseModel, extra="allow"):
    email: object = None
    _note: str = PrivateAttr("")


def with_note(text):
    model = Model()
    model._note = text
    return model


def rows(text):
    with closing(sqlite3.connect(":memory:")) as database:
        database.row_factory = sqlite3.Row
        return database.execute('SELECT 7 AS id, ? AS "e""mail", 8 AS id', (text,)).fetchall()


def frame(text):
    return pd.DataFrame(
        {
            "id": range(100),
            "email": ["none"] * 50 + [text] + [None] * 49,
            "share": np.arange(100) / 3,
            "seen": pd.date_range("2026-01-01", periods=100, tz="UTC"),
        }
    )


SHAPES = {
    **{kind.__name__: kind for kind in (Plain, Slotted, Broken, Node, Ticket, Frozen)},
    "path": PurePosixPath,
    "rows": rows,
    "field": lambda text: Model(email=text),
    "extra field": lambda text: Model(other=text),
    "private attribute": with_note,
    "namespace": lambda text: SimpleNamespace(email=text),
    "named tuple": lambda text: Pair(1, text),
    "set": lambda text: {text, 1},
    "deque": lambda text: deque([text], 3),
    "counter": lambda text: Counter([text]),
    "ordered": lambda text: OrderedDict(email=text),
    "default": lambda text: defaultdict(list, email=[text]),
    "chain": lambda text: ChainMap({"email": text}),
    "user dict": lambda text: UserDict(email=text),
    "proxy": lambda text: MappingProxyType({"email": text}),
    "keys": lambda text: {date(2026, 1, 1): 5, None: 1, (1, text): 2, Plain(text): 3, text: 4},
    "odd numbers": lambda text: [10**5000, Decimal("1.5"), 1j, text],
    "utf-8": str.encode,
    "utf-16": lambda text: bytearray(text, "utf-16"),
}
TABLES = {
    "cell": frame,
    "index": lambda text: frame(text).set_index("email"),
    "levels": lambda text: frame(text).set_index(["email", "id"]),
    "category": lambda text: frame(text).dropna().astype({"email": "category"}),
    "column name": lambda text: pd.DataFrame({text: [1], "id": [2]}),
    "same names": lambda text: pd.DataFrame([[text, 1]], columns=["a", "a"]),
    "nested cell": lambda text: pd.DataFrame({"a": [{"to": [text]}, None]}),
    "series": lambda text: frame(text).email,
}


@pytest.mark.parametrize("name", SHAPES)
async def test_a_rewrite_changes_the_text_and_nothing_else(name):
    make = SHAPES[name]
    original = make(SECRET)
    result = await returned(original)
    assert type(result) is type(original)
    assert (result == make("[X]"), original == make(SECRET)) == (True, True)


@pytest.mark.parametrize("name", TABLES)
async def test_a_table_keeps_its_cells_and_their_types(name):
    make = TABLES[name]
    same = pd.testing.assert_series_equal if name == "series" else pd.testing.assert_frame_equal
    original = make(SECRET)
    same(await returned(original), make("[X]"))
    same((await returned({"rows": [original]}))["rows"][0], make("[X]"))
    same(original, make(SECRET))


async def test_arrays_buffers_elements_and_errors_keep_their_types():
    element = ElementTree.fromstring(f'<a to="{SECRET}"><b>{SECRET}</b>{SECRET}</a>')
    array, buffer, element, error = await returned(
        [np.array([["a", SECRET]]), io.StringIO(SECRET), element, OSError(2, "No file", SECRET)]
    )
    assert (array.tolist(), buffer.read()) == ([["a", "[X]"]], "[X]")
    assert ElementTree.tostring(element) == b'<a to="[X]"><b>[X]</b>[X]</a>'
    assert (type(error), error.errno, error.filename) == (FileNotFoundError, 2, "[X]")


@pytest.mark.parametrize("name", SHAPES | TABLES)
async def test_a_value_with_nothing_to_change_is_returned_itself(name):
    value = (SHAPES | TABLES)[name]("nothing")
    assert await returned(value) is value


async def test_a_cycle_leads_back_into_the_copy():
    owner = Plain(SECRET)
    owner.orders = [{"owner": owner}]
    copy = await returned(owner)
    assert (copy.email, owner.email) == ("[X]", SECRET)
    assert copy.orders[0]["owner"] is copy


async def test_a_shared_part_is_read_once_and_stays_shared():
    value = [SECRET]
    for _ in range(60):
        value = [value, value]
    copy = await returned(value)
    for _ in range(60):
        copy, other = copy
        assert copy is other
    assert copy == ["[X]"]


class Computed(BaseModel):
    user: str = "mira.holt"

    @computed_field
    @property
    def email(self) -> str:
        return f"{self.user}@example.org"


class Looked:
    @property
    def emails(self):
        return [SECRET]


class Printed:
    def __repr__(self):
        return f"Printed({SECRET})"


class Partly(Plain):
    def __repr__(self):
        return f"Partly({self.email}, {SECRET})"


@pytest.mark.parametrize(
    "value", [Computed(), Looked(), Printed(), Partly(SECRET), Enum("Owner", {"A": SECRET}).A]
)
async def test_text_that_cannot_be_set_is_read_and_its_rewrite_is_denied(value):
    assert any(SECRET in text for text in ToolResult(CALL, value).texts())
    with pytest.raises(Denied) as raised:
        await returned(value, hides.using(fail_open=True))
    assert raised.value.verdict.code == "cannot_rewrite"
    assert type(value).__name__ in raised.value.verdict.message
    assert SECRET not in raised.value.verdict.message


class Pages:
    def __init__(self):
        self.left = 2

    def __len__(self):
        return self.left

    def __iter__(self):
        while self.left:
            self.left -= 1
            yield SECRET


@pytest.mark.parametrize(
    ("make", "name"),
    [
        (lambda: (text for text in [SECRET] * 2), "generator"),
        (lambda: map(str, [SECRET] * 2), "map"),
        (Pages, "Pages"),
    ],
)
async def test_an_iterator_is_listed_as_unread_and_is_not_used_up(make, name):
    value = {"rows": make()}
    assert ToolResult(CALL, value).unread == (name,)
    assert list((await returned(value))["rows"]) == [SECRET] * 2


async def test_a_resource_or_a_lazy_attribute_is_listed_and_left_alone():
    class Lazy(Plain):
        @cached_property
        def orders(self):
            pytest.fail("A guard has computed it.")

    with closing(sqlite3.connect(":memory:")) as database:
        client = Ticket(SECRET)
        client.database = database
        value = [database, client, Lazy(""), b"\x89PNG"]
        assert ToolResult(CALL, value).unread == ("Connection", "Ticket", "Lazy", "bytes")
        assert await returned(value) is value


def nested(depth, wrap):
    value = SECRET
    for _ in range(depth):
        value = wrap(value)
    return value


@pytest.mark.parametrize("wrap", [lambda value: [value], lambda value: {"a": value}, Plain])
async def test_a_value_past_the_limit_of_depth_is_denied(wrap):
    assert not reveals(await returned(nested(limits.MAX_DEPTH, wrap)))
    for depth in (limits.MAX_DEPTH + 2, 5000):
        with pytest.raises(Denied, match="too_deep"):
            await returned(nested(depth, wrap), hides.using(fail_open=True))


async def test_a_value_past_the_limit_of_size_is_denied():
    cells = np.broadcast_to(np.array("a"), limits.MAX_ITEMS + 1)
    for value in (cells, (None,) * (limits.MAX_ITEMS + 1)):
        with pytest.raises(Denied, match="too_large"):
            await returned(SimpleNamespace(cells=value), hides.using(fail_open=True))


async def test_a_value_that_makes_no_event_is_not_returned_unchecked():
    class Unhashable(type):
        __hash__ = None

    with pytest.raises(TypeError, match="unhashable"):
        await returned(Unhashable("Odd", (Plain,), {})(SECRET))


def test_the_extras_of_a_failed_result_are_read_beside_its_error():
    result = ToolResult(CALL, error=OSError(SECRET), extras=[SECRET], references=[SECRET])
    assert result.map_text(hide).texts() == ["[X]"] * 3


def test_map_values_gives_numbers_and_the_names_of_their_fields():
    seen = []
    value = [{"phone": 5550104477}, Frozen(Decimal(3)), pd.DataFrame({"card": [17]}), 0.5, True]
    assert map_values(value, lambda *field: seen.append(field) or field[1]) is value
    assert seen == [("phone", "5550104477"), ("email", "3"), ("card", "17")]


async def test_a_secret_at_a_random_place_never_reaches_the_caller():
    for seed in range(400):
        sample = Sample(seed)
        value = random.Random(seed).choice([sample.value, sample.odd_value])
        assert map_strings(value, str) is value, seed
        result = await returned(value)
        assert (type(result), reveals(result), reveals(value)) == (type(value), False, True), seed
