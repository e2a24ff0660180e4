import json
from dataclasses import dataclass, replace

import pytest
from langchain.agents.structured_output import (
    ProviderStrategy,
    StructuredOutputValidationError,
    ToolStrategy,
)
from pydantic import BaseModel

from guardbus import GuardFailed, Output, Rewrite, ToolCall, guard

from .support import NO, SECRET, Ends, Forbid, Got, Redact, build, holds, run, stored

pytestmark = pytest.mark.anyio


class Note(BaseModel):
    text: str


@dataclass
class Memo:
    text: str


def noting(guards, strategy, *texts, schema=Note):
    def step(text):
        fields = {"text": text}
        return ToolCall(schema.__name__, fields) if strategy is ToolStrategy else json.dumps(fields)

    return build(guards, map(step, texts), response_format=strategy(schema), checkpointer=None)[0]


@pytest.fixture(params=[ToolStrategy, ProviderStrategy])
def strategy(request):
    return request.param


@pytest.mark.parametrize("schema", [Note, Memo])
async def test_a_structured_response_is_parsed_from_the_checked_output(streaming, strategy, schema):
    agent = noting([Redact("on_output")], strategy, f"It is {SECRET}", schema=schema)
    got = await run(agent, "hi", streaming)
    assert got.result["structured_response"] == schema(text="It is [X]")
    assert not holds(got)


async def test_an_allowed_structured_response_is_left_alone(strategy):
    got = await run(noting([Ends()], strategy, "fine"), "hi")
    assert got.result["structured_response"] == Note(text="fine")


async def test_a_denied_structured_response_is_none(streaming, strategy):
    got = await run(noting([Forbid("on_output")], strategy, SECRET), "hi", streaming)
    assert (got.reply, got.result["structured_response"]) == (NO.message, None)
    assert not holds(got)


async def test_a_denied_input_does_not_return_the_previous_turns_response():
    schema = {"title": "Note", "type": "object", "properties": {}}
    agent, _ = build([Forbid("on_input")], ["{}"], response_format=ProviderStrategy(schema))
    assert (await run(agent, "hi")).result["structured_response"] == {}
    assert (await run(agent, SECRET)).result["structured_response"] is None


async def test_a_rewrite_that_breaks_the_schema_stops_the_run(strategy):
    @guard
    def prose(output: Output, run):
        return Rewrite(replace(output, text="Just prose."))

    with pytest.raises(GuardFailed, match="schema") as failure:
        await run(noting([prose], strategy, SECRET), "hi")
    assert not holds(failure.value)


async def test_the_error_for_a_reply_that_does_not_parse_holds_only_checked_text(streaming):
    agent, _ = build([Redact("on_output")], [SECRET], response_format=ProviderStrategy(Note))
    got = Got()
    with pytest.raises(StructuredOutputValidationError) as error:
        await run(agent, "hi", streaming, got=got)
    assert error.value.ai_message.text == "[X]"
    assert not holds([got, error.value, stored(agent)])


async def test_the_request_to_try_again_does_not_quote_what_was_removed():
    got = await run(noting([Redact("on_output")], ToolStrategy, [SECRET], "fine"), "hi")
    assert got.result["structured_response"] == Note(text="fine")
    assert not holds(got)
