import json
import random
import re
from string import ascii_letters, digits

import pytest

from guardbus import Input, ToolCall
from guardbus_guards import PII

from . import fuzz, samples
from .support import bus_of, checked, found, redacted, streamed, unmarked

pytestmark = pytest.mark.anyio

ALL = [*samples.ENCODED, *samples.KEYS, *samples.PASSWORDS, *samples.PRINTED, *samples.TABLES]
ALL += samples.UNCHANGED


@pytest.mark.parametrize("marked", ALL, ids=ascii)
def test_exactly_the_marked_values_are_found(marked):
    text, values = unmarked(marked)
    assert [value for _, value in found(PII(), text)] == values


@pytest.mark.parametrize("newline", ["\n", "\r\n"])
def test_a_sample_is_found_alike_in_a_long_text(newline):
    guard, filler = PII(), "and so on\n\n" * 500
    for text, _ in map(unmarked, ALL):
        long = f"{filler}{text}\n\n{filler}".replace("\n", newline)
        assert found(guard, long) == found(guard, text)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_sample_is_redacted_alike_as_a_string_of_json(anyio_backend):
    for text, _ in map(unmarked, ALL):
        clean = await redacted(PII(), json.dumps({"out": text}))
        assert json.loads(clean)["out"] == await redacted(PII(), text)


@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_a_sample_is_redacted_alike_in_a_stream(anyio_backend):
    chance = random.Random(0)
    for text, _ in map(unmarked, ALL):
        text = f"See:\n{text}\n" + "and so on\n" * 30
        for chunks in (list(text), fuzz.chunked(chance, text)):
            released, final = await streamed(bus_of(PII()), chunks)
            assert "".join(released) == final


@pytest.mark.parametrize(
    ("template", "length"),
    [("password: {}", 12), ("password = {}", 12), ("My password is {} now", 12),
     ("api_key = {}", 20), ("token: shop_live_{}", 24), ("API_KEY_SHOP={}", 32)],
)  # fmt: skip
def test_random_values_are_hardly_ever_taken_for_the_name_of_a_variable(template, length):
    chance, guard = random.Random(0), PII()
    values = ["".join(chance.choices(ascii_letters + digits, k=length)) for _ in range(300)]
    hidden = [v for v in values for _, span in found(guard, template.format(v)) if v in span]
    assert len(hidden) >= 297


async def test_colours_within_a_value_outlive_it():
    raw = "to \x1b[01;31m\x1b[Kann\x1b[m\x1b[K@example.org now"
    assert await redacted(PII(), raw) == "to \x1b[01;31m\x1b[K[EMAIL]\x1b[m\x1b[K now"


@pytest.mark.parametrize(
    ("value", "spellings"),
    [
        ("ann@example.org", ["ann&#64;example.org", "ann%40example.org", r"ann\x40example.org"]),
        ("+44 20 7946 0958", ["%2B44+20+7946+0958", "&#43;44 20 7946 0958"]),
    ],
)
async def test_an_encoded_value_has_one_pseudonym_and_is_revealed_decoded(value, spellings):
    pii = PII(action="pseudonymize")
    bus = bus_of(pii, pii.reveal(tools=["send"]))
    said = await checked(bus, Input(" or ".join([*spellings, value])))
    [name] = set(re.findall(r"\[\w+\]", said.text))
    assert (await checked(bus, ToolCall("send", {"to": name}))).args == {"to": value}


async def test_the_name_of_an_argument_labels_its_value():
    args = {"password": 'two "odd" words', "api_key": samples.KEY, "note": "swordfish"}
    call = await checked(bus_of(PII()), ToolCall("log_in", args))
    assert call.args == {"password": "[SECRET]", "api_key": "[SECRET]", "note": "swordfish"}
