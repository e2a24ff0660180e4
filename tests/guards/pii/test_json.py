import json
import random

import pytest

from guardbus_guards import PII

from . import fuzz
from .support import EMAIL, redacted

pytestmark = pytest.mark.anyio


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        (r'{"to": "ann\u0040example.org"}', '{"to": "[EMAIL]"}'),
        (r'["Hi,\nann@example.org\tzo\u00eb@example.org\n"]', r'["Hi,\n[EMAIL]\t[EMAIL]\n"]'),
        (r'"a\n415-555-0132 \"219-09-9999\""', r'"a\n[PHONE] \"[US_SSN]\""'),
        (r'["4111\u00a01111\u00a01111\u00a01111"]', '["[CREDIT_CARD]"]'),
        ('{ "card" :4111111111111111,"n":1.50 }', '{ "card" :"[CREDIT_CARD]","n":1.50 }'),
        ("[-4111111111111111, 4111111111111111.0]", '["[CREDIT_CARD]", "[CREDIT_CARD]"]'),
        (
            '{"phone": 4155550132}\n{"id": 4155550132}\n',
            '{"phone": "[PHONE]"}\n{"id": 4155550132}\n',
        ),
        (r'["{\"card\": 4111111111111111}"]', r'["{\"card\": \"[CREDIT_CARD]\"}"]'),
        (r'["{\"to\": \"a\\nann\\u0040example.org\"}"]', r'["{\"to\": \"a\\n[EMAIL]\"}"]'),
        (r'["redis:\/\/:hunter2@cache"]', r'["redis:\/\/:[SECRET]@cache"]'),
        ('{"ann@example.org": true}', '{"[EMAIL]": true}'),
        (r'["CORP\\tom@example.org"]', r'["CORP\\[EMAIL]"]'),
    ],
)
async def test_json_is_judged_by_its_decoded_values_and_keeps_its_layout(raw, clean):
    assert await redacted(PII(), raw) == clean


@pytest.mark.parametrize(
    ("raw", "clean"),
    [
        ("4111111111111111", "[CREDIT_CARD]"),
        ("[4111111111111111] is mine", "[[CREDIT_CARD]] is mine"),
        ("[415-555-0132]", "[[PHONE]]"),
        (r"CORP\tom@example.org", r"CORP\[EMAIL]"),
    ],
)
async def test_text_that_only_resembles_json_gets_no_quotes(raw, clean):
    assert await redacted(PII(), raw) == clean


async def test_a_custom_pattern_sees_each_decoded_value_alone():
    guard = PII(patterns={"TOKEN": r"^t=\S+", "ACCOUNT": r"\b9\d{5}\b"})
    raw = r'{"a":"t\u003dabc","b":912345,"c":"x\n912345"}'
    assert await redacted(guard, raw) == r'{"a":"[TOKEN]","b":"[ACCOUNT]","c":"x\n[ACCOUNT]"}'


async def test_a_key_that_is_split_over_several_strings_is_removed_from_each():
    lines = ["-----BEGIN PRIVATE" + " KEY-----", "MIIEowIBAAKCAQEA", "-----END PRIVATE KEY-----"]
    assert json.loads(await redacted(PII(), json.dumps(lines))) == ["[SECRET]"] * 3


async def test_json_text_of_any_depth_is_scanned():
    raw = "[" * 100_000 + f'"{EMAIL}"' + "]" * 100_000
    assert await redacted(PII(), raw) == raw.replace(EMAIL, "[EMAIL]")


@pytest.mark.parametrize("options", [{}, {"action": "mask"}, {"patterns": {"X": r"\d.{3}"}}])
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_json_is_still_json_afterwards(options, anyio_backend):
    guard, changed = PII(**options), 0
    for seed in range(200):
        raw = fuzz.json_text(random.Random(seed))
        clean = await redacted(guard, raw)
        assert isinstance(json.loads(clean), list)
        changed += clean != raw
    assert changed > 80
