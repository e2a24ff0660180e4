import asyncio
import gc
import subprocess
import sys
from uuid import uuid4

import pytest
from langchain.agents import create_agent
from langchain.agents.middleware import ModelRetryMiddleware, after_model
from langchain_core.callbacks import AsyncCallbackHandler, AsyncCallbackManager
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.errors import GraphRecursionError

from guardbus import Bus, ConfigError, Guard, GuardFailed, Input, ToolCall, guard
from guardbus_guards import SpendCap, ToolCalls
from guardbus_langchain import _invocations, denial, middleware
from guardbus_langchain.testing import ScriptedModel

from .support import NO, SECRET, THREAD, Ends, Forbid, Redact, build, holds, run, stored

pytestmark = pytest.mark.anyio


def ping() -> str:
    """Answer."""
    return "pong"


def comparable(messages):
    return [message.model_dump(exclude={"id"}) for message in messages]


class Allow(Redact):
    def __init__(self):
        super().__init__(
            "on_input", "on_memory", "before_model", "after_model", "on_output", "after_tool"
        )


async def test_a_chain_that_allows_everything_changes_nothing(mode):
    script = [["Looking.", ToolCall("ping"), ToolCall("missing")], "Done.", "Again."]
    plain_model = ScriptedModel(script)
    plain = create_agent(plain_model, [ping], system_prompt="Hi.", checkpointer=InMemorySaver())
    agent, model = build([Allow()], script, [ping], system_prompt="Hi.")
    for text in ("one", "two"):
        expected, got = await run(plain, text, mode), await run(agent, text, mode)
        assert (got.text, got.result.keys()) == (expected.text, expected.result.keys())
    assert comparable(stored(agent)) == comparable(stored(plain))
    assert [*map(comparable, model.requests)] == [*map(comparable, plain_model.requests)]
    assert model.options == plain_model.options


@after_model
def explode(state, runtime):
    raise ZeroDivisionError


@pytest.mark.parametrize(
    ("script", "before", "error"),
    [
        ([ConnectionError()], [], ConnectionError),
        (["ok"], [explode], ZeroDivisionError),
        (lambda _: ToolCall("ping"), [], GraphRecursionError),
    ],
    ids=["model", "middleware", "recursion"],
)
async def test_a_failed_run_has_ended_when_the_caller_hears(mode, script, before, error):
    ends = Ends()
    agent, _ = build([ends], script, [ping], before=before)
    with pytest.raises(error):
        await run(agent, "hi", mode, {**THREAD, "recursion_limit": 4})
    assert ends.outcomes == ["failed"]


async def test_an_interrupt_that_is_not_ours_pauses_the_run(mode):
    ends = Ends()
    agent, _ = build([ends], [ToolCall("ping"), "ok"], [ping], interrupt_before=["tools"])
    await run(agent, "hi", mode)
    assert (await run(agent, None, mode)).reply == "ok"
    assert ends.outcomes == ["paused", "completed"]


@pytest.mark.parametrize("mode", ["ainvoke", "astream", "events"])
async def test_a_cancelled_run_settles_and_ends(mode):
    inside, settled = asyncio.Event(), []

    async def hang() -> str:
        """Wait for ever."""
        inside.set()
        await asyncio.sleep(60)

    class Ledger(Ends):
        reserves_for = (ToolCall,)

        def settle(self, settlement, run):
            settled.append(settlement.status)

    ends = Ledger()
    agent, _ = build([ends], [ToolCall("hang")], [hang])
    task = asyncio.create_task(run(agent, "hi", mode))
    await inside.wait()
    task.cancel()
    await asyncio.wait([task])
    assert (task.cancelled(), settled, ends.outcomes) == (True, ["unknown"], ["cancelled"])


async def test_a_stream_that_is_closed_or_dropped_ends_its_run():
    ends = Ends()
    agent, _ = build([ends], lambda _: "a few words", checkpointer=None)
    inputs = {"messages": ["hi"]}
    agent.astream(inputs)
    assert ends.starts == 0

    closed = agent.astream(inputs, stream_mode="messages")
    await anext(closed)
    await closed.aclose()
    next(agent.stream(inputs, stream_mode="messages"))
    await anext(agent.astream(inputs, stream_mode="messages"))
    gc.collect()
    async with asyncio.timeout(5):
        while len(ends.outcomes) < 3:
            await asyncio.sleep(0.01)
    assert ends.outcomes == ["cancelled"] * 3


async def test_a_failure_of_on_end_is_raised(mode):
    class Broken(Guard):
        def on_end(self, outcome, run):
            raise ValueError

    agent, _ = build([Broken()], ["ok"])
    with pytest.raises(GuardFailed, match="on_end"):
        await run(agent, "hi", mode)


async def test_a_retry_by_earlier_middleware_stays_in_one_run(calling):
    ends, retry = Ends(), ModelRetryMiddleware(initial_delay=0, jitter=False)
    agent, _ = build([ends, Redact("on_output")], [ConnectionError(), SECRET], before=[retry])
    assert (await run(agent, "hi", calling)).reply == "[X]"
    assert (ends.starts, ends.outcomes) == (1, ["completed"])


async def test_concurrent_runs_keep_their_own_tags_sessions_and_budgets(calling):
    seen = []

    @guard
    async def note(call: ToolCall, run):
        await asyncio.sleep(0.01)
        seen.append((call.args["who"], run.session_id, run.tags["user"]))

    def greet(who: str) -> str:
        """Greet someone."""
        return "hello"

    def script(messages):
        return ToolCall("greet", {"who": messages[0].text}) if len(messages) < 5 else "bye"

    guards = [note, SpendCap(1, meter=ToolCalls(), per="run")]
    options = {"tags": lambda config: {"user": config["configurable"]["user"]}}
    agent, _ = build(guards, script, [greet], options=options)
    names = [f"user-{number}" for number in range(8)]
    configs = [{"configurable": {"thread_id": name, "user": name}} for name in names]
    await asyncio.gather(*(run(agent, n, calling, c) for n, c in zip(names, configs, strict=True)))
    assert sorted(seen) == [(name,) * 3 for name in names for _ in range(2)]
    for config in configs:
        results = [message.status for message in stored(agent, config) if message.type == "tool"]
        assert results == ["success", "error"]


async def test_two_invocations_with_one_run_id_are_refused():
    agent, _ = build([Ends()], lambda _: "ok", checkpointer=None)
    config = {"run_id": uuid4()}
    runs = [agent.ainvoke({"messages": ["hi"]}, config) for _ in range(2)]
    errors = await asyncio.gather(*runs, return_exceptions=True)
    assert [type(error) for error in errors] == [ConfigError] * 2


async def test_invoke_works_inside_a_running_event_loop():
    ends = Ends()
    agent, _ = build([ends], ["ok"])
    assert agent.invoke({"messages": ["hi"]}, THREAD)["messages"][-1].text == "ok"
    assert ends.outcomes == ["completed"]


async def test_a_guard_that_blocks_on_a_guarded_agent_is_told_instead_of_hanging():
    inner, _ = build([Ends()], ["ok"], checkpointer=None)

    @guard
    def consult(event: Input, run):
        inner.invoke({"messages": ["is this fine?"]})

    agent, _ = build([consult], ["ok"])
    with pytest.raises(ConfigError, match="ainvoke"):
        await run(agent, "hi", "invoke")


@pytest.mark.parametrize(
    "hosted",
    [{"type": "web_search"}, {"type": "bash_20250124", "name": "bash"}, {"google_search": {}}],
)
async def test_a_hosted_tool_is_refused_when_a_guard_checks_tools(hosted):
    agent, model = build([Redact("after_tool")], [], [hosted])
    with pytest.raises(ConfigError, match="hosted_tools=True"):
        await run(agent, "hi")
    assert model.requests == []
    for guards, options in ([Ends()], {}), ([Redact("after_tool")], {"hosted_tools": True}):
        agent, _ = build(guards, ["ok"], [hosted], options=options)
        assert (await run(agent, "hi")).reply == "ok"


async def test_a_conversation_kept_by_the_provider_is_refused():
    model = ScriptedModel(["ok"]).bind(previous_response_id="resp_1")
    with pytest.raises(ConfigError, match="service_history=True"):
        await run(build([Ends()], model)[0], "hi")
    agent, _ = build([Ends()], model, options={"service_history": True})
    assert (await run(agent, "hi")).reply == "ok"


async def test_a_missing_tag_is_refused_and_stores_nothing():
    cap = SpendCap(1, meter=ToolCalls(), per="customer")
    agent, _ = build(Bus([cap], store=":memory:"), [], [ping])
    with pytest.raises(ConfigError, match="customer"):
        await run(agent, SECRET)
    assert not holds(stored(agent))
    agent, _ = build([Ends()], [], options={"tags": lambda config: config["configurable"]["who"]})
    with pytest.raises(ConfigError, match="'who'"):
        await run(agent, "hi")


async def test_callbacks_may_be_given_as_a_manager(mode):
    ends = Ends()
    agent, _ = build([ends], ["ok"])
    await run(agent, "hi", mode, {**THREAD, "callbacks": AsyncCallbackManager([])})
    assert ends.outcomes == ["completed"]


async def test_a_hook_that_is_called_outside_a_graph_is_refused():
    with pytest.raises(ConfigError, match="compiled graph"):
        await middleware(Bus([Ends()])).abefore_agent({"messages": []}, None)


async def test_chains_that_are_cancelled_as_they_start_are_forgotten():
    agent, _ = build([Ends()], lambda _: "ok", checkpointer=None)
    others, config = set(_invocations._running), {"callbacks": [AsyncCallbackHandler()]}
    for steps in range(25):
        task = asyncio.create_task(agent.ainvoke({"messages": ["hi"]}, config))
        for _ in range(steps):
            await asyncio.sleep(0)
        task.cancel()
        await asyncio.wait([task])
    del task
    await asyncio.sleep(0.01)
    gc.collect()
    assert _invocations._running.keys() <= others


@pytest.mark.parametrize(
    "options",
    [{"on_deny": "ignore"}, {"tags": {"user": None}}, {"other_tools": "ping"}, {"bus": [Ends()]}],
)
def test_a_wrong_option_is_refused_at_once(options):
    with pytest.raises(ConfigError):
        middleware(**{"bus": Bus([Ends()]), **options})


def test_without_the_extra_the_import_names_the_fix():
    code = "import sys; sys.modules['langchain'] = None; import guardbus_langchain"
    error = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stderr
    assert "ConfigError" in error
    assert "[langchain]" in error


async def test_denial_reads_a_snapshot_and_a_typed_result_and_refuses_anything_else():
    agent, _ = build([Forbid("on_input")], [])
    assert denial(agent.get_state(THREAD)) is None
    result = await agent.ainvoke({"messages": [SECRET]}, THREAD, version="v2")
    assert denial(result) == denial(agent.get_state(THREAD)) == NO
    with pytest.raises(ConfigError, match="agent's result"):
        denial(result.value["messages"])
