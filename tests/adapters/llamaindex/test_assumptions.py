"""What the adapter relies on and LlamaIndex does not document, each shown without the adapter.

The last tests show what docs/frameworks/llamaindex.md says that the adapter does not cover.
"""

import asyncio
import copy
import warnings
from contextvars import ContextVar

import pytest
from llama_index.core.agent.workflow import AgentWorkflow, FunctionAgent, ReActAgent
from llama_index.core.agent.workflow import workflow_events as events
from llama_index.core.instrumentation import get_dispatcher
from llama_index.core.instrumentation.event_handlers import BaseEventHandler
from llama_index.core.llms import MockFunctionCallingLLM
from llama_index.core.query_engine import CustomQueryEngine
from llama_index.core.tools import FunctionTool, QueryEngineTool
from llama_index.llms.openai import OpenAIResponses
from pydantic import BaseModel
from workflows import Context, step
from workflows.runtime.types.results import WaitingForEvent
from workflows.utils import get_steps_from_class

from guardbus import ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import Tools, hooked
from guardbus_guards import PII

from .support import SMALL, guard, new_memory, scripted, stored

pytestmark = pytest.mark.anyio

STEPS = {"init_run", "setup_agent", "run_agent_step", "parse_agent_output", "call_tool"}
STEPS |= {"aggregate_tool_results"}


@pytest.mark.parametrize("kind", [FunctionAgent, ReActAgent, AgentWorkflow])
def test_every_agent_has_the_same_six_steps(kind):
    assert (set(get_steps_from_class(kind)), vars(kind)["_step_functions"]) == (STEPS, {})


async def test_a_copy_in_a_subclass_runs_that_classs_steps_with_the_callers_variables():
    variable, seen = ContextVar("variable"), []

    class Noting(FunctionAgent):
        @step
        async def call_tool(self, ctx: Context, ev: events.ToolCall) -> events.ToolCallResult:
            seen.append(variable.get())
            return await agent.call_tool(copy.copy(ctx), ev)

    agent, _ = scripted([SMALL, "Done."] * 2, tools=Tools().all)
    await agent.run("Once.")
    changed = copy.copy(agent)
    object.__setattr__(changed, "__class__", Noting)
    variable.set("set")
    assert (str(await changed.run("Twice.")), seen) == ("Done.", ["set"])


async def test_a_workflow_calls_take_step_and_not_its_agents_steps():
    seen = []

    class Noting(FunctionAgent):
        async def take_step(self, *given):
            seen.append("take_step")
            return await super().take_step(*given)

        @step
        async def call_tool(self, ctx: Context, ev: events.ToolCall) -> events.ToolCallResult:
            seen.append("call_tool")

    tools = Tools()
    await AgentWorkflow([scripted([SMALL, "Done."], Noting, tools=tools.all)[0]]).run("Go.")
    assert (seen, tools.ran) == (["take_step"] * 2, [("refund", 420)])


async def test_a_runs_state_is_in_the_store_and_its_calls_reach_the_memory_only_at_the_end():
    memory = new_memory()
    agent, _ = scripted([SMALL, ConnectionError()], tools=Tools().all)
    handler = AgentWorkflow([agent]).run("Go.", memory=memory)
    with pytest.raises(ConnectionError):
        await handler
    get = handler.ctx.store.get
    found = [await get(key) for key in ("memory", "user_msg_str", "current_agent_name")]
    assert (found, await get("num_tool_calls")) == ([memory, "Go.", agent.name], 1)
    assert [len(await get(key)) for key in ("scratchpad", "current_tool_calls")] == [2, 1]
    assert [entry.text for entry in stored(memory)] == ["Go."]


async def test_a_tool_gets_arguments_as_they_came_and_its_exception_is_in_its_output():
    tools, calls = Tools(), [ToolCall("refund", {"amount": "840"}), ToolCall("broken")]
    result = await scripted([*calls, "Done."], tools=tools.all)[0].run("Go.")
    assert tools.ran[0] == ("refund", "840")
    assert isinstance(result.tool_calls[1].tool_output.exception, RuntimeError)


def test_a_blocking_function_is_wrapped_by_the_tools_own_module():
    wrapped = [FunctionTool.from_defaults(each).async_fn for each in (lambda: 1, Tools().all[0])]
    assert [each.__module__ == FunctionTool.__module__ for each in wrapped] == [True, False]


async def test_a_wait_for_an_event_is_an_exception():
    raised = asyncio.Event()

    async def wait(ctx: Context) -> None:
        try:
            await ctx.wait_for_event(events.AgentInput)
        except WaitingForEvent:
            raised.set()
            raise

    handler = scripted([ToolCall("wait")], tools=[wait])[0].run("Go.")
    await asyncio.wait_for(raised.wait(), 20)
    await handler.cancel_run()
    assert handler.ctx.to_dict(include_state=False)["is_running"]


async def test_awaiting_a_handler_goes_through_stop_event_result():
    handler, seen = scripted(["Hi."])[0].run("Hello."), []
    own = handler.stop_event_result
    handler.stop_event_result = lambda: seen.append(True) or own()
    assert (str(await handler), seen) == ("Hi.", [True])


async def test_an_error_in_the_call_for_structured_output_is_only_a_warning():
    class Typed(BaseModel):
        text: str

    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        result = await scripted(["Hi.", ConnectionError()], output_cls=Typed)[0].run("Hello.")
    assert (str(result), "structured output" in str(caught[-1].message)) == ("Hi.", True)


def test_a_conversation_to_continue_is_kept_in_a_private_attribute():
    llm = OpenAIResponses(api_base="http://127.0.0.1:1", api_key="none", previous_response_id="r")
    assert llm._previous_response_id == "r"


async def test_instrumentation_sees_the_raw_reply_and_cannot_stop_it(monkeypatch):
    seen = []

    class Handler(BaseEventHandler):
        def handle(self, event, **_):
            seen.append(event)
            raise RuntimeError

    monkeypatch.setattr(get_dispatcher(), "event_handlers", [Handler()])
    reply = lambda messages, **_: events.ChatMessage(role="assistant", content=ADDRESS)  # noqa: E731
    agent = FunctionAgent(llm=MockFunctionCallingLLM(response_generator=reply))
    assert str(await guard(agent, PII()).run("Hello.")) == "[EMAIL]"
    assert holds(seen, ADDRESS)


async def test_a_query_engines_own_model_call_is_not_guarded_but_its_result_is():
    inner, inner_model = scripted([f"It is {ADDRESS}."])

    class Engine(CustomQueryEngine):
        def custom_query(self, query_str): ...

        async def acustom_query(self, query_str):
            return (await inner.llm.achat([events.ChatMessage(content=query_str)])).message.content

    calls, tool = [], QueryEngineTool.from_defaults(Engine(), name="ask")
    agent, model = scripted([ToolCall("ask", {"input": "Who?"}), "Done."], tools=[tool])
    notes = hooked(before_model=lambda call, run: calls.append(call))
    result = await guard(agent, PII(), notes).run("Who is it?")
    assert (len(calls), len(inner_model.requests)) == (2, 1)
    assert model.requests[1][-1].text == "It is [EMAIL]."
    assert not holds(result, ADDRESS)
