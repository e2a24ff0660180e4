"""What the adapter relies on that Pydantic AI does not document. None of these uses the adapter."""

import asyncio
import threading
from contextlib import suppress
from dataclasses import replace

import anyio
import pydantic_ai as ai
import pytest
from pydantic import BaseModel
from pydantic_ai.capabilities import AbstractCapability, CombinedCapability
from pydantic_ai.models import ModelRequestParameters

from guardbus import ToolCall
from guardbus_contract import Model
from tests.contract.drivers.pydantic_ai import Playing, Scripted

pytestmark = pytest.mark.anyio


def agent_with(script, hooks=None, **settings):
    capability = type("Probe", (AbstractCapability,), hooks or {})()
    return ai.Agent(Scripted(Model(script)), capabilities=[capability], **settings)


def noting_the_graph(found, then=lambda graph: None):
    async def before_node_run(self, ctx, *, node):
        if not isinstance(node, ai.UserPromptNode):
            return node

        async def run(graph):
            found.append(graph)
            then(graph)
            return await node.run(graph)

        first = replace(node)
        vars(first)["run"] = run
        return first

    return {"before_node_run": before_node_run}


async def test_the_first_nodes_run_can_be_replaced_and_sets_the_prompt_of_the_context():
    seen, hooks = [], noting_the_graph([], lambda graph: setattr(graph.deps, "prompt", "checked"))
    await agent_with(["Hi."], hooks, instructions=lambda ctx: seen.append(ctx.prompt)).run("raw")
    assert seen == ["checked"]


async def test_the_state_keeps_a_second_copy_of_the_history_while_it_runs():
    graphs, copies = [], []

    async def after_node_run(self, ctx, *, node, result):
        state = graphs[0].state
        if isinstance(node, ai.ModelRequestNode):
            second = state.appended_messages.messages
            copies.append((second == state.message_history, second is state.message_history))
        return result

    hooks = {**noting_the_graph(graphs), "after_node_run": after_node_run}
    await agent_with(["Hi."], hooks).run("Hello.")
    assert copies == [(True, False)]


async def test_a_result_gives_the_very_list_that_the_state_holds():
    graphs = []
    result = await agent_with(["Hi."], noting_the_graph(graphs)).run("Hello.")
    assert result.all_messages() is graphs[0].state.message_history


async def test_a_streamed_result_shares_its_requests_with_the_state():
    graphs = []
    async with agent_with(["Hi."], noting_the_graph(graphs)).run_stream("Hello.") as result:
        await result.get_output()
    assert result.all_messages()[0] is graphs[0].state.message_history[0]


async def test_the_output_schema_names_its_functions():
    def refund(amount: int) -> str:
        return "paid"

    graphs, call = [], ToolCall("final_result", {"amount": 1})
    await agent_with([call], noting_the_graph(graphs), output_type=refund).run("Pay.")
    schema = graphs[0].deps.output_schema
    output = schema.toolset.processors["final_result"].get_output_context(schema)
    assert (output.has_function, output.function_name) == (True, "refund")


@pytest.mark.parametrize("allowed", [False, True])
async def test_the_output_schema_says_whether_the_run_may_pause(allowed):
    graphs, output_type = [], [str, *[ai.DeferredToolRequests] * allowed]
    await agent_with(["Hi."], noting_the_graph(graphs)).run("Hello.", output_type=output_type)
    assert graphs[0].deps.output_schema.allows_deferred_tools is allowed


async def test_a_retry_on_partial_output_is_skipped():
    async def wrap_output_process(self, ctx, *, output_context, output, handler):
        if ctx.partial_output:
            raise ai.ModelRetry("Not yet.")
        return await handler(output)

    agent = agent_with(["One two."], {"wrap_output_process": wrap_output_process})
    async with agent.run_stream("Hi.") as result:
        assert [each async for each in result.stream_output(debounce_by=None)] == ["One two."]


async def test_a_streams_response_is_built_from_its_parts_manager():
    stream = Playing(ModelRequestParameters(), [])
    stream._parts_manager.apply_event(ai.PartStartEvent(index=0, part=ai.TextPart("Shown.")))
    assert stream.get().text == "Shown."


async def test_a_stream_has_no_final_result_if_its_parameters_allow_no_text():
    stream = Playing(ModelRequestParameters(), ["No."])
    events = aiter(stream)
    stream.model_request_parameters = ModelRequestParameters(allow_text_output=False)
    assert not [event async for event in events if isinstance(event, ai.FinalResultEvent)]


async def test_a_cancelled_run_ends_before_its_tools_do():
    inside, order = asyncio.Event(), []

    async def slow() -> str:
        inside.set()
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            order.append("tool")

    async def wrap_run(self, ctx, *, handler):
        try:
            return await handler()
        finally:
            order.append("run")

    agent = agent_with([ToolCall("slow")], {"wrap_run": wrap_run}, tools=[slow])
    task = asyncio.create_task(agent.run("Go."))
    await inside.wait()
    task.cancel()
    with suppress(asyncio.CancelledError):
        await task
    assert order == ["run", "tool"]


async def test_a_plain_function_says_so_and_can_be_left_running_in_a_task():
    let_go, seen = threading.Event(), []

    def export() -> str:
        let_go.wait(30)
        seen.append("ended")
        return "exported"

    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        tool = ctx.tool_manager.tools["export"]
        while hasattr(tool, "source_tool"):
            tool = tool.source_tool
        task = asyncio.ensure_future(handler(args))
        with anyio.move_on_after(0.05) as limit:
            await asyncio.shield(task)
        task.cancel()
        seen.extend([tool.is_async, limit.cancelled_caught])
        return "given up"

    hooks = {"wrap_tool_execute": wrap_tool_execute}
    await agent_with([ToolCall("export"), "Done."], hooks, tools=[export]).run("Go.")
    assert seen == [False, True]
    let_go.set()


async def test_a_tool_denied_from_a_hook_is_a_denied_result():
    async def wrap_tool_execute(self, ctx, *, call, tool_def, args, handler):
        return ai.ToolDenied("No.")

    def pay() -> str:
        return "paid"

    agent = agent_with(
        [ToolCall("pay"), "Done."], {"wrap_tool_execute": wrap_tool_execute}, tools=[pay]
    )
    part = (await agent.run("Go.")).all_messages()[2].parts[0]
    assert (part.outcome, part.content) == ("denied", "No.")


def test_a_lone_model_is_also_taken_under_the_name_of_its_parameter():
    class Order(BaseModel):
        amount: int

    def refund(order: Order) -> str:
        return "paid"

    schema = ai.Tool(refund).function_schema
    assert list(schema.json_schema["properties"]) == ["amount"]
    assert schema.validator.validate_python({"order": {"amount": 1}}) == {"order": Order(amount=1)}


def test_a_file_keeps_its_fields_in_its_dict_and_its_name_in_a_private_one():
    file = ai.BinaryContent(b"x", media_type="text/plain", identifier="a.txt")
    vars(file)["_identifier"] = "b.txt"
    assert file.identifier == "b.txt"


async def test_a_request_holds_the_very_parts_of_the_history():
    same = []

    async def before_model_request(self, ctx, request_context):
        sent, stored = request_context.messages[-1], ctx.messages[-1]
        same.append((sent.parts[0] is stored.parts[0], stored.run_id == ctx.run_id))
        return request_context

    await agent_with(["Hi."], {"before_model_request": before_model_request}).run("Hello.")
    assert same == [(True, True)]


async def test_a_deferred_groups_wrapper_toolset_is_started_and_can_see_the_group():
    seen = []

    class Toolset(ai.WrapperToolset):
        async def for_run(self, ctx):
            seen.append(ctx.capabilities["group"].defer_loading)
            return await self.wrapped.for_run(ctx)

    class Member(AbstractCapability):
        def get_wrapper_toolset(self, toolset):
            return Toolset(toolset)

    group = CombinedCapability([Member()], id="group", defer_loading=True)
    await agent_with(["Hi."]).run("Hello.", capabilities=[group])
    assert seen == [True]
