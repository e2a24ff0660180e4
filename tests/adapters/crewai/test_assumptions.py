"""What the adapter relies on that CrewAI does not document, shown on CrewAI alone."""

import pytest

from guardbus import ToolCall
from tests.providers.replies import Reply, throttled
from tests.providers.server import whole

from .support import WAYS, agent, calls, crew_of, llm, refunds, task, till

# isort: split
from crewai import BaseLLM, Crew
from crewai.agent.utils import build_task_prompt_with_schema
from crewai.agents.agent_executor import AgentExecutor
from crewai.events import LLMCallCompletedEvent, LLMStreamChunkEvent
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.hooks.dispatch import HookAborted, InterceptionPoint, scoped_hooks
from crewai.llms.base_llm import call_stop_override, call_stream_override


def raising(error):
    def hook(context):
        raise error

    return hook


def test_a_hooks_exception_is_swallowed(server):
    server.answers, (refund, paid) = [refunds(840), Reply()], till()
    with scoped_hooks({InterceptionPoint.PRE_TOOL_CALL: [raising(KeyError())]}):
        crew_of(agent(llm(server), tools=[refund])).kickoff()
    assert paid == [840]


def test_an_error_reruns_the_task_and_its_tools(server):
    server.answers, (refund, paid) = [refunds(420), whole(400, {})] * 3, till()
    with pytest.raises(Exception, match="400"):
        crew_of(agent(llm(server), tools=[refund])).kickoff()
    assert paid == [420] * 3


def test_hook_aborted_from_the_llm_leaves_the_crew_as_it_is():
    error, asked = HookAborted("no"), []

    class Stops(BaseLLM):
        def call(self, *positional, **named):
            asked.append(1)
            raise error

    with pytest.raises(HookAborted) as raised:
        crew_of(agent(Stops(model="stops"))).kickoff()
    assert (raised.value, asked) == (error, [1])


def test_the_output_hook_comes_after_the_output_file(server, storage):
    server.answers, seen, clerk = [Reply()], [], agent(llm(server))
    hook = {InterceptionPoint.OUTPUT: [lambda context: seen.extend(storage.glob("*.txt"))]}
    with scoped_hooks(hook):
        crew_of(clerk, task(clerk, output_file="answer.txt")).kickoff()
    assert seen == [storage / "answer.txt"]


def test_every_task_reaches_invoke_with_its_tools_and_its_own_text_first(server):
    ask = {"task": "Pay.", "context": "Urgent.", "coworker": "cashier"}
    server.answers, seen = [calls(ToolCall("delegate_work_to_coworker", ask)), Reply()], []

    class Notes(AgentExecutor):
        def invoke(self, inputs):
            own = build_task_prompt_with_schema(self.task, self.task.prompt())
            seen.append((len(self.original_tools), inputs["input"].removeprefix(own).split()[-1:]))
            settings = ("llm", "task", "agent", "prompt", "original_tools")
            fresh = AgentExecutor(**{name: getattr(self, name) for name in settings})
            return fresh.invoke({**inputs, "history": [{"role": "user", "content": "Earlier."}]})

    boss = agent(llm(server), allow_delegation=True, executor_class=Notes)
    cashier = agent(boss.llm, "cashier", tools=[till()[0]], executor_class=Notes)
    Crew(agents=[boss, cashier], tasks=[task(boss)]).kickoff()
    assert seen == [(2, []), (1, ["Urgent."])]
    assert server.requests[0].body["messages"][1]["content"] == "Earlier."


def test_a_sink_can_change_an_event_before_the_stream_has_it(server):
    server.answers, usages = [Reply("Hello.")], []

    def sink(source, event):
        if isinstance(event, LLMStreamChunkEvent):
            event.chunk = event.chunk.upper()
        elif isinstance(event, LLMCallCompletedEvent):
            usages.append(event.usage["prompt_tokens"])

    token = add_stream_sink(sink)
    assert token.var.get() == (sink,)
    output, chunks = WAYS["stream"](crew_of(agent(llm(server))), {})
    reset_stream_sinks(token)
    assert (output.raw, "".join(map(str, chunks)), usages) == ("Hello.", "HELLO.", [1000])


def test_a_stream_calls_kickoff_again_with_streaming_off(server):
    server.answers, seen = [Reply()], []

    class Notes(Crew):
        def kickoff(self, *positional, **named):
            seen.append(self.stream)
            return super().kickoff(*positional, **named)

    clerk = agent(llm(server))
    list(Notes(agents=[clerk], tasks=[task(clerk)], stream=True).kickoff())
    assert (seen, clerk.llm.stream) == ([True, False], True)


def test_stop_words_and_streaming_can_be_set_for_one_call(server):
    server.answers, model = [Reply("One. Two.")], llm(server)
    with call_stop_override(model, ["Two"]), call_stream_override(model, True):
        assert model.call("Count.") == "One."
    assert server.requests[0].body["stream"]


def test_only_the_outermost_llm_retries_when_it_is_throttled(server, monkeypatch):
    monkeypatch.setattr("crewai.llms.retry.get_retry_delay_seconds", lambda **_: 0)
    server.answers, inner, asked = [throttled, Reply()], llm(server, max_retries=0), []

    class Outer(BaseLLM):
        def call(self, messages):
            asked.append(1)
            return inner.call(messages)

    Outer(model="outer").call("Hello.")
    assert len(asked) == len(server.requests) == 2
