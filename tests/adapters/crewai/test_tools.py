import pytest

from guardbus import Bus, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, allows, crashes, hooked
from guardbus_guards import PII, Retry
from tests.providers.replies import Reply

from .support import ADDRESS, agent, calls, cap, crew_of, llm, refunds, results, sent, task, till

# isort: split
from crewai.hooks.dispatch import InterceptionPoint, scoped_hooks
from crewai.tools import ToolFailure, tool
from crewai.tools.agent_tools.agent_tools import AgentTools

from guardbus_crewai import denial, guarded

DONE = Reply("Done.")


def in_words(amount):
    return Reply(f'Thought: pay.\nAction: refund\nAction Input: {{"amount": {amount}}}')


def without_function_calling(server):
    model = llm(server)
    model.supports_function_calling = lambda: False
    return model


def test_a_cached_call_passes_the_guards_and_is_not_run_again(server):
    server.answers = [refunds(200), refunds(200), refunds(200), DONE]
    refund, paid = till()
    guarded(crew_of(agent(llm(server), tools=[refund]), cache=True), Bus([cap()])).kickoff()
    assert (paid, ["spend_cap" in text for text in results(server)]) == (
        [200],
        [False, False, True],
    )


def test_each_parallel_call_has_its_own_id(server):
    batch = [ToolCall("refund", {"amount": n}, f"call-{n}") for n in range(6)]
    server.answers, seen = [calls(*batch), DONE], []
    notes = hooked(before_tool=lambda call, run: seen.append(call))
    guarded(crew_of(agent(llm(server), tools=[till()[0]])), Bus([notes])).kickoff()
    assert sorted(seen, key=lambda call: call.id) == batch


def test_guards_see_the_arguments_that_the_applications_hook_left(server):
    server.answers, (refund, paid) = [refunds(1), DONE], till()
    crew = guarded(crew_of(agent(llm(server), tools=[refund])), Bus([cap()]))
    with scoped_hooks(
        {InterceptionPoint.PRE_TOOL_CALL: [lambda c: c.tool_input.update(amount=840)]}
    ):
        crew.kickoff()
    assert (paid, "spend_cap" in results(server)[0]) == ([], True)


def test_a_result_that_is_the_answer_is_checked_as_output(server, storage):
    server.answers = [refunds(840), refunds(420)]
    clerk = agent(llm(server), tools=[till(result_as_answer=True)[0]])
    plain = crew_of(clerk, task(clerk, output_file="answer.txt"))
    shouts = hooked(on_output=lambda event, run: Rewrite(event.map_text(str.upper)))
    assert guarded(plain, Bus([cap(), shouts])).kickoff().raw.startswith("PAID 420")
    (storage / "answer.txt").unlink()
    output = guarded(plain, Bus([hooked(on_output=lambda event, run: NO)])).kickoff()
    assert (denial(output), holds(output, ADDRESS), [*storage.glob("*.txt")]) == (NO, False, [])


def test_a_guard_that_breaks_on_such_a_result_stops_the_run(server):
    server.answers = [refunds(420), DONE]
    clerk = agent(llm(server), tools=[till(result_as_answer=True)[0]])
    with pytest.raises(GuardFailed):
        guarded(crew_of(clerk), Bus([hooked(on_output=crashes)])).kickoff()
    assert len(server.requests) == 1


def test_a_call_written_as_text_is_guarded(server):
    server.answers, (refund, paid) = [in_words(840), in_words(420), DONE], till()
    clerk = agent(without_function_calling(server), tools=[refund])
    assert guarded(crew_of(clerk), Bus([PII(), cap()])).kickoff().raw == "Done."
    assert (paid, "spend_cap" in sent(server), ADDRESS in sent(server)) == ([420], True, False)


def test_a_call_written_as_text_is_refused_if_a_guard_needs_the_batch(server):
    server.answers, (refund, paid) = [in_words(420), DONE], till()
    clerk = agent(without_function_calling(server), tools=[refund])
    with pytest.raises(ConfigError, match="function calling"):
        guarded(crew_of(clerk), Bus([hooked(before_batch=allows)])).kickoff()
    assert paid == []


def test_a_tools_own_failure_is_retried_if_it_says_so(server):
    server.answers, outcomes = [calls(ToolCall("rate")), DONE], ["1.1"]
    outcomes.append(ToolFailure(message="Busy.", retryable=True))

    @tool
    def rate() -> object:
        """Read the rate."""
        return outcomes.pop()

    bus = Bus([Retry(tools=["rate"], backoff=0)])
    guarded(crew_of(agent(llm(server), tools=[rate])), bus).kickoff()
    assert results(server) == ["1.1"]


def test_a_call_past_a_tools_usage_limit_is_not_charged(server):
    server.answers, statuses = [refunds(1), refunds(2), DONE], []
    refund, paid = till(max_usage_count=1)
    books = hooked(settle=lambda settlement, run: statuses.append(settlement.status))
    books.reserves_for = (ToolCall,)
    guarded(crew_of(agent(llm(server), tools=[refund])), Bus([books])).kickoff()
    assert (paid, statuses) == ([1], ["done", "not_started"])


def test_an_agent_that_only_a_tool_names_is_guarded(server):
    ask = {"task": "Pay.", "context": "None.", "coworker": "cashier"}
    server.answers = [calls(ToolCall("delegate_work_to_coworker", ask)), refunds(840), DONE]
    refund, paid = till()
    tools = AgentTools([agent(llm(server), "cashier", tools=[refund])]).tools()
    guarded(
        crew_of(agent(llm(server), tools=tools)), Bus([cap()]), other_tools=["refund"]
    ).kickoff()
    assert (paid, "spend_cap" in sent(server)) == ([], True)


def test_a_tool_that_crewai_adds_is_guarded(server, storage):
    server.answers, seen = [calls(ToolCall("save_artifact")), DONE], []
    denies = hooked(before_tool=lambda call, run: seen.append(call.name) or NO)
    guarded(crew_of(agent(llm(server), artifacts=True)), Bus([denies])).kickoff()
    assert (seen, NO.code in results(server)[0]) == (["save_artifact"], True)
