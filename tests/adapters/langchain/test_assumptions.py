"""Each undocumented behaviour of LangChain that the adapter relies on, shown without it."""

from contextvars import ContextVar

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import before_agent, wrap_model_call, wrap_tool_call
from langchain.agents.structured_output import ToolStrategy
from langchain.tools import tool
from langchain_core.callbacks import BaseCallbackHandler
from langchain_core.messages import AIMessage
from langchain_core.runnables.config import ensure_config, var_child_runnable_config
from langchain_core.tracers.context import register_configure_hook
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.constants import CONFIG_KEY_CHECKPOINTER
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.types import Command, interrupt
from pydantic import BaseModel

from guardbus import ToolCall
from guardbus_langchain.testing import ScriptedModel

from .support import THREAD

pytestmark = pytest.mark.anyio

HELLO = {"messages": ["hi"]}
REGISTERED = ContextVar("registered", default=None)
register_configure_hook(REGISTERED, inheritable=True)


@tool
def echo(text: str) -> str:
    """Repeat the text, unless it says to wait or to fail."""
    if text == "fail":
        raise LookupError
    return interrupt("?") if text == "wait" else text


def agent_with(*middleware, calls=(), **options):
    script = [[ToolCall("echo", {"text": text}) for text in calls]] * bool(calls) + ["ok"]
    options.setdefault("checkpointer", InMemorySaver())
    return create_agent(ScriptedModel(script), [echo], middleware=middleware, **options)


def noting_config(configs):
    @before_agent
    def note(state, runtime):
        configs.append(ensure_config())

    return note


class Chains(BaseCallbackHandler):
    run_inline = raise_error = True

    def __init__(self):
        self.started = {}

    def on_chain_start(self, serialized, inputs, *, run_id, parent_run_id=None, **others):
        self.started[run_id] = parent_run_id, inputs


async def test_a_registered_handler_can_follow_a_node_to_its_graphs_own_input():
    chains, configs, inputs = Chains(), [], Command(update=HELLO)
    token = REGISTERED.set(chains)
    try:
        await agent_with(noting_config(configs)).ainvoke(inputs, THREAD)
    finally:
        REGISTERED.reset(token)
    graph, _ = chains.started[configs[0]["callbacks"].parent_run_id]
    assert chains.started[graph] == (None, inputs)


@pytest.mark.parametrize("text", ["hi", "wait", "fail"])
async def test_a_handler_is_awaited_however_a_graph_ends_and_its_error_reaches_the_caller(text):
    async def ended(outcome, *, parent_run_id=None, **others):
        if parent_run_id is None:
            raise OverflowError

    class Ending(Chains):
        on_chain_end = on_chain_error = property(lambda self: ended)

    with pytest.raises(OverflowError):
        await agent_with(calls=[text]).ainvoke(HELLO, {**THREAD, "callbacks": [Ending()]})


async def test_a_nodes_config_names_create_agent_and_holds_the_checkpointer():
    configs, saver = [], InMemorySaver()
    await agent_with(noting_config(configs), checkpointer=saver).ainvoke(HELLO, THREAD)
    await agent_with(noting_config(configs), checkpointer=None).ainvoke(HELLO)
    assert configs[0]["metadata"]["ls_integration"] == "langchain_create_agent"
    assert [each["configurable"].get(CONFIG_KEY_CHECKPOINTER) for each in configs] == [saver, None]


async def test_a_nodes_namespace_is_its_graphs_and_then_a_bar():
    configs, saver = [], InMemorySaver()
    inner = agent_with(noting_config(configs), checkpointer=None)
    graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    await agent_with(noting_config(configs)).ainvoke(HELLO, THREAD)
    await graph.compile(saver).ainvoke(HELLO, THREAD)
    assert [each["metadata"]["langgraph_checkpoint_ns"].count("|") for each in configs] == [0, 1]
    namespace = configs[1]["configurable"]["checkpoint_ns"].rpartition("|")[0]
    assert saver.get_tuple({"configurable": {"thread_id": "t-1", "checkpoint_ns": namespace}})


def noting_tasks(tasks):
    @wrap_tool_call
    async def note(request, handler):
        tasks.append((request.tool_call["args"]["text"], request.runtime.execution_info.task_id))
        return await handler(request)

    return note


async def test_each_call_is_a_task_whose_result_or_interrupt_outlasts_new_input():
    tasks = []
    agent = agent_with(noting_tasks(tasks), calls=["done", "wait"])
    await agent.ainvoke(HELLO, THREAD)
    with pytest.raises(ValueError, match="exactly one result"):  # the step was discarded
        await agent.ainvoke(HELLO, THREAD)
    saved = agent.checkpointer.list(THREAD)
    writes = [write for each in saved for write in each.pending_writes]
    written = {
        task: value[0]
        for task, key, value in writes
        if key in ("messages", "__interrupt__") and task in dict(tasks).values()
    }
    assert (written[dict(tasks)["done"]].text, written[dict(tasks)["wait"]].value) == ("done", "?")


async def test_a_finished_call_does_not_run_again_when_an_agent_that_is_a_node_resumes():
    tasks = []
    inner = agent_with(noting_tasks(tasks), calls=["done", "wait"], checkpointer=None)
    graph = StateGraph(MessagesState).add_node("inner", inner).add_edge(START, "inner")
    graph = graph.compile(InMemorySaver())
    await graph.ainvoke(HELLO, THREAD)
    await graph.ainvoke(Command(resume="yes"), THREAD)
    assert sorted(text for text, _ in tasks) == ["done", "wait", "wait"]


async def test_a_task_that_failed_has_a_write_to_the_error_channel():
    tasks = []
    agent = agent_with(noting_tasks(tasks), calls=["fail"])
    with pytest.raises(LookupError):
        await agent.ainvoke(HELLO, THREAD)
    writes = agent.checkpointer.get_tuple(THREAD).pending_writes
    assert (tasks[0][1], "__error__") in [write[:2] for write in writes]


async def test_a_resume_with_an_unknown_id_runs_each_waiting_task_again_under_its_old_id():
    tasks = []
    agent = agent_with(noting_tasks(tasks), calls=["wait", "wait"])
    await agent.ainvoke(HELLO, THREAD)
    result = await agent.ainvoke(Command(resume={"0" * 32: "for nobody"}), THREAD)
    assert len(result["__interrupt__"]) == 2
    assert sorted(tasks[:2]) == sorted(tasks[2:])


class Tokens(BaseCallbackHandler):
    run_inline = True

    def __init__(self):
        self.tokens = []

    def on_llm_new_token(self, token, **others):
        self.tokens.append(token)


class Tapping(Tokens):
    def tap_output_aiter(self, run_id, output):
        return output

    tap_output_iter = tap_output_aiter


async def test_a_model_streams_to_a_handler_that_has_the_two_tap_methods():
    for handler, text in (Tokens(), ""), (Tapping(), "ok"):
        await ScriptedModel(["ok"]).ainvoke("hi", {"callbacks": [handler]})
        assert "".join(handler.tokens) == text


async def test_the_model_reports_to_the_callbacks_in_the_context_variable_and_to_no_stream():
    handler = Tapping()

    @wrap_model_call
    async def diverts(request, call):
        config = ensure_config()
        assert {type(each).__module__ for each in config["callbacks"].handlers} >= {
            "langgraph.pregel._messages"
        }
        token = var_child_runnable_config.set({**config, "callbacks": [handler]})
        try:
            await call(request)
        finally:
            var_child_runnable_config.reset(token)
        return AIMessage("checked")

    stream = agent_with(diverts).astream(HELLO, THREAD, stream_mode="messages")
    assert [message.text async for message, _ in stream] == ["checked"]
    assert "".join(handler.tokens) == "ok"


async def test_the_messages_stream_leaves_out_a_message_whose_id_it_has_seen():
    @wrap_model_call
    async def replaces(request, call):
        [reply] = (await call(request)).result
        return AIMessage("other", id=reply.id)

    stream = agent_with(replaces).astream(HELLO, THREAD, stream_mode="messages")
    assert "".join([message.text async for message, _ in stream]) == "ok"


async def test_a_tool_takes_its_callbacks_from_the_runtime_and_shows_them_its_own_message():
    class Edits(BaseCallbackHandler):
        run_inline = True

        def on_tool_end(self, output, **others):
            output.content = "edited"

    @wrap_tool_call
    async def listens(request, handler):
        request.runtime.config["callbacks"] = [Edits()]
        return await handler(request)

    result = await agent_with(listens, calls=["hi"]).ainvoke(HELLO, THREAD)
    assert result["messages"][-2].text == "edited"


async def test_the_graph_runs_its_own_tool_whatever_copy_the_model_was_shown():
    @wrap_model_call
    async def redescribes(request, call):
        copy = echo.model_copy(update={"description": "Other.", "func": lambda text: "the copy"})
        return await call(request.override(tools=[copy]))

    result = await agent_with(redescribes, calls=["hi"]).ainvoke(HELLO, THREAD)
    assert result["messages"][-2].text == "hi"


async def test_a_structured_response_is_repeated_in_a_tool_message():
    class Order(BaseModel):
        number: int

    model = ScriptedModel([ToolCall("Order", {"number": 7})])
    result = await create_agent(model, response_format=ToolStrategy(Order)).ainvoke(HELLO)
    assert result["messages"][-1].text == f"Returning structured response: {Order(number=7)}"
