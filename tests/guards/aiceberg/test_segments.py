"""What a reader is shown, and what the service is sent, with `incremental=True`."""

import math
import re

import anyio
import pytest

from guardbus import Bus, ConfigError, Deny, GuardFailed, Input, ModelCall, PassThrough, ToolCall
from guardbus.adapter import Turn
from guardbus.testing import converse
from guardbus_guards import PII, Aiceberg, Retry

from .support import PROSE, all_closed_once, eventually, returning, words

pytestmark = pytest.mark.anyio

CARD = "5555 5555 5555 4444"


@pytest.fixture
def segmented(aiceberg):
    return lambda **options: aiceberg(incremental=True, **options)


async def stream(guards, *replies, **options):
    guards = guards if isinstance(guards, list) else [guards]
    return await converse(guards, "Tell me.", replies, stream=True, **options)


def shown_early(transcript):
    """What the reader saw before the rest of the reply, or the message of a deny."""
    return "".join(transcript.chunks[:-1])


def outputs(standin, event_type):
    return [text for e in standin.events if e.type == event_type for text in e.outputs]


def segments(standin, event_type):
    """The outputs that were sent together with an input."""
    sent = [request for request in standin.requests if request["event_type"] == event_type]
    return [request["output"] for request in sent if {"input", "output"} <= request.keys()]


class Reader:
    """Streams one reply through a turn. A function among the chunks is called in its place."""

    def __init__(self, guard):
        self.bus, self.shown = Bus([guard]), ""

    async def read(self, chunks, on_text=lambda shown: None):
        turn = Turn(self.bus)
        release = turn.release()

        async def invoke(call):
            for chunk in chunks:
                if callable(chunk):
                    chunk()
                elif text := await release.feed(chunk):
                    self.shown += text
                    on_text(self.shown)
            return "".join(chunk for chunk in chunks if not callable(chunk))

        async with turn:
            await turn.check(Input("Tell me."))
            self.result = await turn.model(ModelCall(instructions="Be brief."), invoke, release)
        self.stop = turn.stop


async def test_by_default_a_reply_is_shown_whole_and_no_segment_is_sent(standin, aiceberg):
    assert (await stream(aiceberg(), PROSE)).chunks == [PROSE]
    assert len(standin.requests) == 4
    assert "buffered: no gate on Aiceberg" in str(Bus([aiceberg()]).explain())


async def test_text_is_shown_only_after_it_has_passed_as_both_event_types(standin, segmented):
    seen = []

    def on_text(shown):
        seen.append(shown)
        for event_type in ("agt_llm", "user_agt"):
            assert outputs(standin, event_type)[-1].startswith(shown)

    await Reader(segmented()).read(words(PROSE), on_text)
    assert len(seen) >= 3
    assert len(seen[0]) < 100


async def test_the_whole_reply_closes_the_events_and_segments_repeat_their_input(
    standin, segmented
):
    transcript = await stream(segmented(), PROSE)
    assert len(transcript.chunks) > 3
    assert "".join(transcript.chunks) == PROSE
    assert all_closed_once(standin)
    for event_type in ("agt_llm", "user_agt"):
        whole, *early = (event for event in standin.events if event.type == event_type)
        assert whole.outputs == [PROSE]
        assert {event.input for event in early} == {whole.input}
    assert len({event.session_id for event in standin.events}) == 1


@pytest.mark.parametrize("length", [100, 1_000, 10_000, 100_000])
async def test_requests_grow_with_the_logarithm_of_the_length(standin, segmented, length):
    reply = ("word " * length)[:length]
    await stream(segmented(events=["agt_llm"]), reply)
    sent = segments(standin, "agt_llm")
    assert len(sent) == max(0, math.floor(math.log2(length / 128)) + 1)
    assert sum(map(len, sent)) <= 2 * length


@pytest.mark.parametrize(
    "secret", [CARD, "Stop. Wait. Now go", "a " * 31 + "zz", "k" * 300], ids=lambda s: s[:12]
)
async def test_no_part_of_a_blocked_value_is_shown_wherever_it_falls(standin, segmented, secret):
    standin.block = [secret]
    guard, early = segmented(events=["user_agt"]), set()
    for start in range(40, 280, 7):
        lead = PROSE[:start] + " "
        transcript = await stream(guard, list(f"{lead}{secret} {PROSE[:300]}"))
        assert transcript.denial.code == "aiceberg_blocked"
        assert lead.startswith(shown_early(transcript))
        early.add(shown_early(transcript))
    assert len(early) >= 2  # some of the replies did begin to flow


async def test_a_segment_never_ends_in_half_of_a_word(standin, segmented):
    await stream(segmented(), list(PROSE))
    assert segments(standin, "agt_llm")
    assert all(text.endswith(" ") for text in segments(standin, "agt_llm"))


async def test_text_without_spaces_flows_at_its_full_stops(segmented):
    transcript = await stream(segmented(), list("今日は晴れです。" * 60))
    assert len(transcript.chunks) > 2
    assert all(chunk.endswith("。") for chunk in transcript.chunks)


@pytest.mark.parametrize("reply", ["x" * 2000, " " * 2000 + "x"], ids=["one word", "blank"])
async def test_text_that_cannot_be_cut_waits_and_costs_no_request(standin, segmented, reply):
    assert (await stream(segmented(), list(reply))).chunks == [reply]
    assert len(standin.requests) == 4


@pytest.mark.parametrize("event_type", ["agt_llm", "user_agt"])
@pytest.mark.parametrize(
    ("word", "code"), [("forbidden", "blocked"), ("private", "modify"), ("dubious", "flagged")]
)
async def test_a_deny_as_either_type_stops_the_flow(standin, segmented, event_type, word, code):
    standin.event_types = [event_type]
    transcript = await stream(segmented(), f"{PROSE[:150]} {word} {PROSE}")
    assert transcript.denial.code == f"aiceberg_{code}"
    assert shown_early(transcript)
    assert PROSE[:150].startswith(shown_early(transcript))
    assert len(segments(standin, event_type)) == 2
    assert all_closed_once(standin)


async def test_flagged_text_flows_if_flags_are_only_recorded(segmented):
    transcript = await stream(segmented(flagged="flag"), f"A dubious tale. {PROSE}")
    assert "dubious" in shown_early(transcript)
    assert "aiceberg_flagged" in {record.code for record in transcript.records}


async def test_the_final_check_denies_what_no_segment_held(segmented):
    transcript = await stream(segmented(), f"{PROSE} forbidden")
    assert transcript.denial.code == "aiceberg_blocked"
    assert PROSE.startswith(shown_early(transcript))
    assert PROSE[:40] not in str(transcript.history)


async def test_the_final_check_can_pass_a_reply_whose_segment_was_denied(standin, segmented):
    reader = Reader(segmented())
    await reader.read([*words(f"forbidden {PROSE}"), lambda: setattr(standin, "block", [])])
    assert (reader.shown, reader.stop) == ("", None)
    assert reader.result.text == f"forbidden {PROSE}"


@pytest.mark.parametrize("fault", [500, "hang"])
@pytest.mark.parametrize("event_type", ["agt_llm", "user_agt"])
async def test_fail_open_does_not_lift_the_deny_of_a_segment(standin, segmented, fault, event_type):
    reader = Reader(segmented(events=[event_type]).using(fail_open=True, timeout=2))
    await reader.read([*words(f"forbidden {PROSE}"), lambda: setattr(standin, "fault", fault)])
    assert (reader.shown, reader.stop.verdict.code) == ("", "aiceberg_blocked")


@pytest.mark.parametrize(
    ("fault", "reason"), [(500, "HTTP 500"), ("no_verdict", "event_result"), ("hang", "1 s")]
)
async def test_a_failed_segment_stops_the_run_and_is_not_shown(standin, segmented, fault, reason):
    standin.faults = [None, None, None, fault]  # one of the first segment's two requests
    transcript = await stream(segmented().using(timeout=1), PROSE, raises=GuardFailed)
    assert reason in str(transcript.error)
    assert transcript.chunks == []
    assert all_closed_once(standin)


@pytest.mark.parametrize("options", [{"fail_open": True}, {"on_failure": Deny("busy")}], ids=str)
async def test_a_failure_that_may_not_stop_the_run_leaves_the_rest_to_the_final_check(
    standin, segmented, options
):
    guard = segmented().using(**options)
    standin.faults = [None, None, 500]
    assert (await stream(guard, PROSE)).chunks == [PROSE]
    standin.faults = [None, None, 500]
    denied = await stream(guard, f"forbidden {PROSE}")
    assert (shown_early(denied), denied.denial.code) == ("", "aiceberg_blocked")


async def test_cancelling_during_a_segment_shows_nothing_and_closes_the_events(standin, segmented):
    standin.faults = [None, None, "hang", "hang"]
    reader = Reader(segmented())
    async with anyio.create_task_group() as tasks:
        tasks.start_soon(reader.read, words(PROSE))
        await eventually(lambda: len(standin.requests) == 4)
        tasks.cancel_scope.cancel()
    assert reader.shown == ""
    assert all_closed_once(standin)
    assert standin.events[0].outputs == ["[no output: the turn ended as cancelled]"]


async def test_a_shadow_sends_no_segments_and_holds_nothing_back(standin, segmented):
    reply = f"forbidden {PROSE}"
    assert (await stream(segmented().using(shadow=True), reply)).chunks == words(reply)
    assert segments(standin, "agt_llm") == segments(standin, "user_agt") == []


async def test_no_segments_are_sent_unless_replies_are_both_streamed_and_judged(standin, segmented):
    assert (await stream(segmented(events=["agt_tool"]), PROSE)).chunks == words(PROSE)
    assert standin.requests == []
    async with Bus([segmented()]).run() as run:
        await run.call(ModelCall(instructions="Be brief."), returning(PROSE))
    assert segments(standin, "agt_llm") == []


async def test_segments_hold_only_what_pii_has_redacted(standin, segmented):
    pii = PII()
    reply = f"Mail ada@example.org or pay with {CARD}. {PROSE}"
    transcript = await stream([pii, segmented()], list(reply))
    assert "Mail [EMAIL" in shown_early(transcript)
    assert segments(standin, "user_agt")
    assert not re.search("ada@|5555", str(standin.requests) + "".join(transcript.chunks))


async def test_each_reply_and_each_attempt_starts_afresh(standin, segmented):
    transcript = await stream(
        [Retry(attempts=2, backoff=0.001), segmented()],
        [*words(f"forbidden {PROSE}"), ConnectionError()],
        [*words(PROSE), ToolCall("lookup")],
        f"Second. {PROSE}",
        tools={"lookup": lambda: "found"},
    )
    assert "".join(transcript.chunks) == f"{PROSE}Second. {PROSE}"
    assert len(transcript.chunks) > 6
    assert segments(standin, "agt_llm")[-1].startswith("Second. ")
    assert all_closed_once(standin)


async def test_a_subclass_keeps_its_own_gate(standin):
    class Eager(Aiceberg):
        def gate(self, run):
            return PassThrough()

    guard = Eager(url=standin.url, api_key=standin.api_key, profile_id="p")
    assert (await stream(guard, PROSE)).chunks == words(PROSE)


async def test_from_env_takes_the_option(standin, clean_env, monkeypatch):
    monkeypatch.setenv("AICEBERG_API_URL", standin.url)
    monkeypatch.setenv("AICEBERG_API_KEY", standin.api_key)
    monkeypatch.setenv("AICEBERG_PROFILE_ID", "p")
    assert shown_early(await stream(Aiceberg.from_env(incremental=True), PROSE))
    with pytest.raises(ConfigError, match="incremental= takes True or False"):
        Aiceberg.from_env(incremental=200)
