"""The guard takes an event field by field, to see numbers and their names. It must miss nothing
that `map_text` reaches, and put what it changes in the same places."""

import random
from collections import OrderedDict, namedtuple
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from enum import Enum
from ipaddress import ip_address
from pathlib import PurePosixPath
from types import MappingProxyType

import pandas as pd
import pytest

from guardbus import (
    Bus,
    Input,
    Message,
    ModelCall,
    ModelResult,
    Output,
    ToolCall,
    ToolReply,
    ToolResult,
)
from guardbus.adapter import identical
from guardbus_guards import PII
from guardbus_guards.pii import _walk

Pair = namedtuple("Pair", "left right")


@dataclass(frozen=True, slots=True)
class Box:
    item: object


class Name(str):
    pass


class Colour(Enum):
    RED = "red"


def text(chance):
    return f"<{chance.randrange(10**9)}>"


def texts(chance):
    return [text(chance) for _ in range(chance.randint(0, 2))]


def value(chance, model, depth=3):
    if not depth or chance.random() < 0.3:
        word = text(chance)
        return chance.choice([
            word, word, Name(word), PurePosixPath(word), {word}, frozenset({word}), word.encode(),
            7, 2.0, 0.5, Decimal(3), True, None, date(2025, 1, 31), Colour.RED, Box, [], {},
        ])  # fmt: skip
    left, right = value(chance, model, depth - 1), value(chance, model, depth - 1)
    mapping = {chance.choice(["phone", "line_2", "x" * 50, 7]): left, text(chance): right}
    return chance.choice([
        [left, right], (left, right), Pair(left, right), Box(left), model(item=left, extra=right),
        mapping, OrderedDict(mapping), MappingProxyType(mapping),
    ])  # fmt: skip


def whole_request(event, change):
    return _walk.messages(_walk.instructions(event, change), change)


def whole_reply(event, change):
    return _walk.calls(_walk.words(event, change), change)


def events(chance, model):
    call = ToolCall("tool", {"a": value(chance, model), text(chance): value(chance, model)})
    calls = chance.choice([(), (call,)])
    aside = {"reasoning": texts(chance), "extras": texts(chance)}
    history = [
        Message("user", texts(chance)),
        Message("tool", tool_replies=[ToolReply("1", text(chance))]),
        Message("assistant", text(chance), tool_calls=calls, **aside),
    ]
    error = chance.choice([None, ValueError(text(chance))])
    return [
        (call, _walk.tool_call),
        (ToolResult(call, value(chance, model), error, extras=texts(chance)), _walk.tool_result),
        (Input(history), _walk.messages),
        (ModelCall(history, instructions=text(chance)), whole_request),
        (ModelResult(ModelCall(), chance.choice(["", text(chance)]), calls, **aside), whole_reply),
        (Output(text(chance), **aside), _walk.output),
    ]


@pytest.fixture(scope="module")
def model():
    pydantic = pytest.importorskip("pydantic")

    class Model(pydantic.BaseModel, extra="allow"):
        item: object

    return Model


def test_the_guard_reaches_every_string_that_map_text_does(model):
    for seed in range(200):
        for event, walk in events(random.Random(seed), model):
            reached = set()
            assert walk(event, lambda _, text, note=reached.add: note(text) or text) is event
            expected = set(event.texts()) - {""}
            assert expected <= reached
            assert reached - expected <= {"", "7", "2.0", "3", "line_2"}  # numbers and odd keys


def test_the_guard_rewrites_an_event_as_map_text_does(model):
    def change(text):
        return text.replace("<1", "<one").replace("<2", "<two")

    for seed in range(200):
        for event, walk in events(random.Random(seed), model):
            ours, theirs = walk(event, lambda _, text: change(text)), event.map_text(change)
            if isinstance(event, ToolResult):  # errors are equal only to themselves
                ours, theirs = ((r.value, r.extras, str(r.error)) for r in (ours, theirs))
            assert ours == theirs


@pytest.mark.anyio
async def test_an_ip_address_object_becomes_its_placeholder():
    @Bus([PII()]).tool
    async def visitor():
        return {"ip": ip_address("203.0.113.9"), "hits": 3}

    assert await visitor() == {"ip": "[IP_ADDRESS]", "hits": 3}


def test_tables_that_cannot_be_compared_count_as_changed():
    one, other = (pd.DataFrame({"n": [1]}, index=[label]) for label in ("a", "b"))
    assert (identical(one, one), identical([one], [other])) == (True, False)
