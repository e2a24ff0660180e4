import json
import random
from itertools import accumulate

import pytest

from guardbus import Denied
from guardbus_guards import PII

from . import fuzz
from .support import CARD, EMAIL, bus_of, redacted, streamed

pytestmark = pytest.mark.anyio

PROSE = (
    "In 2024, 15 of the 120 shops (about 12.5%) were open at 10 on Sundays. Write to "
    f"{EMAIL} or call +1 (415) 555-0132 ext. 12 before noon, and pay to GB29 NWBK 6016 1331 9268 "
    f"19 or with {CARD} today. See https://example.org/help/opening-hours?week=12 for the rest. "
)


async def test_no_cut_of_a_sentence_shows_any_part_of_its_address():
    sentence = f"Write to {EMAIL} today."
    for cut in range(len(sentence) + 1):
        released, final = await streamed(bus_of(PII()), [sentence[:cut], sentence[cut:]])
        assert "".join(released) == "Write to [EMAIL] "
        assert final == "Write to [EMAIL] today."


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"action": "mask", "allow": ["tom@example.com"], "actions": {"PHONE": "flag"}},
        {"action": "pseudonymize"},
        {"patterns": {"ACCOUNT": r"\bACC-\d+$|ACC-\d{3}", "DESK": r"(?<=ID )(\d\d)(?s:.)x"}},
    ],
    ids=["redact", "mask", "pseudonymize", "patterns"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_stream_is_a_prefix_of_the_unstreamed_reply(options, anyio_backend):
    shown = total = 0
    for seed in range(150):
        chance = random.Random(seed)
        raw = fuzz.any_text(chance)
        released, final = await streamed(bus_of(PII(**options)), fuzz.chunked(chance, raw))
        assert final == await redacted(PII(**options), raw)
        assert final.startswith("".join(released))
        shown, total = shown + len("".join(released)), total + len(final)
    assert shown > total / 5


@pytest.mark.parametrize(
    "text",
    [PROSE * 3, "请把邮件发到这个地址ann@example.org然后等待我们的回复我们会尽快处理" * 9,
     json.dumps([{"note": PROSE}] * 2, separators=(",", ":"))],
    ids=["prose", "chinese", "json"],
)  # fmt: skip
async def test_at_most_64_characters_of_ordinary_text_are_held_back(text):
    released, _ = await streamed(bus_of(PII(action="flag")), list(text))
    shown = accumulate(map(len, released))
    assert max(fed - out for fed, out in enumerate(shown, 1)) <= 64


async def test_half_an_escape_is_not_taken_for_the_end_of_a_number():
    raw = json.dumps("4111 " + "\N{FULLWIDTH DIGIT ONE}" * 4 + " 1111 1111")
    released, final = await streamed(bus_of(PII()), list(raw))
    assert ("".join(released), final) == ('"', '"[CREDIT_CARD]"')


async def test_a_blocked_value_shuts_the_stream_and_the_reply_is_denied():
    released = []
    with pytest.raises(Denied):
        await streamed(
            bus_of(PII(action="block")), list(f"Use {CARD} and " + "so on " * 20), "s", released
        )
    assert "".join(released) == "Use "


async def test_a_stream_flows_again_after_a_long_stretch_with_no_break():
    released, _ = await streamed(bus_of(PII()), ["x" * 10] * 500 + [" word"] * 1000)
    assert len("".join(released)) > 9_900


@pytest.mark.parametrize("action", ["redact", "pseudonymize"])
async def test_a_long_chunk_with_many_values_is_released_like_short_ones(action):
    text = "".join(f"Ask u{number}@example.org now. " for number in range(600))
    released, final = await streamed(bus_of(PII(action=action)), [text, "Done"])
    assert (released[0] + "Done", final.count("[EMAIL")) == (final, 600)


async def test_a_reply_is_not_redacted_twice():
    guard = PII(patterns={"SHOUT": r"EMAIL"})
    assert (await streamed(bus_of(guard), [f"{EMAIL} ", "is it"]))[1] == "[EMAIL] is it"


@pytest.mark.parametrize(
    "options", [{"patterns": {"NOTE": r"note: .+"}}, {"detectors": [lambda text: []]}]
)
async def test_what_no_gate_can_bound_buffers_the_reply_and_says_so(options):
    bus = bus_of(PII(**options))
    assert "buffered" in bus.explain()
    assert not any((await streamed(bus, ["some ", "more ", "words"]))[0])


async def test_text_flows_untouched_when_replies_are_not_scanned():
    chunks = [EMAIL, " now"]
    assert (await streamed(bus_of(PII(scan=["tool_calls"])), chunks))[0] == chunks
