"""Each behaviour of MAF that the adapter relies on, shown without the adapter."""

import asyncio
import copy
import sys
from pathlib import Path

import pytest
from agent_framework import (
    ChatResponse,
    ChatResponseUpdate,
    Content,
    ContextProvider,
    FunctionTool,
    MCPStdioTool,
    Message,
    chat_middleware,
    function_middleware,
    tool,
)

from guardbus import ToolCall
from guardbus_contract.support import SECRET, Tools

from .support import guarded, history, run

pytestmark = pytest.mark.anyio

SCRIPT = [ToolCall("refund", {"amount": "5"}), "Done."]


class Adds(ContextProvider):
    def __init__(self, name, log, *middleware):
        super().__init__(name)
        self.log, self.middleware = log, middleware

    async def before_run(self, *, context, **others):
        self.log.append(f"before {self.source_id}")
        context.extend_middleware(self.source_id, list(self.middleware))

    async def after_run(self, **others):
        self.log.append(f"after {self.source_id}")


async def test_the_last_provider_is_innermost_and_first_to_see_the_response(streamed):
    def noting(name):
        @chat_middleware
        async def note(context, call_next):
            log.append(name)
            await call_next()

        return note

    log = []
    providers = [Adds(name, log, noting(name)) for name in "ab"]
    await run(
        guarded(None, ["Hi."], context_providers=providers, others=[noting("agent")]),
        "hi",
        streamed,
    )
    assert log == ["before a", "before b", "agent", "a", "b", "after b", "after a"]


async def test_the_per_call_writer_stores_what_provider_middleware_leaves(streamed):
    @chat_middleware
    async def swaps(context, call_next):
        context.messages = [Message("user", ["swapped"])]
        await call_next()

    agent = guarded(None, ["Hi."], per_call=True, context_providers=[Adds("a", [], swaps)])
    session = agent.create_session()
    await run(agent, "hi", streamed, session=session)
    assert history(session)[0].text == "swapped"


async def test_an_exception_at_the_function_seam_is_absorbed_and_arguments_are_coerced(streamed):
    @function_middleware
    async def raises(context, call_next):
        seen.append(context.arguments)
        raise RuntimeError

    seen = []
    response, _ = await run(
        guarded(None, SCRIPT, tools=Tools().all, others=[raises]), "hi", streamed
    )
    assert (response.text, seen) == ("Done.", [{"amount": 5}])


async def test_an_exception_at_the_chat_seam_stores_nothing_not_even_a_tool_that_ran(streamed):
    agent = guarded(None, [SCRIPT[0], ConnectionError()], tools=Tools().all)
    session = agent.create_session()
    with pytest.raises(ConnectionError):
        await run(agent, "hi", streamed, session=session)
    assert history(session) == []


async def test_a_tools_value_is_serialised_by_its_to_dict_in_the_callers_task():
    class Value:
        def to_dict(self):
            return {"same task": asyncio.current_task() is caller}

    caller = asyncio.current_task()
    [content] = await FunctionTool(name="t", func=lambda: Value()).invoke()
    assert content.text == '{"same task": true}'


async def test_invocation_count_moves_only_when_the_body_is_entered():
    refund = tool(Tools().all[1])
    with pytest.raises(TypeError):
        await refund.invoke(arguments={"amount": "many"})
    assert refund.invocation_count == 0
    await refund.invoke(arguments={"amount": 1})
    assert refund.invocation_count == 1


def test_an_agent_as_a_tool_is_told_by_its_functions_name():
    assert guarded(None, []).as_tool(name="t").func.__qualname__.startswith("BaseAgent.as_tool.")


async def test_loaded_messages_carry_their_source(streamed):
    agent = guarded(None, ["Hi.", "Hi."])
    session = agent.create_session()
    for text in ("one", "two"):
        await run(agent, text, streamed, session=session)
    sources = [
        m.additional_properties.get("_attribution", {}).get("source_id")
        for m in agent.client.requests[1]
    ]
    assert sources == ["in_memory", "in_memory", None]


async def test_an_mcp_result_waits_in_the_metadata_and_is_stored_from_there():
    @function_middleware
    async def edits(context, call_next):
        await call_next()
        kept = context.metadata["_function_result_carrier"].additional_properties
        assert kept["_mcp_tool_result_host_payload"]["structuredContent"] == {"name": SECRET}
        kept["_mcp_tool_result_host_payload"] = "edited"

    server = str(Path(__file__).with_name("mcp_server.py"))
    async with MCPStdioTool(name="files", command=sys.executable, args=[server]) as files:
        agent = guarded(None, [ToolCall("dossier"), "Done."], tools=[files], others=[edits])
        [result] = (await agent.run("hi")).messages[1].contents
    assert result.additional_properties["_mcp_tool_result_host_payload"] == "edited"


@pytest.mark.parametrize(
    "part",
    [
        Content.from_text("Hi."),
        Message("user", ["Hi."], author_name="mira"),
        ChatResponse(messages=[Message("assistant", ["Hi."])], model="m"),
        ChatResponseUpdate(contents=[Content.from_text("Hi.")], model="m"),
    ],
    ids=lambda part: type(part).__name__,
)
def test_an_objects_dict_is_all_of_it(part):
    duplicate = object.__new__(type(part))
    duplicate.__dict__ = vars(part).copy()
    assert duplicate.to_dict() == part.to_dict()
    assert vars(duplicate) == vars(copy.copy(part))


async def test_a_result_is_one_object_in_the_next_request_and_in_the_response(streamed):
    @chat_middleware
    async def edits(context, call_next):
        if context.messages[-1].role == "tool":
            context.messages[-1].contents[0].result = "edited"
        await call_next()

    agent = guarded(None, SCRIPT, tools=Tools().all, others=[edits])
    response, _ = await run(agent, "hi", streamed)
    assert response.messages[1].contents[0].result == "edited"


async def test_the_real_tool_runs_whatever_the_request_offered(streamed):
    @chat_middleware
    async def swaps(context, call_next):
        context.options = {**context.options, "tools": [FunctionTool(name="refund")]}
        await call_next()

    tools = Tools()
    await run(guarded(None, SCRIPT, tools=tools.all, others=[swaps]), "hi", streamed)
    assert tools.ran == [("refund", 5)]


@pytest.mark.parametrize("declared", [True, False])
async def test_an_approved_call_waits_in_the_session_and_its_arguments_can_be_declared(declared):
    paid = []

    @tool(approval_mode="always_require")
    def refund(amount: int) -> str:
        paid.append(amount)
        return "paid"

    @function_middleware
    async def edits(context, call_next):
        if declared:
            context.metadata["original_arguments_for_messages"] = context.arguments
        context.arguments = {"amount": 2}
        await call_next()

    agent = guarded(None, SCRIPT, tools=[refund])
    agent.middleware = [edits]
    session = agent.create_session()
    [request] = (await agent.run("hi", session=session)).user_input_requests
    [waiting] = session.state["tool_approval"]["pending_approval_requests"]
    assert (waiting["id"], waiting["function_call"]["name"]) == (request.id, "refund")
    await agent.run(request.to_function_approval_response(True), session=session)
    assert paid == [2] * declared
