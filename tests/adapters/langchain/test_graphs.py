import pytest
from langchain.agents import create_agent
from langchain.tools import ToolRuntime, tool
from langchain_core.messages import AIMessage, ToolMessage
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolNode
from langgraph.types import Command, RetryPolicy

from guardbus import (
    ApprovalQueue,
    Ask,
    Bus,
    ConfigError,
    Denied,
    Deny,
    Guard,
    GuardFailed,
    Input,
    ToolCall,
    guard,
)
from guardbus_contract.support import Tools, crashes, hooked
from guardbus_guards import SpendCap, Tokens, ToolCalls
from guardbus_langchain import answer, denial, middleware
from guardbus_langchain.testing import ScriptedModel

from .support import NO, SECRET, Ends, Forbid, Redact, build, holds, run, stored, texts

pytestmark = pytest.mark.anyio


def lookup() -> str:
    """Look it up."""
    return SECRET


def as_tool(agent):
    @tool
    def delegate() -> str:
        """Ask the other agent."""
        return agent.invoke({"messages": ["go"]})["messages"][-1].text

    delegate.metadata = {"delegates": True}
    return delegate


def graph_of(**nodes):
    builder = StateGraph(MessagesState).add_sequence(list(nodes.items()))
    return builder.add_edge(START, next(iter(nodes))).compile(checkpointer=InMemorySaver())


@guard
def always_ask(call: ToolCall, run):
    return Ask("sure")


async def test_a_sub_agent_has_the_root_runs_tags_session_and_budget(mode):
    calls = []

    class Note(Guard):
        def before_tool(self, call, run):
            calls.append((call.delegates, run.parent is not None, run.session_id, run.tags["user"]))

    bus = Bus([Note(), SpendCap(2, meter=ToolCalls(), per="run")])
    script = [ToolCall("lookup"), ToolCall("lookup"), lambda messages: messages[-1].text]
    inner, _ = build(bus, script, [lookup], checkpointer=None)
    options = {"tags": {"user": "ada"}}
    outer, _ = build(bus, [ToolCall("delegate"), "ok"], [as_tool(inner)], options=options)
    await run(outer, "hi", mode)
    assert calls == [(True, False, "t-1", "ada"), *[(False, True, "t-1", "ada")] * 2]
    assert "spend_cap" in stored(outer)[2].text


async def test_a_guard_failure_in_a_sub_agent_stops_the_root_run(calling):
    @guard
    def broken(event: Input, run):
        raise ValueError

    inner, _ = build([broken], [], checkpointer=None)
    outer, _ = build([Ends()], [ToolCall("delegate"), "ok"], [as_tool(inner)])
    with pytest.raises(GuardFailed, match="broken"):
        await run(outer, "hi", calling)


async def test_an_agent_as_a_node_leaves_nothing_denied_in_the_parents_state(mode):
    ends = Ends()
    agent, _ = build([ends, Forbid("on_input")], ["fine"], checkpointer=None)
    graph = graph_of(agent=agent)
    assert denial((await run(graph, SECRET, mode)).result) == NO
    assert (await run(graph, "hi", mode)).reply == "fine"
    assert texts(stored(graph)) == ["[removed]", NO.message, "hi", "fine"]
    assert ends.outcomes == ["denied", "completed"]


async def test_an_agent_as_a_node_rewrites_the_parents_copy_and_streams_through_gates():
    agent, _ = build([Redact("on_input", "on_output")], [f"It is {SECRET}."], checkpointer=None)
    graph, config = graph_of(agent=agent), {"configurable": {"thread_id": "t-1"}}
    stream = graph.astream({"messages": [SECRET]}, config, stream_mode="messages", subgraphs=True)
    assert "".join([message.text async for _, (message, _) in stream]) == "It is [X]."
    assert texts(stored(graph)) == ["[X]", "It is [X]."]


async def test_an_agent_as_a_node_pauses_the_parent(calling):
    ends = Ends()
    bus = Bus([always_ask, ends], approver="pause", store=":memory:")
    graph = graph_of(agent=build(bus, [ToolCall("lookup"), "ok"], [lookup], checkpointer=None)[0])
    (request,) = (await run(graph, "hi", calling)).result["__interrupt__"]
    await run(graph, Command(resume=answer(request, True)), calling)
    assert texts(stored(graph))[2:] == [SECRET, "ok"]
    assert ends.outcomes == ["paused", "completed"]


async def test_a_handoff_is_checked_and_completes_the_run(calling):
    def transfer(runtime: ToolRuntime) -> Command:
        """Hand over."""
        note = ToolMessage(SECRET, tool_call_id=runtime.tool_call_id)
        messages = [*runtime.state["messages"], note]
        return Command(goto="second", update={"messages": messages}, graph=Command.PARENT)

    ends = Ends()
    bus = Bus([ends, Redact("after_tool")])
    first, _ = build(bus, [ToolCall("transfer")], [transfer], checkpointer=None)
    graph = graph_of(first=first, second=build(bus, ["ok"], checkpointer=None)[0])
    await run(graph, "hi", calling)
    assert texts(stored(graph)) == ["hi", "", "[X]", "ok"]
    assert ends.outcomes == ["completed", "completed"]


def plan(state):
    return {
        "messages": AIMessage(
            "", tool_calls=[{"name": "lookup", "args": {}, "id": id} for id in "ab"]
        )
    }


async def test_a_tool_node_guards_the_tools_of_a_graph_built_by_hand(mode):
    ends = Ends()
    bus = Bus([ends, Redact("after_tool"), SpendCap(1, meter=ToolCalls(), per="run")])
    graph = graph_of(plan=plan, tools=middleware(bus).tool_node([lookup]))
    got = await run(graph, "hi", mode)
    allowed, refused = sorted(texts(stored(graph))[2:])
    assert (allowed, "spend_cap" in refused) == ("[X]", True)
    assert not holds(got)
    assert (ends.starts, ends.outcomes) == (1, ["completed"])


async def test_a_halt_in_a_tool_node_is_raised():
    @guard
    def halt(call: ToolCall, run):
        return Deny("stop", halt=True)

    with pytest.raises(Denied):
        await run(graph_of(plan=plan, tools=middleware(Bus([halt])).tool_node([lookup])), "hi")


@pytest.mark.parametrize("needy", [Redact("on_output"), SpendCap(9, meter=Tokens(), per="run")])
def test_a_tool_node_refuses_a_guard_that_needs_more(needy):
    with pytest.raises(ConfigError, match=type(needy).__name__):
        middleware(Bus([needy])).tool_node([lookup])


async def test_a_tool_node_enforces_the_rest_of_a_guard_whose_other_hook_is_unchecked():
    guarded = middleware(Bus([Redact("on_input", "after_tool")]), unchecked=["on_input"])
    graph = graph_of(plan=plan, tools=guarded.tool_node([lookup]))
    await run(graph, "hi")
    assert texts(stored(graph))[2:] == ["[X]", "[X]"]


async def test_a_tool_node_withdraws_a_queued_request():
    bus = Bus([always_ask], approver=ApprovalQueue(), store=":memory:")
    graph = graph_of(plan=plan, tools=middleware(bus).tool_node([lookup]))
    await run(graph, "hi")
    assert ("approval_pending" in stored(graph)[-1].text, await bus.approvals.pending()) == (
        True,
        [],
    )


async def test_a_tool_node_refuses_to_pause():
    bus = Bus([always_ask], approver="pause", store=":memory:")
    with pytest.raises(ConfigError, match="inline approver"):
        await run(graph_of(plan=plan, tools=middleware(bus).tool_node([lookup])), "hi")


async def test_one_hook_of_the_middleware_alone_is_refused():
    node = ToolNode([lookup], awrap_tool_call=middleware(Bus([Ends()])).awrap_tool_call)
    with pytest.raises(ConfigError, match="tool_node"):
        await run(graph_of(plan=plan, tools=node), "hi")


@pytest.mark.parametrize("stop", [crashes, lambda *_: Deny("no", halt=True)])
async def test_a_nodes_retry_policy_does_not_repeat_a_run_that_the_guards_stopped(stop):
    tools = Tools()
    guards = middleware(Bus([hooked(after_tool=stop)]), on_deny="raise")
    model = ScriptedModel([ToolCall("refund", {"amount": 5})] * 3)
    agent = create_agent(model, tools.all, middleware=[guards])
    graph = StateGraph(MessagesState).add_edge(START, "agent")
    graph.add_node("agent", agent, retry_policy=RetryPolicy(initial_interval=0, jitter=False))
    with pytest.raises((Denied, GuardFailed)):
        await graph.compile().ainvoke({"messages": ["hi"]})
    assert tools.ran == [("refund", 5)]
