"""What the adapter relies on the SDK to do. If an upgrade breaks one, look there first."""

import asyncio
import copy
import gc
import json

import httpx2
import pytest
from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    ItemHelpers,
    Model,
    OpenAIResponsesModel,
    RunConfig,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    ToolOriginType,
    ToolOutputGuardrail,
    ToolsToFinalOutputResult,
    UserError,
    function_tool,
    handoff,
)
from agents.agent_tool_input import default_tool_input_builder
from agents.function_schema import function_schema
from agents.mcp import MCPUtil
from agents.memory.session import await_session_mutation
from agents.models.chatcmpl_converter import Converter
from agents.models.fake_id import FAKE_RESPONSES_ID
from agents.tool import (
    default_tool_timeout_error_message,
    get_function_tool_origin,
    invoke_function_tool,
    maybe_invoke_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext
from mcp.types import CallToolResult, Tool
from openai import AsyncOpenAI
from openai.types.chat import ChatCompletionMessage
from pydantic import BaseModel

from .support import Script, Session, Shop, call, go, outputs, say

pytestmark = pytest.mark.anyio


async def test_input_is_stored_before_the_model_is_called(streamed):
    session = Session()

    with pytest.raises(OSError, match="down"):
        await go(Runner, Shop(OSError("down")).agent, streamed=streamed, session=session)

    assert session.items == [{"role": "user", "content": "Hi"}]


async def test_a_run_that_is_cancelled_at_once_drops_a_coroutine_without_any_guard():
    """When this fails, the contract suite can stop ignoring the warning."""

    async def cancel_at_once():
        task = asyncio.create_task(Runner.run(Shop("Done.").agent, "Hi"))
        await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
        del task
        await asyncio.sleep(0)
        gc.collect()

    with pytest.warns(RuntimeWarning, match="'run_single_turn' was never awaited"):
        await cancel_at_once()


async def test_the_sdks_exceptions_carry_the_run_so_far():
    shop = Shop(call("refund", amount=1), AgentsException())

    with pytest.raises(AgentsException) as raised:
        await go(Runner, shop.agent)

    assert [item.type for item in raised.value.run_data.new_items] == [
        "tool_call_item",
        "tool_call_output_item",
    ]


async def test_a_copy_of_a_tool_can_raise_while_the_tool_itself_reports():
    @function_tool
    def broken() -> str:
        raise KeyError("gone")

    raising = set_function_tool_failure_error_function(copy.copy(broken), None)
    model = Script(call("broken"), call("broken"), "Done.")

    with pytest.raises(UserError, match="gone"):
        await go(Runner, Agent("A", model=model, tools=[raising]))
    assert (await go(Runner, Agent("A", model=model, tools=[broken]))).final_output == "Done."


def test_a_copy_rebinds_only_an_invoker_that_reports_errors():
    decorated, raw = Shop().agent.tools[0], FunctionTool("raw", "", {}, asyncio.sleep)

    assert copy.copy(decorated).on_invoke_tool is not decorated.on_invoke_tool
    assert copy.copy(raw).on_invoke_tool is raw.on_invoke_tool


def test_an_agent_as_a_tool_says_so():
    assert (
        get_function_tool_origin(Agent("A").as_tool("a", "")).type is ToolOriginType.AGENT_AS_TOOL
    )


async def test_approval_is_asked_about_once_for_each_call(streamed):
    asked = []

    async def policy(context, args, call_id):
        asked.append(call_id)
        return True

    shop = Shop(call("refund", amount=1), "Done.", tool_options={"needs_approval": policy})

    paused = await go(Runner, shop.agent, streamed=streamed)
    paused = await go(Runner, shop.agent, paused.to_state(), streamed=streamed)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    await go(Runner, shop.agent, state, streamed=streamed)

    assert (len(asked), shop.refunds) == (1, [1])


async def test_arguments_that_are_not_an_object_pause_without_the_policy_being_asked():
    shop = Shop(call("refund", ""), tool_options={"needs_approval": lambda *_: False})

    assert (await go(Runner, shop.agent)).interruptions


async def test_a_state_resumes_on_its_own_agents_whichever_is_passed():
    shop = Shop(call("refund", amount=1), "Done.", tool_options={"needs_approval": True})
    paused = await go(Runner, shop.agent)
    state = paused.to_state()
    state.approve(paused.interruptions[0])

    assert (await go(Runner, Agent("Other", model=Script()), state)).last_agent is shop.agent


async def test_a_state_finds_an_agent_behind_a_handoff_that_is_disabled():
    shop = Shop(call("refund", amount=1), tool_options={"needs_approval": True})
    saved = (await go(Runner, shop.agent)).to_state().to_json()
    root = Agent("Root", handoffs=[handoff(shop.agent, is_enabled=False)])

    assert (await RunState.from_json(root, saved)).get_interruptions()[0].agent is shop.agent


async def test_the_tools_that_run_are_those_that_get_all_tools_lists(streamed):
    shop, agent = Shop(), Agent("A", model=Script(call("refund", amount=1), "Done."))
    agent.get_all_tools = shop.agent.get_all_tools

    await go(Runner, agent, streamed=streamed)

    assert shop.refunds == [1]


async def test_a_registered_class_counts_as_a_model():
    @Model.register
    class Proxy:
        def __getattr__(self, name):
            return getattr(model, name)

    model = Script("Hi.")

    assert (await go(Runner, Agent("A"), run_config=RunConfig(model=Proxy()))).final_output == "Hi."


async def test_a_result_changed_in_tool_use_behavior_is_what_is_stored(streamed):
    def behavior(context, results):
        results[0].run_item.raw_item = {**results[0].run_item.raw_item, "output": "changed"}
        return ToolsToFinalOutputResult(True, "Done.")

    shop, session = Shop(call("refund", amount=1), tool_use_behavior=behavior), Session()

    await go(Runner, shop.agent, streamed=streamed, session=session)

    assert outputs(session.items) == ["changed"]


async def test_a_state_can_become_one_of_a_subclass_and_a_result_can_be_copied():
    shop = Shop(call("refund", amount=1), "Done.", tool_options={"needs_approval": True})
    paused = await go(Runner, shop.agent)
    duplicate = object.__new__(type(paused))
    vars(duplicate).update(vars(paused))
    state = duplicate.to_state()
    state.__class__ = type("Marked", (RunState,), {})
    state.approve(duplicate.interruptions[0])

    assert (await go(Runner, shop.agent, state)).final_output == "Done."


async def test_a_tool_can_be_copied_through_its_dict():
    shop = Shop(call("refund", amount=1), "Done.")
    duplicate = object.__new__(FunctionTool)
    vars(duplicate).update(vars(shop.agent.tools[0]))

    await go(Runner, shop.agent.clone(tools=[duplicate]))

    assert shop.refunds == [1]


def test_signed_reasoning_is_kept_in_provider_data():
    blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}]
    message = ChatCompletionMessage(role="assistant", content="Hi.", thinking_blocks=blocks)

    assert Converter.message_to_output_items(message)[0].provider_data["thinking_blocks"] == blocks


async def test_a_second_rejection_replaces_the_message_of_the_first():
    shop = Shop(call("refund", amount=1), "Done.", tool_options={"needs_approval": True})
    state = (await go(Runner, shop.agent)).to_state()
    for message in ("First.", "Second."):
        state.reject(state.get_interruptions()[0], rejection_message=message)

    await go(Runner, shop.agent, state)

    assert shop.model.tool_outputs == ["Second."]


async def test_a_handoffs_result_is_what_its_get_transfer_message_gives():
    model = Script(call("transfer_to_b"), "Done.")
    transfer = handoff(Agent("B", model=model))
    vars(transfer)["get_transfer_message"] = lambda agent: "Mine."

    await go(Runner, Agent("A", model=model, handoffs=[transfer]))

    assert model.tool_outputs == ["Mine."]


async def test_the_session_is_read_before_the_first_model_call_and_not_on_resuming(streamed):
    class Counting(Session):
        async def get_items(self, limit=None):
            reads.append(len(shop.model.calls))
            return await super().get_items(limit)

    shop = Shop(call("refund", amount=1), "Done.", tool_options={"needs_approval": True})
    reads, session = [], Counting([{"role": "user", "content": "Earlier."}])
    paused = await go(Runner, shop.agent, streamed=streamed, session=session)
    state = paused.to_state()
    state.approve(paused.interruptions[0])
    session.items[0] = {"role": "user", "content": "Changed."}

    await go(Runner, shop.agent, state, streamed=streamed, session=session)

    assert (reads[0], shop.model.last_call.input[0]["content"]) == (0, "Earlier.")


async def test_a_decorated_tool_shows_its_function_and_the_model_of_its_arguments():
    tool = Shop().agent.tools[0]
    schema = function_schema(tool.__wrapped__, use_docstring_info=False)

    assert schema.params_json_schema == tool.params_json_schema
    assert schema.params_pydantic_model.model_validate_json('{"amount": "7"}').amount == 7


async def test_the_sdks_helpers_time_a_tool_and_word_its_failures():
    @function_tool(timeout=0.01, failure_error_function=lambda context, error: f"Oh: {error}")
    async def slow() -> str:
        await asyncio.Event().wait()

    context = ToolContext(None, tool_name="slow", tool_call_id="c", tool_arguments="{}")
    given = {"function_tool": slow, "context": context}

    assert await invoke_function_tool(**given, arguments="{}") == (
        default_tool_timeout_error_message(tool_name="slow", timeout_seconds=0.01)
    )
    error = ValueError("no")
    assert await maybe_invoke_function_tool_failure_error_function(**given, error=error) == "Oh: no"


async def test_a_value_is_printed_unless_all_of_it_is_content_parts():
    def output(value):
        return ItemHelpers.tool_call_output_item(call("any"), value)["output"]

    part = {"type": "text", "text": "Hi."}

    assert output(part) == output([part]) == [{"type": "input_text", "text": "Hi."}]
    assert output([part, b"7"]) == str([part, b"7"])


async def test_an_mcp_tool_leaves_its_custom_data_on_the_context_that_it_is_given():
    class Server:
        name, use_structured_content, tool_meta_resolver = "crm", False, None
        custom_data_extractor = staticmethod(lambda result: {"rows": 1})

        async def call_tool(self, name, arguments, meta=None):
            return CallToolResult(content=[])

    context = ToolContext(None, tool_name="find", tool_call_id="c", tool_arguments="{}")

    await MCPUtil.invoke_mcp_tool(Server(), Tool(name="find", input_schema={}), context, "{}")

    assert {"rows": 1} in vars(context).values()


async def test_a_final_output_from_a_tool_is_printed_unless_the_agent_has_an_output_type():
    @function_tool
    def count() -> list[int]:
        return [1]

    for output_type, final in [(None, "[1]"), (list[int], [1])]:
        options = {"output_type": output_type, "tool_use_behavior": "stop_on_first_tool"}
        agent = Agent("A", model=Script(call("count")), tools=[count], **options)
        assert (await go(Runner, agent)).final_output == final


async def test_a_guardrails_rejection_is_exempt_from_a_tools_output_type():
    class Receipt(BaseModel):
        total: int

    @function_tool(output_type=Receipt)
    def pay() -> Receipt:
        return Receipt(total=1)

    rejects = ToolOutputGuardrail(lambda data: ToolGuardrailFunctionOutput.reject_content("No."))
    pay.tool_output_guardrails, model = [rejects], Script(call("pay"), "Done.")

    await go(Runner, Agent("A", model=model, tools=[pay]))

    assert "No." in model.tool_outputs[0]


async def test_an_agent_as_a_tool_builds_its_input_on_every_call_and_on_resuming():
    def build(request):
        built.append(default_tool_input_builder(request))
        return "Go"

    shop = Shop(call("refund", amount=1), "Ok.", tool_options={"needs_approval": True})
    built, tool = [], shop.agent.as_tool("shop", "", input_builder=build)
    boss = Agent("Boss", model=Script(call("shop", input="Go"), "Done."), tools=[tool])
    state = (await go(Runner, boss)).to_state()
    state.approve(state.get_interruptions()[0])

    await go(Runner, boss, state)

    assert (len(built), shop.refunds) == (2, [1])


async def test_await_session_mutation_holds_a_cancellation_until_the_work_is_done():
    done = []

    async def write():
        task.cancel()
        await asyncio.sleep(0.001)
        done.append(True)

    task = asyncio.create_task(await_session_mutation(write()))
    await asyncio.wait([task])

    assert (task.cancelled(), done) == (True, [True])


async def test_the_responses_api_gets_no_placeholder_id_and_no_reasoning_with_provider_data():
    def reply(request):
        sent.append(json.loads(request.content)["input"])
        return httpx2.Response(200, json={"id": "r", "output": [say("Hi.").model_dump()]})

    thought = {"type": "reasoning", "id": "rs_1", "summary": [], "provider_data": {"model": "m"}}
    said = {"type": "message", "role": "assistant", "content": "Hm."}
    sent, http = [], httpx2.AsyncClient(transport=httpx2.MockTransport(reply))
    async with AsyncOpenAI(api_key="-", base_url="http://127.0.0.1:9", http_client=http) as client:
        agent = Agent("A", model=OpenAIResponsesModel("m", client))
        await go(Runner, agent, [thought, {**said, "id": FAKE_RESPONSES_ID}])

    assert sent == [[said]]
