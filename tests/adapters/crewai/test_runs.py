"""Kickoffs through CrewAI's real OpenAI client."""

import asyncio
import json
import threading

import pytest
from pydantic import BaseModel

from guardbus import Bus, ConfigError, Denied, GuardFailed, Input, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import NO, allows, crashes, hooked
from guardbus_guards import PII, ModelCalls, SpendCap
from tests.providers.replies import Reply
from tests.providers.server import whole

from .support import (
    ADDRESS,
    WAYS,
    agent,
    calls,
    cap,
    crew_of,
    llm,
    refunds,
    results,
    sent,
    task,
    till,
)

# isort: split
from crewai import Crew, Process
from crewai.events import LLMCallCompletedEvent, LLMStreamChunkEvent, crewai_event_bus
from crewai.events.stream_context import add_stream_sink, reset_stream_sinks
from crewai.memory.unified_memory import Memory

from guardbus_crewai import denial, guarded

LEAK = Reply(f"Write to {ADDRESS} today.")
CLEAN = "Write to [EMAIL] today."
BROKEN = whole(400, {"error": {"message": "No."}})


class Contact(BaseModel):
    note: str


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def delegation(text="Pay 840."):
    arguments = {"task": text, "context": "None.", "coworker": "cashier"}
    return calls(ToolCall("delegate_work_to_coworker", arguments))


@pytest.mark.parametrize("way", WAYS)
def test_each_way_to_run_is_guarded_and_stores_nothing_unchecked(server, storage, way):
    server.answers = [refunds(840), refunds(420), LEAK]
    refund, paid = till()
    clerk = agent(llm(server), "clerk of {who}", tools=[refund])
    job = task(clerk, "Refund {who}.", output_file="answer.txt")
    crew = guarded(crew_of(clerk, job, output_log_file="log.txt"), Bus([PII(), cap()]))
    output, chunks = WAYS[way](crew, {"who": ADDRESS})
    assert (output.raw, denial(output), paid) == (CLEAN, None, [420])
    assert "".join(c.content for c in chunks if not c.tool_call) == CLEAN * ("stream" in way)
    assert (storage / "answer.txt").read_text() == CLEAN
    assert (storage / "latest_kickoff_task_outputs.db").exists()
    assert not holds([output, chunks, sent(server), on_disk(storage)], ADDRESS)


@pytest.mark.parametrize("way", WAYS)
def test_a_broken_guard_is_our_error_and_the_task_is_not_run_again(server, way):
    server.answers = [refunds(420), LEAK] * 3
    refund, paid = till()
    buggy = hooked("Buggy", on_output=crashes)
    with pytest.raises(GuardFailed, match="Buggy"):
        WAYS[way](guarded(crew_of(agent(llm(server), tools=[refund])), Bus([buggy])), {})
    assert (paid, len(server.requests)) == ([420], 2)


def test_a_providers_error_reruns_the_task_only_until_a_tool_has_run(server):
    server.answers = [BROKEN, refunds(420), BROKEN, refunds(420), LEAK]
    refund, paid = till()
    with pytest.raises(Exception, match="400") as raised:
        guarded(crew_of(agent(llm(server), tools=[refund])), Bus([cap(5000)])).kickoff()
    assert (type(raised.value).__name__, paid) == ("BadRequestError", [420])


def test_a_deny_skips_later_tasks_their_files_and_the_callbacks(server, storage, capfd):
    server.answers, called = [Reply("One."), LEAK], []
    clerk = agent(llm(server))
    jobs = [task(clerk, f"Step {n}.", output_file=f"{n}.txt") for n in range(3)]
    plain = crew_of(clerk, *jobs)
    plain.after_kickoff_callbacks.append(called.append)
    output = guarded(plain, Bus([PII(action="block")])).kickoff()
    assert [each.raw for each in output.tasks_output] == ["One.", denial(output).message]
    assert ([p.name for p in storage.glob("*.txt")], called) == (["0.txt"], [])
    assert "Warning" not in capfd.readouterr().out


def test_the_callers_objects_are_unchanged_and_the_guarded_crew_can_run_again(server):
    server.answers = [LEAK]
    model = llm(server)
    clerk = agent(model)
    plain = crew_of(clerk, job := task(clerk, "Greet {who}."), stream=True)
    crew = guarded(plain, Bus([PII()]))
    for who in ("Ann", ADDRESS):
        list(crew.kickoff({"who": who}))
    assert (crew.tasks[0].output.description, crew.tasks[0].output.raw) == ("Greet [EMAIL].", CLEAN)
    assert (job.description, job.output, job.agent) == ("Greet {who}.", None, clerk)
    assert (clerk.llm, clerk.agent_executor, model.stream) == (model, None, False)
    assert crew.usage_metrics.successful_requests == 2


@pytest.mark.parametrize("inputs", [{}, {"who": "{Ann}"}], ids=["no inputs", "braces"])
def test_text_written_into_a_task_is_input(server, inputs):
    server.answers = [LEAK]
    clerk = agent(llm(server))
    job = task(clerk, f"Mail {ADDRESS} for {{who}}.")
    job.expected_output = f"A letter to {ADDRESS}."
    guarded(crew_of(clerk, job), Bus([PII(scan=["input"])])).kickoff(inputs)
    assert f"Mail [EMAIL] for {inputs.get('who', '{who}')}." in sent(server)
    assert ADDRESS not in sent(server)


def test_an_input_that_a_guard_replaces_leaves_no_copy(server, storage):
    server.answers = [Reply()]
    clerk = agent(llm(server), "clerk of {who}")
    replaces = hooked(on_input=lambda event, run: Rewrite(Input("Say hello.")))
    guarded(crew_of(clerk, task(clerk, "Greet {who}.")), Bus([replaces])).kickoff({"who": ADDRESS})
    assert "Say hello." in sent(server)
    assert not holds([sent(server), on_disk(storage)], ADDRESS)


def test_what_a_callback_adds_to_the_inputs_is_checked(server):
    server.answers = [Reply()]
    clerk = agent(llm(server))
    plain = crew_of(clerk, task(clerk, "{who}"))
    plain.before_kickoff_callbacks.append(lambda inputs: {"who": ADDRESS})
    guarded(plain, Bus([PII(scan=["input"])])).kickoff()
    assert "Current Task: [EMAIL]" in sent(server)


def test_recalled_memory_is_checked_as_retrieved(server, storage):
    server.answers, seen = [Reply()], []
    memory = Memory(llm=llm(server), embedder=lambda texts: [[1.0, 0.0]] * len(texts))
    memory.remember(f"Ann is {ADDRESS}.", scope="/", categories=["people"], importance=1.0)
    memory.read_only = True
    notes = hooked(on_memory=lambda event, run: seen.extend(m.retrieved for m in event.messages))
    guarded(crew_of(agent(llm(server)), memory=memory), Bus([notes, PII()])).kickoff()
    assert (seen, "Ann is [EMAIL]." in sent(server), ADDRESS in sent(server)) == (
        [True],
        True,
        False,
    )


@pytest.mark.parametrize("field", ["output_pydantic", "output_json"])
def test_structured_output_is_checked(server, field):
    server.answers = [Reply(json.dumps({"note": ADDRESS}))]
    clerk = agent(llm(server))
    output = guarded(crew_of(clerk, task(clerk, **{field: Contact})), Bus([PII()])).kickoff()
    assert output.to_dict() == {"note": "[EMAIL]"}
    assert not holds(output, ADDRESS)


def test_the_call_that_converts_text_to_json_is_guarded(server):
    server.answers = [Reply('{"note": "Hi."}'), Reply(json.dumps({"note": ADDRESS}))]
    clerk = agent(llm(server))
    job = task(clerk, output_json=Contact, guardrail=lambda output: (True, "No JSON."))
    assert guarded(crew_of(clerk, job), Bus([PII()])).kickoff().json_dict == {"note": "[EMAIL]"}


@pytest.mark.parametrize("extra", ["guardrail", "planning"])
def test_crewais_own_model_calls_count_towards_a_cap(server, extra):
    plan = {"list_of_plans_per_task": [{"task_number": 1, "task": "Help.", "plan": "Do."}]}
    server.answers = [Reply(json.dumps(plan))]
    clerk = agent(model := llm(server))
    job = task(clerk, guardrail="Be kind." if extra == "guardrail" else None)
    plain = crew_of(clerk, job, planning=extra == "planning", planning_llm=model)
    output = guarded(plain, Bus([SpendCap(1, ModelCalls(), per="run")])).kickoff()
    assert (denial(output).code, len(server.requests)) == ("spend_cap", 1)


def test_a_summary_of_a_long_task_is_guarded(server):
    server.answers = [refunds(1), LEAK, Reply("Done.")]
    clerk, runs = agent(llm(server, context_window_size=2000), tools=[till()[0]]), []
    padded = hooked(
        on_start=runs.append, after_tool=lambda r, run: Rewrite(r.map_text(lambda t: t * 300))
    )
    crew = guarded(crew_of(clerk, task(clerk, "Help. " * 500)), Bus([PII(), padded]))
    assert crew.kickoff().raw == "Done."
    assert (CLEAN in sent(server), ADDRESS in sent(server)) == (True, False)
    assert runs[1].parent.id == runs[0].id


@pytest.mark.parametrize("process", [Process.sequential, Process.hierarchical])
def test_a_delegate_is_a_child_run_within_the_same_budget(server, process):
    server.answers = [delegation(), refunds(420), refunds(420), Reply("Paid."), Reply("Done.")]
    (refund, paid), model, runs, batches = till(), llm(server), [], []
    boss, cashier = agent(model, allow_delegation=True), agent(model, "cashier", tools=[refund])
    job = task(boss if process is Process.sequential else None)
    plain = Crew(agents=[boss, cashier], tasks=[job], process=process, manager_llm=model)
    notes = hooked(on_start=runs.append, after_batch=lambda b, run: batches.append(b.results))
    assert guarded(plain, Bus([notes, cap()])).kickoff().raw == "Done."
    assert (paid, results(server), runs[1].parent.id) == ([420], ["Paid."], runs[0].id)
    seen = [(r.call.delegates, r.error is None) for [r] in batches]
    assert seen == [(False, True), (False, False), (True, True)]


@pytest.mark.parametrize("verdict", [lambda: NO, crashes], ids=["deny", "failure"])
def test_a_delegates_deny_is_its_answer_and_its_broken_guard_stops_the_crew(server, verdict):
    server.answers, model = [delegation(), Reply("Done.")], llm(server)
    boss = agent(model, allow_delegation=True)
    plain = Crew(agents=[boss, agent(model, "cashier")], tasks=[task(boss)])
    crew = guarded(plain, Bus([hooked(on_input=lambda e, run: run.parent and verdict())]))
    if verdict is crashes:
        with pytest.raises(GuardFailed):
            crew.kickoff()
    else:
        assert (crew.kickoff().raw, results(server)) == ("Done.", [NO.message])


def test_tasks_that_run_at_once_share_a_cap_though_they_share_an_agent(server):
    both = threading.Barrier(2, timeout=20)

    def answer(request):
        if request.body["messages"][-1]["role"] == "tool" or "Sum up" in str(request.body):
            return Reply("Done.")(request)
        both.wait()
        return refunds(420)(request)

    server.answers, (refund, paid) = [answer], till()
    clerk = agent(llm(server), tools=[refund])
    jobs = [task(clerk, f"Pay {n}.", async_execution=True) for n in range(2)]
    assert guarded(crew_of(clerk, *jobs, task(clerk, "Sum up.")), Bus([cap()])).kickoff().raw
    assert paid == [420]


@pytest.mark.parametrize("on_deny", ["reply", "raise"])
def test_a_deny_in_an_asynchronous_task_ends_the_crew(server, on_deny):
    server.answers, outcomes = [LEAK], []
    clerk = agent(llm(server))
    plain = crew_of(clerk, task(clerk, async_execution=True), task(clerk, "Sum up."))
    ends = hooked(on_end=lambda outcome, run: outcomes.append(outcome))
    crew = guarded(plain, Bus([PII(action="block"), ends]), on_deny=on_deny)
    if on_deny == "raise":
        with pytest.raises(Denied):
            crew.kickoff()
    else:
        assert denial(crew.kickoff()).code == "pii"
    assert (len(server.requests), outcomes) == (1, ["denied", "denied"])


@pytest.mark.parametrize("streamed", [False, True])
def test_the_event_bus_gets_no_unchecked_reply(server, streamed):
    server.answers = [Reply(LEAK.text, [ToolCall("refund", {"amount": ADDRESS})]), LEAK]
    crew = guarded(crew_of(agent(llm(server, stream=streamed), tools=[till()[0]])), Bus([PII()]))
    heard, frames = [], []
    token = add_stream_sink(lambda source, event: frames.append(str(getattr(event, "chunk", ""))))
    with crewai_event_bus.scoped_handlers():
        crewai_event_bus.on(LLMStreamChunkEvent)(lambda source, event: heard.append(event.chunk))
        crewai_event_bus.on(LLMCallCompletedEvent)(lambda _, e: heard.append(str(e.response)))
        crew.kickoff()
    reset_stream_sinks(token)
    assert heard
    for text in ("".join(heard), "".join(frames)):
        assert (CLEAN in text, "mira" in text) == (streamed, False)


def test_a_streamed_reply_is_cut_at_a_stop_word_after_its_checks(server):
    server.answers = [Reply(f"Done.\nObservation: a long line that ends with {ADDRESS}")]
    output, chunks = WAYS["stream"](guarded(crew_of(agent(llm(server))), Bus([PII()])), {})
    assert (output.raw, holds(chunks, ADDRESS)) == ("Done.", False)


def test_a_guard_that_waits_does_not_block_the_callers_loop(server):
    server.answers = [Reply()]

    async def main():
        asked, answered = asyncio.Event(), asyncio.Event()

        async def waits(event, run):
            asked.set()
            await answered.wait()

        crew = guarded(crew_of(agent(llm(server))), Bus([hooked(on_input=waits, on_output=waits)]))
        running = asyncio.create_task(crew.akickoff())
        await asked.wait()
        answered.set()
        return await running

    assert asyncio.run(main()).raw == Reply().text


def test_an_agent_of_the_guarded_crew_does_not_run_by_itself(server):
    crew = guarded(crew_of(agent(llm(server))), Bus([hooked(on_input=allows)]))
    with pytest.raises(ConfigError, match="kickoff"):
        crew.agents[0].kickoff("Hello.")
    assert server.requests == []
