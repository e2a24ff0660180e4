"""The default model, which these tests need on the machine: `Names(download=True)` fetches it."""

import re

import pytest

from benchmarks import names as benchmark
from guardbus_guards import PII

from ..support import bus_of, redacted, streamed
from .support import marked, unmarked


def test_it_meets_its_targets_on_texts_that_it_was_not_tuned_on(real):
    scores = benchmark.scores(real, benchmark.labelled())
    assert scores["people, F1"] >= 0.88
    assert scores["people in lower case, recall"] >= 0.7
    assert scores["addresses hidden whole"] >= 0.55
    assert scores["clean texts with an alarm"] <= 0.08


@pytest.mark.parametrize(
    "text",
    [
        "Install Celery and Redis, then ask <P Helena Marsh>.",
        "Please grant read access to the bucket.",
        "We use the Adam optimiser. <P Adam> chose it.",
        "Ask <P Helena Marsh> now. Call <P John Smith>. <P Page Turner> called.",
        "Ask <P Sean O&#39;Brien> or <P Ren&eacute;e Dubois>.",
    ],
)
def test_it_tells_people_from_things_and_verbs(real, text):
    assert marked(real, unmarked(text)) == text


def test_a_name_is_found_at_the_end_of_a_very_long_sentence(real):
    text = "We sell in France, " * 150 + "says Thandiwe Moyo"
    assert marked(real, text).endswith("France, says <P Thandiwe Moyo>")


@pytest.mark.anyio
@pytest.mark.parametrize("size", [1, 7, 50])
async def test_a_stream_gives_what_the_whole_reply_does(real, size):
    text = " ".join(text for text, _ in benchmark.labelled()[::12])
    chunks = [text[at : at + size] for at in range(0, len(text), size)]
    released, final = await streamed(bus_of(PII(detectors=[real])), chunks)
    assert final == await redacted(PII(detectors=[real]), text)
    assert "[PERSON]" in "".join(released)
    assert len(final) - len("".join(released)) < 100


@pytest.mark.anyio
@pytest.mark.parametrize("anyio_backend", ["asyncio"])
async def test_no_name_reaches_the_model_the_caller_or_the_history(real, anyio_backend):
    pytest.importorskip("agent_framework")
    from agent_framework import Agent

    from guardbus_maf import middleware
    from guardbus_maf.testing import ScriptedClient

    client = ScriptedClient([["Ask Ifeoma Ade", "yemi. She", " is at 4 Elm Road, ", "Leeds. Bye"]])
    agent = Agent(client=client, middleware=[middleware(bus_of(PII(detectors=[real])))])
    session = agent.create_session()
    stream = agent.run("my name is henrik dahl", session=session, stream=True)
    chunks = [update.text async for update in stream if update.text]
    assert chunks == ["Ask [PERSON]. ", "She is at [ADDRESS]. ", "Bye"]
    assert "my name is [PERSON]" in repr(session.to_dict())
    assert not re.search("henrik|Ifeoma|Elm", repr(session.to_dict()))
