"""The ledger equals the bill, through CrewAI's own provider clients."""

import asyncio
from dataclasses import replace

import pytest

from guardbus import Bus, Rewrite, ToolCall
from guardbus_contract.support import hooked
from guardbus_guards import PII, ModelCalls, SpendCap, Tokens
from tests.providers.replies import Bill, Reply, throttled

from .support import ADDRESS, WAYS, agent, cap, crew_of, llm, sent, till

# isort: split
from guardbus_crewai import denial, guarded

CLIENTS = {
    "chat": {},
    "responses": {"api": "responses"},
    "anthropic": {"provider": "anthropic"},
}
BILL = Bill(1000, 20, cache_read=300)


@pytest.mark.parametrize("way", ["kickoff", "stream"])
@pytest.mark.parametrize("client", CLIENTS)
def test_the_ledger_equals_the_bill(server, client, way):
    batch = [ToolCall("refund", {"amount": amount}) for amount in (840, 420)]
    server.answers = [Reply("Paying.", batch, BILL), Reply(f"Ask {ADDRESS}.", bill=BILL)]
    (refund, paid), tokens, seen = till(), SpendCap(10**6, Tokens()), []
    notes = hooked(after_model=lambda reply, run: seen.append(reply))
    bus = Bus([notes, tokens, PII(), cap()], store=":memory:")
    crew = guarded(crew_of(agent(llm(server, **CLIENTS[client]), tools=[refund])), bus)
    output, _ = WAYS[way](crew, {})
    assert (output.raw, paid, ADDRESS in sent(server)) == ("Ask [EMAIL].", [420], False)
    usages = [(r.usage.input_tokens, r.usage.cache_read_tokens, r.finish_reason) for r in seen]
    assert usages == [(1000, 300, "tool_calls"), (1000, 300, "stop")]
    assert asyncio.run(tokens.account(bus).balance()).used == 2040


def test_runs_that_share_an_llm_are_each_charged_their_own_usage(server):
    def answer(request):
        size = int(request.body["messages"][0]["content"].split()[2].rstrip("."))
        return Reply(bill=Bill(size))(request)

    server.answers, seen = [answer], {}
    notes = hooked(after_model=lambda r, run: seen.update({run.tags["n"]: r.usage.input_tokens}))
    crew = guarded(crew_of(agent(llm(server), "{n}")), Bus([notes]), tags=lambda inputs: inputs)
    asyncio.run(crew.akickoff_for_each([{"n": n} for n in range(1, 7)]))
    assert seen == {str(n): n for n in range(1, 7)}


@pytest.mark.parametrize("first", [throttled, Reply("")], ids=["throttled", "empty"])
def test_crewais_own_retries_pass_the_guards(server, monkeypatch, first):
    monkeypatch.setattr("crewai.llms.retry.get_retry_delay_seconds", lambda **_: 0)
    server.answers, asked = [first, Reply()], []
    once = hooked(reserve=lambda attempt, run: asked.append(1))
    guarded(crew_of(agent(llm(server, max_retries=0))), Bus([once])).kickoff()
    assert len(asked) == len(server.requests) == 2


def test_a_retry_does_not_get_past_a_cap(server):
    server.answers = [Reply("")]
    crew = guarded(crew_of(agent(llm(server))), Bus([SpendCap(1, ModelCalls(), per="run")]))
    assert (denial(crew.kickoff()).code, len(server.requests)) == ("spend_cap", 1)


def test_a_guard_can_change_the_model_and_its_limit(server):
    server.answers, model = [Reply()], llm(server, max_completion_tokens=900)
    cheaper = hooked(before_model=lambda c, run: Rewrite(replace(c, model="mini", max_tokens=9)))
    guarded(crew_of(agent(model)), Bus([cheaper])).kickoff()
    [(_, body)] = server.requests
    assert (body["model"], body["max_completion_tokens"]) == ("mini", 9)
    assert (model.model, model.max_completion_tokens) == ("gpt-4o", 900)
