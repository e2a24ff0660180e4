"""The built-in guards do on every host what their pages say."""

import json

import pytest

from guardbus import Ask, Bus, ConfigError, Fail, Ok, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.support import SECRET, Tools, error_codes, hooked, is_paired, texts
from guardbus_guards import (
    PII,
    CircuitBreaker,
    ErrorLimit,
    Retry,
    SafeErrors,
    SpendCap,
    Tokens,
    ToolAmount,
    TrimHistory,
)

ADDRESS = "help.desk@example.org"


def refunds(*amounts):
    return [ToolCall("refund", {"amount": amount}) for amount in amounts]


async def test_retry_repeats_a_safe_tool_and_not_an_unsafe_one(host):
    host.require("tool_retry")
    ran, outcomes = [], [ConnectionError(), Fail("Busy.", transient=True)]

    def get_rate() -> object:
        """Read the rate."""
        ran.append("rate")
        if outcomes:
            raise outcomes.pop()
        return Ok({"rate": 1.1})

    async def charge_card() -> str:
        """Charge."""
        ran.append("charge")
        raise TimeoutError

    script = [ToolCall("get_rate"), ToolCall("charge_card"), "Let me check."]
    bus = Bus([Retry(attempts=3, tools=["get_rate"], backoff=0)])
    agent = host.agent(bus, script, [get_rate, charge_card])
    await agent.run("Pay")
    assert ran == ["rate", "rate", "rate", "charge"]
    assert "1.1" in texts(agent.requests[-1], "result")[0]
    assert error_codes(agent.requests[-1]) == ["outcome_unknown"]


async def test_safe_errors_gives_an_exception_to_the_application_alone(host):
    error, reported = RuntimeError(f"password {SECRET} was refused"), []

    def query() -> str:
        """Query."""
        raise error

    application = hooked(on_error=lambda failure, run: reported.append(failure.error))
    agent = host.agent(Bus([SafeErrors(), application]), [ToolCall("query"), "Sorry."], [query])
    conversation = agent.conversation()
    reply = await agent.run("Look", conversation)
    assert (reply.text, error_codes(agent.requests[1]), reported) == (
        "Sorry.",
        ["tool_error"],
        [error],
    )
    assert not holds([reply.objects, conversation.saved(), agent.sent], SECRET)


async def test_an_error_inside_a_sub_agent_does_not_fail_its_delegation(host):
    host.require("sub_agents")
    bus = Bus([SafeErrors(), ErrorLimit(2)])
    inner = host.agent(bus, [ToolCall("broken"), "No rows."], Tools().all)
    outer = host.agent(bus, [ToolCall("clerk", {"task": "go"}), "Done."], [inner.as_tool("clerk")])
    assert (await outer.run("Go")).text == "Done."
    assert texts(outer.requests[1], "result") == ["No rows."]


STUCK = {
    "failing": (ErrorLimit(), "error_limit", ToolCall("broken")),
    "misfitting": (ErrorLimit(), "error_limit", ToolCall("refund", {"amount": "many"})),
    "repeating": (CircuitBreaker(), "repeated_call", ToolCall("dossier")),
}


@pytest.mark.parametrize("kind", STUCK)
async def test_a_stuck_run_ends_after_three_calls_and_the_next_turn_works(host, kind):
    limit, code, call = STUCK[kind]
    agent = host.agent(
        Bus([limit]), lambda request: "Hello." if request[-1].text == "Hi" else call, Tools().all
    )
    conversation = agent.conversation()
    assert (await agent.run("Go", conversation)).denial.code == code
    assert len(texts(conversation.history(), "result")) == 3
    assert (await agent.run("Hi", conversation)).text == "Hello."


async def test_identical_parallel_calls_beyond_the_third_do_not_run(host):
    tools = Tools()
    agent = host.agent(Bus([CircuitBreaker()]), [[ToolCall("dossier")] * 5], tools.all)
    conversation = agent.conversation()
    assert (await agent.run("Go", conversation)).denial.code == "repeated_call"
    assert (len(tools.ran), len(texts(conversation.history(), "result"))) == (3, 5)


@pytest.mark.parametrize(
    "guard",
    [
        Retry(tools=["refnud"]),
        CircuitBreaker(exempt=["refnud"]),
        SpendCap(500, ToolAmount("refnud", "amount"), per="run"),
    ],
    ids=lambda guard: type(guard).__name__,
)
async def test_a_misspelt_tool_in_a_guards_own_options_is_refused(host, guard):
    tools = Tools()
    with pytest.raises(ConfigError, match="refnud"):
        await host.agent(Bus([guard]), [refunds(840), "Done."], tools.all).run("Hi")
    assert tools.ran == []


async def test_a_misspelt_argument_of_a_tool_amount_is_refused(host):
    tools, cap = Tools(), SpendCap(500, ToolAmount("refund", "amonut"), per="run")
    with pytest.raises(ConfigError, match=r"'amonut' of 'refund', but the tool has only amount"):
        await host.agent(Bus([cap]), [refunds(840), "Done."], tools.all).run("Hi")
    assert tools.ran == []


@pytest.mark.parametrize("judged", [False, True])
async def test_a_stream_that_breaks_is_charged_for_the_text_that_came(streaming_host, judged):
    streaming_host.require("incremental")
    cap = SpendCap(10**6, Tokens())
    bus = Bus([cap, *[PII()] * judged], store=":memory:")
    with pytest.raises(ConnectionError):
        await streaming_host.agent(bus, [["word " * 6000, ConnectionError()]]).run("Hi")
    assert (await cap.account(bus).balance()).used > 6000


async def test_trimming_keeps_calls_with_their_results_and_the_stored_history_whole(host):
    host.require("sessions")
    script = [refunds(1, 2), "One.", refunds(3, 4), "Two."]
    agent = host.agent(Bus([TrimHistory(keep=1)]), script, Tools().all)
    conversation = agent.conversation()
    for text in ("first", "second"):
        await agent.run(text, conversation)
    assert is_paired(agent.requests[-1])
    assert (len(agent.requests[-1]), len(conversation.history())) == (5, 12)


async def test_a_summary_is_made_once_and_is_not_stored(host):
    host.require("sessions")
    summaries = []

    async def summarize(messages):
        summaries.append(messages)
        return "gist"

    script = [*refunds(1), "a1", *refunds(2), "a2", "a3"]
    agent = host.agent(Bus([TrimHistory(keep=1, summarize=summarize)]), script, Tools().all)
    conversation = agent.conversation()
    for text in ("q1", "q2", "q3"):
        await agent.run(text, conversation)
    sent = [entry.text for entry in agent.requests[-1]]
    assert (sent, len(summaries)) == (["Summary of the earlier conversation:\ngist", "q3"], 2)
    assert texts(conversation.history(), "user") == ["q1", "q2", "q3"]
    assert not holds(conversation.saved(), "gist")


async def test_refunds_split_over_one_reply_or_several_are_capped_together(host):
    tools, cap = Tools(), SpendCap(500, ToolAmount("refund", "amount"), per="run")
    agent = host.agent(Bus([cap]), [refunds(420, 420), refunds(-340, "80"), "Done."], tools.all)
    await agent.run("Pay")
    assert tools.ran == [("refund", 420), ("refund", 80)]
    assert sorted(error_codes(agent.requests[-1])) == ["invalid_amount", "spend_cap"]


@pytest.mark.parametrize(
    ("meanwhile", "paid"), [(0, [("refund", 840)]), (200, [])], ids=["fits", "spent"]
)
async def test_a_paused_refund_is_paid_once_if_it_still_fits(host, meanwhile, paid):
    tools, cap = Tools(), SpendCap(1000, ToolAmount("refund", "amount"), ask_above=500)
    bus = Bus([cap], store=":memory:", approver="pause")
    agent = host.agent(bus, [refunds(840), "Done."], tools.all)
    conversation = agent.conversation()
    pending = (await agent.run("Pay", conversation)).pending
    await cap.account(bus).adjust(meanwhile)
    await agent.resume(conversation.reloaded(), pending, True)
    balance = await cap.account(bus).balance()
    assert (tools.ran, balance.held, balance.used) == (paid, 0, meanwhile + 840 * len(paid))


async def test_the_tool_and_the_stored_call_get_the_redacted_nested_value(host):
    saved = []

    def save_note(meta: dict, priority: int) -> str:
        """Save a note."""
        saved.append({"meta": meta, "priority": priority})
        return "saved"

    call = ToolCall("save_note", {"meta": {"cc": [ADDRESS]}, "priority": 2})
    agent = host.agent(Bus([PII()]), [call, "Done."], [save_note])
    conversation = agent.conversation()
    reply = await agent.run("Note it", conversation)
    assert saved == [{"meta": {"cc": ["[EMAIL]"]}, "priority": 2}]
    assert texts(conversation.history(), "call") == [f"save_note {json.dumps(saved[0])}"]
    assert not holds([reply.objects, conversation.saved()], ADDRESS)


async def test_a_blocked_argument_stops_the_tool_and_the_conversation_goes_on(host):
    tools = Tools()
    script = [ToolCall("lookup", {"query": ADDRESS}), "I cannot.", "At nine."]
    agent = host.agent(Bus([PII(action="block")]), script, tools.all)
    conversation = agent.conversation()
    assert (await agent.run("Look", conversation)).text == "I cannot."
    assert (await agent.run("When do you open?", conversation)).text == "At nine."
    assert (tools.ran, error_codes(agent.requests[1])) == ([], ["pii"])
    assert not holds(conversation.saved(), ADDRESS)


@pytest.mark.parametrize("paused", [False, True], ids=["at once", "after a pause"])
async def test_a_pseudonym_is_revealed_to_the_chosen_tool_and_never_to_the_model(host, paused):
    host.require("sessions")
    tools, mailed, pii = Tools(), [], PII(action="pseudonymize")

    def mail(to: str) -> str:
        """Send mail."""
        mailed.append(to)
        return f"sent to {to}"

    guards = [pii, pii.reveal(tools=["mail"])]
    guards += [hooked(before_tool=lambda call, run: Ask("mail")).using(tools=["mail"])] * paused
    bus = Bus(guards, store=":memory:", approver="pause" if paused else None)
    script = [ToolCall("lookup", {"query": "[EMAIL_1]"}), ToolCall("mail", {"to": "[EMAIL_1]"})]
    agent = host.agent(bus, [*script, "Done.", "Bye."], [*tools.all, mail])
    conversation = agent.conversation()
    reply = await agent.run(ADDRESS, conversation)
    if paused:
        assert agent.arguments_of(reply.pending[0]) == {"to": ADDRESS}
        await agent.resume(conversation, reply.pending, True)
    await agent.run("thanks", conversation)
    assert (mailed, tools.ran) == ([ADDRESS], [("lookup", "[EMAIL_1]")])
    assert not holds([agent.sent, None if paused else conversation.saved()], ADDRESS)
