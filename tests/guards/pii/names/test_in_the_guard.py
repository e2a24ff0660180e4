import json
import random
import re
import threading

import anyio
import pytest

from guardbus import ConfigError, Denied, GuardFailed, Input, ModelCall, ToolCall
from guardbus_guards import PII
from guardbus_guards.pii import Names

from .. import fuzz
from ..support import EMAIL, bus_of, checked, redacted, streamed
from .support import Watched

pytestmark = pytest.mark.anyio

TEXT = f"Ask Quill Vex, {EMAIL}, at 9 Mill Lane, Leeds."


@pytest.mark.parametrize(
    ("action", "result"),
    [
        ("redact", r"Ask \[PERSON\], \[EMAIL\], at \[ADDRESS\]\."),
        ("mask", r"Ask \*{4}l Vex, \S+, at \* \*{4} \*{5} \*eeds\."),
        ("hash", r"Ask \[PERSON:\w{16}\], \S+, at \[ADDRESS:\w{16}\]\."),
        ("pseudonymize", r"Ask \[PERSON_1\], \[EMAIL_1\], at \[ADDRESS_1\]\."),
        ("flag", re.escape(TEXT)),
    ],
)
async def test_every_action_applies(names, action, result):
    guard = PII(detectors=[names], action=action, key="k" * 16)
    assert re.fullmatch(result, await redacted(guard, TEXT))


async def test_a_blocked_name_is_never_released(names):
    bus, released = bus_of(PII(detectors=[names], actions={"PERSON": "block"})), []
    with pytest.raises(Denied, match="pii"):
        await streamed(bus, list("Fine. Ask Quill. Then go. Now"), released=released)
    assert "".join(released) == "Fine. "


async def test_a_tool_gets_back_the_name_behind_a_pseudonym(names):
    pii = PII(detectors=[names], action="pseudonymize")
    bus = bus_of(pii, pii.reveal(tools=["greet"]))
    assert (await checked(bus, Input("I met Quill Vex"))).text == "I met [PERSON_1]"
    call = await checked(bus, ToolCall("greet", {"name": "[PERSON_1]"}))
    assert call.args == {"name": "Quill Vex"}


async def test_an_allowed_phrase_covers_the_name_inside_it_and_no_other(names):
    guard = PII(detectors=[names], allow=iter(["Air Jordan", "Vex", re.compile("Hud.*")]))
    text = "Jordan and Quill Vex bought AIR  JORDAN shoes, a Vex and a Hudson."
    expected = "[PERSON] and [PERSON] bought AIR  JORDAN shoes, a Vex and a Hudson."
    assert await redacted(guard, text) == expected


async def test_json_is_read_decoded_and_stays_json(names):
    text = json.dumps({"to": "Hi\nZoë", "at": ["9 Mill Lane", "Leeds"], "phone": 4155550132})
    assert json.loads(await redacted(PII(detectors=[names]), text)) == {
        "to": "Hi\n[PERSON]",
        "at": ["[ADDRESS]", "[ADDRESS]"],
        "phone": "[PHONE]",
    }


async def test_an_argument_s_name_is_a_cue(names):
    call = ToolCall("save", {"lastName": "Stone", "material": "Stone"})
    call = await checked(bus_of(PII(detectors=[names])), call)
    assert call.args == {"lastName": "[PERSON]", "material": "Stone"}


async def test_it_works_beside_another_detector(names):
    guard = PII(detectors=[names, lambda text: [(0, 3, "VERB")]])
    assert await redacted(guard, "Ask Quill") == "[VERB] [PERSON]"
    assert "buffered" in str(bus_of(guard).explain())


def test_a_kind_that_it_never_gives_is_refused(names):
    with pytest.raises(ConfigError, match="PERSON, ADDRESS"):
        PII(detectors=[names], actions={"NAME": "block"})
    with pytest.raises(ConfigError, match=r"Names\(\)"):
        PII(detectors=[Names])


async def test_each_sentence_is_read_once_and_off_the_event_loop(folder):
    watched = Watched(model=folder)
    bus, history = bus_of(PII(detectors=[watched])), []
    for turn in range(3):
        history += (await checked(bus, Input(f"Hello. Quill is at {turn}"))).messages
        await checked(bus, ModelCall(history))
    await streamed(bus, list("Vex left. So did I"))
    said = [f"Quill is at {turn}" for turn in range(3)]
    assert watched.read == ["Hello. ", *said, "Vex left. ", "So did I"]
    assert threading.get_ident() not in watched.threads


async def test_sentences_that_were_read_before_do_not_hold_up_the_event_loop(names):
    guard, turns = PII(detectors=[names]), 0
    await redacted(guard, "Go. Go. ")

    async def count():
        nonlocal turns
        while True:
            turns += 1
            await anyio.lowlevel.checkpoint()

    async with anyio.create_task_group() as tasks:
        tasks.start_soon(count)
        await redacted(guard, "Go. " * 2400)
        tasks.cancel_scope.cancel()
    assert turns >= 10


async def test_a_check_that_times_out_stops_the_model(folder):
    resume, outcome = threading.Event(), []

    class Slow(Names):
        def __call__(self, text):
            resume.wait(10)
            try:
                outcome.append(super().__call__(text))
            except BaseException as error:
                outcome.append(error)
            return []

    with pytest.raises(GuardFailed):
        await redacted(PII(detectors=[Slow(model=folder)]).using(timeout=0.2), "Ask Quill")
    resume.set()
    with anyio.fail_after(10):
        while not outcome:
            await anyio.sleep(0.01)
    assert isinstance(outcome[0], anyio.get_cancelled_exc_class())


async def test_a_reply_flows_sentence_by_sentence(names):
    chunks = ["Ask Dr. Qu", "ill Vex. He is", " at 9 Mill St.", "\nLeeds. Go", " now."]
    released, final = await streamed(bus_of(PII(detectors=[names])), chunks)
    assert released == ["", "Ask Dr. [PERSON]. ", "", "He is at [ADDRESS]. ", ""]
    assert final == "".join(released) + "Go now."


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"action": "pseudonymize", "allow": ["Air Jordan", "Go! Vex"]},
        {"action": "mask", "actions": {"PERSON": "flag"}, "patterns": {"NOTE": r"Vex\. \w{2}"}},
    ],
    ids=["redact", "pseudonymize", "patterns"],
)
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_any_stream_is_a_prefix_of_the_unstreamed_reply(names, options, anyio_backend):
    pieces = [
        *(
            "Quill Vex",
            "Dr. Vex. ",
            "Air Jordan",
            "Go! Vex",
            "9 Mill St.\nLeeds",
            ". ",
            "\n\n",
            " ",
        ),
        *("\n- ", "\n1. ", ", 415 555 0132", '"', "Zo\\u00eb", "It is so. ", "Quill@example.org"),
    ]
    shown = total = 0
    for seed in range(150):
        chance = random.Random(seed)
        parts = [*chance.choices(pieces, k=14), fuzz.any_text(chance)]
        chance.shuffle(parts)
        raw = json.dumps(parts) if seed % 10 == 0 else "".join(parts)
        bus = bus_of(PII(detectors=[names], **options))
        released, final = await streamed(bus, fuzz.chunked(chance, raw))
        assert final == await redacted(PII(detectors=[names], **options), raw)
        assert final.startswith("".join(released))
        shown, total = shown + len("".join(released)), total + len(final)
    assert shown > total / 4
