"""What could get past the guards is refused before any request."""

from types import SimpleNamespace

import pytest

from guardbus import Bus, ConfigError, ToolCall
from guardbus_guards import PII, SpendCap, ToolAmount
from tests.providers.replies import Reply

from .support import agent, calls, cap, crew_of, llm, task, till

# isort: split
from crewai import Crew
from crewai.agents.agent_executor import AgentExecutor
from crewai.llm_overlay import llm_overlay

from guardbus_crewai import denial, guarded


class OwnExecutor(AgentExecutor):
    pass


REFUSED = {
    "planning": lambda s: crew_of(agent(llm(s), planning=True)),
    "executor_class": lambda s: crew_of(agent(llm(s), executor_class=OwnExecutor)),
    "checkpoint": lambda s: crew_of(agent(llm(s)), checkpoint=True),
    "service_history": lambda s: crew_of(agent(llm(s, api="responses", auto_chain=True))),
    "guarded already": lambda s: guarded(crew_of(agent(llm(s))), Bus([PII()])),
    "Give the agent a task": lambda s: agent(llm(s)),
    "Crew first and then the bus": lambda s: Bus([PII()]),
}


@pytest.mark.parametrize("case", REFUSED)
def test_guarded_refuses(server, storage, case):
    crew = REFUSED[case](server)
    with pytest.raises(ConfigError, match=case):
        guarded(crew, Bus([PII()]))


def test_the_other_ways_to_start_a_crew_are_refused(server):
    crew = guarded(crew_of(agent(llm(server))), Bus([PII()]))
    for start in (crew.replay, crew.train, crew.test, lambda x: crew.kickoff(from_checkpoint=x)):
        with pytest.raises(ConfigError, match="guarded crew"):
            start("x")


def test_a_hosted_tool_is_refused_unless_it_is_accepted(server):
    model = llm(server, api="responses", builtin_tools=["web_search"])
    plain = crew_of(agent(model, tools=[till()[0]]))
    with pytest.raises(ConfigError, match=r"web_search.*hosted_tools"):
        guarded(plain, Bus([cap()])).kickoff()
    assert server.requests == []


@pytest.mark.parametrize("excused", [False, True])
@pytest.mark.parametrize("name", ["Issue Refund", "IssueRefund"])
def test_a_guard_must_use_the_name_that_the_model_sees(server, name, excused):
    refund, paid = till()
    refund.name = "Issue Refund"
    server.answers = [calls(ToolCall("issue_refund", {"amount": 840})), Reply()]
    bus = Bus([SpendCap(500, ToolAmount(name, "amount"), per="run")])
    crew = guarded(crew_of(agent(llm(server), tools=[refund])), bus, other_tools=[name] * excused)
    with pytest.raises(ConfigError, match="know it as 'issue_refund'"):
        crew.kickoff()
    assert (paid, server.requests) == ([], [])


def test_so_must_a_guard_on_a_tool_that_crewai_adds_when_the_task_starts(server):
    refund, paid = till()
    refund.name = "Issue Refund"

    class Adding(Crew):
        def _prepare_tools(self, agent, task, tools):
            return [*tools, refund]

    server.answers = [calls(ToolCall("issue_refund", {"amount": 840})), Reply()]
    bus, clerk = (
        Bus([SpendCap(500, ToolAmount(refund.name, "amount"), per="run")]),
        agent(llm(server)),
    )
    crew = guarded(Adding(agents=[clerk], tasks=[task(clerk)]), bus, other_tools=[refund.name])
    with pytest.raises(ConfigError, match="know it as 'issue_refund'"):
        crew.kickoff()
    assert (paid, server.requests) == ([], [])


def test_denial_refuses_the_text_of_a_result():
    with pytest.raises(ConfigError, match="result of a kickoff"):
        denial("Done.")


def test_two_tools_with_one_name_are_refused(server):
    crew = guarded(crew_of(agent(llm(server), tools=[till()[0], till()[0]])), Bus([cap()]))
    with pytest.raises(ConfigError, match="both called refund"):
        crew.kickoff()


def test_input_files_are_refused_if_a_guard_reads_the_input(server, monkeypatch):
    files = {"scan": SimpleNamespace(content_type="image/png")}
    # Storing files needs crewai-files, which has no release to go with this CrewAI.
    monkeypatch.setattr("guardbus_crewai._executor.get_all_files", lambda *ids: files)
    with pytest.raises(ConfigError, match="input_files"):
        guarded(crew_of(agent(llm(server))), Bus([PII()])).kickoff()
    assert server.requests == []


def test_an_overlay_that_replaces_the_model_is_refused(server, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{server.url}/v1")
    crew = guarded(crew_of(agent(llm(server))), Bus([PII()]))
    with llm_overlay({"clerk": "openai/gpt-4o-mini"}), pytest.raises(ConfigError, match="overlay"):
        crew.kickoff()
    assert server.requests == []


def test_agents_with_one_role_stay_apart(server):
    first, second = agent(llm(server)), agent(llm(server), tools=[till()[0]])
    crew = guarded(Crew(agents=[first, second], tasks=[task(first), task(second)]), Bus([PII()]))
    assert [len(job.agent.tools) for job in crew.tasks] == [0, 1]
