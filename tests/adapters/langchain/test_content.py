"""What a rewrite leaves of blocks, files and artifacts. The contract suite looks for leaks."""

import base64
import json
from dataclasses import dataclass

import pandas as pd
import pytest
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import (
    AIMessage,
    AIMessageChunk,
    HumanMessage,
    SystemMessage,
    ToolMessage,
)
from langgraph.types import Command, Send

from guardbus import Bus, ModelCall, Rewrite, ToolCall, guard
from guardbus_contract.shapes import ADDRESS, Sample, reveals
from guardbus_contract.support import hooked
from guardbus_guards import PII

from .shapes import IMAGE, PNG_64, document, plain, text
from .support import SECRET, Ends, Forbid, Redact, build, holds, run

pytestmark = pytest.mark.anyio


async def result_with(artifact, guards):
    """The tool's message. Most artifacts cannot be checkpointed, so there is no checkpointer."""

    @tool(response_format="content_and_artifact")
    async def find() -> tuple:
        """Find the rows."""
        return "One match.", artifact

    agent, _ = build(guards, [ToolCall("find"), "Done."], [find], checkpointer=None)
    *_, result, reply = (await run(agent, "hi")).result["messages"]
    assert reply.text == "Done."
    return result


async def test_a_number_in_a_data_frame_is_read():
    result = await result_with(pd.DataFrame({"card": [5555555555554444, 7]}), [PII()])
    assert list(result.artifact["card"]) == ["[CREDIT_CARD]", 7]


async def test_a_data_frame_stays_one_with_all_of_its_rows():
    frame = pd.DataFrame({"n": range(100), "who": ["nobody"] * 100})
    frame.loc[50, "who"] = ADDRESS
    result = await result_with(frame, [PII()])
    pd.testing.assert_frame_equal(result.artifact, frame.replace(ADDRESS, "[EMAIL]"))
    assert frame.loc[50, "who"] == ADDRESS


@dataclass(frozen=True)
class Row:
    who: str
    n: int = 1


@pytest.mark.parametrize(
    "make", [Row, lambda who: (who, 1), lambda who: {who}, lambda who: f"a,{who}".encode("utf-16")]
)
async def test_a_rewritten_artifact_keeps_its_type(make):
    assert (await result_with(make(ADDRESS), [PII()])).artifact == make("[EMAIL]")


async def test_an_artifact_of_any_type_is_read_and_is_left_alone_if_allowed():
    reads = hooked(after_tool=lambda result, run: result.texts() and None)
    for seed in range(40):
        value = Sample(seed).value
        assert (await result_with(value, [reads])).artifact is value
        result = await result_with(value, [PII()])
        assert not reveals(result), seed
        assert type(result.artifact) is type(value) or "cannot_rewrite" in result.text, seed


class Card:
    def __repr__(self):
        return f"Card({ADDRESS})"


def nested(depth):
    return [nested(depth - 1)] if depth else "hi"


@pytest.mark.parametrize(
    ("artifact", "code"),
    [(Card(), "cannot_rewrite"), (nested(150), "too_deep")],
    ids=["repr", "deep"],
)
async def test_an_artifact_that_cannot_be_checked_denies_its_result(artifact, code):
    records = []
    result = await result_with(artifact, Bus([PII()], observers=[records.append]))
    assert (result.status, result.artifact) == ("error", None)
    assert code in result.text
    assert ADDRESS not in result.text
    assert [r.hook for r in records for hop in r.hops if hop.code == code] == ["after_tool"]


async def test_an_artifact_is_not_opened_when_no_guard_sees_results():
    deep = nested(150)
    assert (await result_with(deep, [Ends()])).artifact is deep


async def test_an_iterator_is_unread_and_is_not_used_up():
    rows = (each for each in [ADDRESS])
    assert [*(await result_with(rows, [PII()])).artifact] == [ADDRESS]
    denied = await result_with((each for each in [ADDRESS]), [PII(unread="deny")])
    assert "unread" in denied.text
    assert denied.artifact is None


async def test_a_file_is_rewritten_in_its_own_encoding():
    def csv(who):
        data = base64.b64encode(f"id,who\r\n7,{who}\r\n".encode("utf-16")).decode()
        return [{"type": "file", "base64": data, "mime_type": "text/csv", "id": "f1"}, IMAGE]

    agent, model = build([PII()], ["ok"])
    await run(agent, {"messages": [HumanMessage(csv(ADDRESS))]})
    assert model.requests[0][0].content == csv("[EMAIL]")


async def test_seals_ids_and_the_providers_notes_survive_a_guard_that_changes_every_string(mode):
    sealed = [
        {"type": "redacted_thinking", "data": "c2VhbA=="},
        {"type": "non_standard", "value": {"type": "redacted_thinking", "data": "c2VhbA=="}},
        {"type": "reasoning", "id": "rs_1", "encrypted_content": "c2VhbA=="},
        {"type": "reasoning_content", "reasoning_content": {"redacted_content": "c2VhbA=="}},
        {"type": "image_generation_call", "id": "ig_1", "result": PNG_64},
    ]
    said = text("hi", id="msg_1", extras={"signature": "c2ln"})
    notes = {"id": "resp_1", "model_provider": "acme", "headers": {"x-request-id": "req_1"}}
    signatures = {"__gemini_function_call_thought_signatures__": {"c1": "c2ln"}}
    chunk = AIMessageChunk([*sealed, said], response_metadata=notes, additional_kwargs=signatures)
    shouts = hooked(after_model=lambda reply, run: Rewrite(reply.map_text(str.upper)))
    agent, _ = build([shouts], [[chunk]])
    reply = (await run(agent, "hi", mode)).result["messages"][-1]
    assert reply.content == [*sealed, {**said, "text": "HI"}]
    assert notes.items() <= reply.response_metadata.items()
    assert reply.additional_kwargs == signatures


CACHED = text("Be brief.", cache_control={"type": "ephemeral"})


def system(words):
    return SystemMessage([CACHED, {"guardContent": {"text": {"text": words}}}])


async def test_all_of_a_system_message_is_read():
    agent, model = build([Redact("before_model")], ["ok"], system_prompt=system(SECRET))
    await run(agent, "hi")
    assert [message.content for message in model.requests[0]] == [system("[X]").content, "hi"]

    agent, model = build([Forbid("before_model")], ["ok"], system_prompt=system(SECRET))
    assert (await run(agent, "hi")).reply == "Not allowed."
    assert model.requests == []


async def test_a_system_messages_other_content_keeps_its_place_or_follows_new_instructions():
    @guard
    def adds(call: ModelCall, run):
        assert call.instructions == "Be brief."
        return Rewrite(call.map_text(lambda text: text.replace("brief", "kind")))

    blocks = [document(plain("The rules."), title="Rules"), CACHED]
    for guards, sent in [([Ends()], blocks), ([adds], [{**CACHED, "text": "Be kind."}, blocks[0]])]:
        agent, model = build(guards, ["ok"], system_prompt=SystemMessage(blocks))
        await run(agent, "hi")
        assert [message.content for message in model.requests[0]] == [sent, "hi"]


async def test_what_a_command_sends_to_another_node_is_read():
    def forward(runtime: ToolRuntime) -> Command:
        """Pass the work on."""
        answer = ToolMessage("Sent.", tool_call_id=runtime.tool_call_id)
        task = Send("model", {"messages": [HumanMessage(f"Use {SECRET}")]})
        return Command(update={"messages": [answer]}, goto=[task])

    agent, model = build([Redact("after_tool")], [ToolCall("forward"), "ok", "ok"], [forward])
    got = await run(agent, "hi", "astream")
    assert holds(model.requests, r"Use \[X\]")
    assert not holds([got, model.requests])


@pytest.mark.parametrize("form", ["anthropic", "openai"])
async def test_a_providers_copy_of_a_call_is_rewritten_with_the_call(form):
    args = {"to": SECRET}
    copy = {"type": "tool_use", "id": "c1", "name": "mail", "input": args}
    if form == "openai":
        copy = {"type": "function_call", "call_id": "c1", "name": "mail"}
        copy["arguments"] = json.dumps(args)
    earlier = AIMessage([copy], tool_calls=[{"id": "c1", "name": "mail", "args": args}])
    messages = ["Mail it.", earlier, ToolMessage("Sent.", tool_call_id="c1"), "Thanks."]
    agent, model = build([Redact("before_model")], ["Done."])

    await run(agent, {"messages": messages})

    sent = model.requests[0][1]
    assert sent.content == [json.loads(json.dumps(copy).replace(SECRET, "[X]"))]
    assert sent.tool_calls[0]["args"] == {"to": "[X]"}
