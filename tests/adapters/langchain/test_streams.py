import asyncio
import threading
from functools import reduce
from operator import add

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from langchain.agents import factory
from langchain.agents.middleware import LLMToolSelectorMiddleware, wrap_model_call
from langchain_core.callbacks import get_usage_metadata_callback
from langchain_core.language_models import GenericFakeChatModel
from langchain_core.messages import AIMessage, AIMessageChunk, merge_content

from guardbus import Guard, GuardFailed, Output, ToolCall, Usage, guard
from guardbus_guards import Retry, Timeout
from guardbus_langchain import _chunk_parts, denial
from guardbus_langchain._chunk_parts import ChunkParts
from guardbus_langchain.testing import ScriptedModel

from .support import NO, SECRET, Ends, Forbid, Got, Redact, build, holds, run, stored, texts

pytestmark = pytest.mark.anyio

PIECES = ["The password that you asked for is sw", "ord", "fish, so keep it safe."]
REDACTED = "The password that you asked for is [X], so keep it safe."


def echo(text: str) -> str:
    """Repeat the text."""
    return text


async def test_a_rewritten_reply_reaches_nobody_in_its_raw_form(mode):
    agent, _ = build([Redact("after_model")], [PIECES])
    got = await run(agent, "hi", mode)
    assert got.reply == stored(agent)[-1].text == REDACTED
    assert got.text == ("" if "invoke" in mode else REDACTED)
    assert not holds(
        [got, list(agent.get_state_history({"configurable": {"thread_id": "t-1"}}))], r"\bsw|fish"
    )


async def test_text_flows_before_the_model_has_finished(streaming):
    shown = threading.Event()

    class Reader(Got):
        def take(self, item):
            super().take(item)
            self.text and shown.set()

        def take_event(self, event):
            super().take_event(event)
            self.text and shown.set()

    async def until_shown():
        assert await asyncio.to_thread(shown.wait, 5)

    agent, _ = build([Redact("on_output")], [[PIECES[0], until_shown, *PIECES[1:]]])
    assert (await run(agent, "hi", streaming, got=Reader())).text == REDACTED


async def test_a_guard_with_no_gate_holds_the_whole_reply_back(streaming):
    @guard
    def judge(output: Output, run):
        return None

    agent, _ = build([judge], [["one ", "two"]])
    assert texts((await run(agent, "hi", streaming)).chunks) == ["one two"]


async def test_a_late_deny_ends_the_stream_with_its_message(streaming):
    agent, _ = build([Forbid("on_output")], [PIECES])
    got = await run(agent, "hi", streaming)
    assert got.text.startswith("The password")
    assert got.chunks[-1].text == NO.message
    assert denial(got.chunks[-1]) == denial(got.result) == NO
    assert texts(stored(agent)) == ["hi", NO.message]
    assert not holds(got, r"\bsw|fish")


@settings(max_examples=15)
@given(
    st.lists(st.sampled_from(["sw", "ord", "fish", SECRET, " ", "plain text ", "é"]), min_size=1)
)
def test_any_chunking_joins_to_the_stored_reply(pieces):
    agent, _ = build([Redact("after_model")], [pieces])
    got = asyncio.run(run(agent, "hi", "astream"))
    assert got.text == stored(agent)[-1].text == "".join(pieces).replace(SECRET, "[X]")


async def test_a_tool_call_is_streamed_whole_and_as_it_was_checked(streaming):
    agent, _ = build([Redact("after_model")], [ToolCall("echo", {"text": SECRET}), "ok"], [echo])
    got = await run(agent, "hi", streaming)
    (chunk,) = [chunk for chunk in got.chunks if chunk.tool_call_chunks]
    assert chunk.tool_calls[0]["args"] == {"text": "[X]"}
    assert not holds(got, r"\bsw|fish")


@pytest.mark.parametrize("guards", [[Ends()], [Redact("after_model")]], ids=["unjudged", "gated"])
async def test_the_chunks_add_up_to_the_stored_message(streaming, guards):
    thought = {"type": "reasoning", "reasoning": "Let me think."}
    agent, _ = build(guards, [[thought, "A rather long ", "and harmless answer.", Usage(7, 3)]])
    whole = reduce(add, (await run(agent, "hi", streaming)).chunks)
    message = stored(agent)[-1]
    assert sorted(whole.content, key=lambda block: block["index"]) == message.content
    assert (whole.id, whole.usage_metadata) == (message.id, message.usage_metadata)


@pytest.mark.parametrize("guards", [[Ends()], [Redact("after_model")]], ids=["unjudged", "gated"])
async def test_the_chunks_of_several_text_parts_add_up_to_those_parts(streaming, guards):
    thought = {"type": "reasoning", "reasoning": "Let me think."}
    agent, _ = build(guards, [["A rather long ", "first part.", thought, "And a ", "second."]])
    whole = reduce(add, (await run(agent, "hi", streaming)).chunks)
    assert sorted(whole.content, key=lambda block: block["index"]) == stored(agent)[-1].content


@st.composite
def chunk_contents(draw):
    """The contents of a stream that never returns to an earlier part."""
    contents, index = [], 0
    for kind in draw(st.lists(st.sampled_from("snlubit"), max_size=12)):
        text = draw(st.sampled_from(["a", "bc"]))
        last = contents[-1] if contents else None
        index += kind != "b" or not (last and isinstance(last[0], dict) and "text" in last[0])
        block = {"type": "text", "text": text}
        contents.append(
            {
                "s": text,
                "n": [],
                "l": [text],
                "u": [block],
                "b": [{**block, "index": index}],
                "i": [{**block, "index": index, "id": f"msg_{index}"}],
                "t": [{"type": "reasoning", "reasoning": text, "index": index}],
            }[kind]
        )
        index += kind == "u"
    return contents


@settings(max_examples=300)
@given(chunk_contents())
def test_chunks_are_told_into_the_parts_that_langchain_merges_them_into(contents):
    tracker, parts = ChunkParts(), {}
    for piece in [piece for content in contents for piece in tracker.pieces(content)]:
        parts[piece.part] = parts.get(piece.part, "") + piece.text
    merged = merge_content([""], *contents)
    found = [block if isinstance(block, str) else block.get("text") for block in merged]
    assert [*parts.values()] == [text for text in found if text]


@pytest.mark.parametrize("place", [{"index": 0}, {}], ids=["one part", "a part each"])
def test_a_late_chunk_is_merged_with_no_more_than_an_early_one(monkeypatch, place):
    sizes = []

    def measured(*contents):
        sizes.append(len(repr(contents)))
        return merge_content(*contents)

    monkeypatch.setattr(_chunk_parts, "merge_content", measured)
    tracker = ChunkParts()
    for _ in range(100):
        list(tracker.pieces([{"type": "text", "text": "word ", **place}]))
    assert sizes[-1] == sizes[1]


async def test_reasoning_citations_and_logprobs_keep_no_copy(mode):
    cited = {"type": "text", "text": "See.", "annotations": [{"type": "citation", "title": SECRET}]}
    pieces = [
        {"type": "reasoning", "reasoning": f"It is {SECRET}"},
        {"type": "thinking", "thinking": f"It is {SECRET}", "signature": "abc"},
        {"type": "image", "base64": "AAAA", "mime_type": "image/png"},
        cited,
        AIMessageChunk(
            content=[],
            additional_kwargs={"reasoning_content": SECRET, "parsed": {"answer": SECRET}},
            response_metadata={"logprobs": {"content": [{"token": SECRET}]}},
        ),
    ]
    agent, _ = build([Redact("after_model")], [pieces])
    got = await run(agent, "hi", mode)
    assert not holds([got, stored(agent)])
    blocks = stored(agent)[-1].content
    assert [block["type"] for block in blocks] == ["reasoning", "image", "text"]
    assert blocks[1]["base64"] == "AAAA"
    assert blocks[2]["annotations"][0]["title"] == "[X]"


async def test_a_malformed_tool_call_is_checked_too(streaming):
    piece = {"name": "echo", "args": f"}}{SECRET}", "id": "c1", "index": 0}
    malformed = AIMessageChunk(content="", tool_call_chunks=[piece])
    agent, _ = build([Redact("after_model")], [[malformed], "ok"], [echo])
    got = await run(agent, "hi", streaming)
    assert got.chunks[-1].invalid_tool_calls[0]["args"] == "}[X]"
    assert not holds(got)
    if hasattr(factory, "_patch_invalid_tool_calls"):  # the first of 1.4 leave such a call open
        assert (await run(agent, "again", streaming)).reply == "ok"


@pytest.mark.parametrize("place", ["before", "after"])
async def test_a_model_that_other_middleware_asks_does_not_disturb_the_gates(streaming, place):
    chooser = ScriptedModel([ToolCall("ToolSelectionResponse", {"tools": ["echo"]})])
    stack = {place: [LLMToolSelectorMiddleware(model=chooser)]}
    agent, _ = build([Redact("on_output")], [PIECES], [echo], **stack)
    assert (await run(agent, "hi", streaming)).text == REDACTED


async def test_what_a_guard_asks_its_own_model_is_not_streamed(streaming):
    @guard
    async def judge(output: Output, run):
        await ScriptedModel([f"It says {SECRET}"]).ainvoke(output.text)
        return NO

    agent, _ = build([judge], [SECRET])
    assert not holds(await run(agent, "hi", streaming))


async def test_a_provider_error_does_not_bring_the_partial_reply_along(streaming):
    agent, _ = build([Forbid("on_output")], [[SECRET, ConnectionError("cut")]])
    got = Got()
    with pytest.raises(ConnectionError):
        await run(agent, "hi", streaming, got=got)
    assert not holds(got)


async def test_a_call_is_retried_only_until_text_has_been_shown(streaming):
    script = [["held", ConnectionError()], [PIECES[0], ConnectionError()], "never asked"]
    agent, model = build([Retry(attempts=3, backoff=0), Redact("on_output")], script)
    got = Got()
    with pytest.raises(ConnectionError):
        await run(agent, "hi", streaming, got=got)
    assert len(model.requests) == 2
    assert PIECES[0].startswith(got.text)


async def test_an_attempt_that_timed_out_streams_nothing_more(streaming):
    script = [[lambda: asyncio.sleep(0.3), "stale text"], "fresh text"]
    agent, _ = build([Retry(attempts=2, backoff=0), Timeout(0.15)], script)
    got = await run(agent, "hi", streaming)
    await asyncio.sleep(0.2 if streaming == "stream" else 0)
    assert got.text == got.reply == "fresh text"
    assert not holds(got, "stale")


async def test_an_attempt_that_starts_after_it_timed_out_is_not_heard():
    second_began, first_ended, attempts = threading.Event(), threading.Event(), []

    @wrap_model_call
    def slow_at_first(request, handler):
        attempts.append(request)
        if len(attempts) > 1:
            return handler(request)
        second_began.wait(5)
        try:
            return handler(request)
        finally:
            first_ended.set()

    script = [[second_began.set, lambda: first_ended.wait(5), "fresh ", "text"], "stale text"]
    guards = [Retry(attempts=2, backoff=0), Timeout(0.5)]
    agent, _ = build(guards, script, after=[slow_at_first])
    assert texts((await run(agent, "hi", "stream")).chunks) == ["fresh ", "text", ""]


@pytest.mark.parametrize(
    ("metadata", "reason"),
    [({"stop_reason": "max_tokens"}, "length"), ({"finish_reason": "STOP"}, "stop"), ({}, None)],
)
async def test_guards_get_the_finish_reason_in_one_vocabulary(metadata, reason):
    seen = []

    class Note(Guard):
        def after_model(self, result, run):
            seen.append(result.finish_reason)

    model = GenericFakeChatModel(messages=iter([AIMessage("ok", response_metadata=metadata)]))
    await run(build([Note()], model)[0], "hi")
    assert seen == [reason]


async def test_a_gate_that_fails_stops_the_run(streaming):
    class Broken(Guard):
        def on_output(self, output, run):
            return None

        def gate(self, run):
            return self

        def feed(self, text):
            raise ValueError(text)

    agent, _ = build([Broken()], [SECRET])
    got = Got()
    with pytest.raises(GuardFailed) as failure:
        await run(agent, "hi", streaming, got=got)
    assert not holds([got, failure.value, stored(agent)])


async def test_usage_is_counted_once_even_for_a_denied_reply(mode):
    agent, _ = build([Forbid("on_output")], [[SECRET, Usage(7, 3)]])
    with get_usage_metadata_callback() as counted:
        await run(agent, "hi", mode)
    assert counted.usage_metadata["scripted"]["total_tokens"] == 10


@pytest.mark.filterwarnings("ignore")  # LangGraph has deprecated this protocol
async def test_the_third_event_protocol_gets_only_checked_text():
    agent, _ = build([Redact("after_model")], [PIECES], checkpointer=None)
    stream = await agent.astream_events({"messages": ["hi"]}, version="v3")
    events = [event async for event in stream]
    assert holds(events, "keep it safe")
    assert not holds(events, "fish")
