"""What the adapter relies on the SDK to do. If an upgrade breaks one, look there first."""

import asyncio
import copy
import gc

import pytest
from agents import (
    Agent,
    AgentsException,
    FunctionTool,
    Model,
    RunConfig,
    Runner,
    RunState,
    ToolOriginType,
    ToolsToFinalOutputResult,
    UserError,
    function_tool,
    handoff,
)
from agents.tool import get_function_tool_origin, set_function_tool_failure_error_function

from .support import Script, Session, Shop, call, go, outputs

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
