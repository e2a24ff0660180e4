"""Everything that can cross a `GuardNode`."""

import pytest
from agent_framework import (
    AgentExecutorResponse,
    AgentResponse,
    Content,
    Executor,
    Message,
    WorkflowBuilder,
    WorkflowContext,
    handler,
)
from pydantic import BaseModel

from guardbus import Bus, ConfigError
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, allows, hooked, redacts_secret
from guardbus_maf import GuardNode

pytestmark = pytest.mark.anyio


class Next(Executor):
    @handler
    async def receive(self, crossing: list[Message] | AgentExecutorResponse, ctx: WorkflowContext):
        self.received = crossing


async def across(guard, crossing, **options):
    node, after = GuardNode(Bus([guard]), **options), Next(id="next")
    await WorkflowBuilder(start_executor=node).add_edge(node, after).build().run(crossing)
    return after.received


def answered(*said, earlier="hello", **fields):
    response = AgentResponse(messages=list(said), **fields)
    return AgentExecutorResponse("writer", response, [Message("user", [earlier]), *said])


@pytest.mark.parametrize("listed", [False, True])
async def test_messages_are_input(listed):
    message = Message("user", [SECRET])
    [received] = await across(hooked(on_input=redacts_secret), [message] if listed else message)
    assert received.text == "[X]"


async def test_the_conversation_and_the_results_in_an_answer_are_memory():
    result = Message("tool", [Content.from_function_result("c1", result=SECRET)])
    answer = answered(result, Message("assistant", ["Done."]), earlier=SECRET)
    received = await across(hooked(on_memory=redacts_secret), answer)
    assert [message.text for message in received.full_conversation] == ["[X]", "", "Done."]
    assert not holds(received, SECRET)


async def test_a_rewritten_answer_keeps_no_copy():
    class Plan(BaseModel):
        name: str

    said = [Content.from_text_reasoning(text=SECRET), Content.from_text(f'{{"name": "{SECRET}"}}')]
    answer = answered(Message("assistant", said), value=Plan(name=SECRET))
    received = await across(hooked(on_output=redacts_secret), answer)
    assert received.agent_response.text == '{"name": "[X]"}'
    assert not holds(received, SECRET)


async def test_an_allowed_answer_loses_its_raw_payload():
    answer = answered(Message("assistant", ["Done."]), raw_representation=SECRET)
    assert not holds(await across(hooked(on_output=allows), answer), SECRET)


async def test_guards_get_the_nodes_tags_and_know_which_message_is_the_last():
    seen = []
    guard = hooked(on_output=lambda output, run: seen.append((output.final, run.tags["shop"])))
    answer = answered(Message("assistant", ["Wait."]), Message("assistant", ["Done."]))
    await across(guard, answer, tags={"shop": "s"})
    assert seen == [(False, "s"), (True, "s")]


def test_a_node_takes_a_bus():
    with pytest.raises(ConfigError, match="takes a Bus"):
        GuardNode([hooked(on_input=allows)])
