"""One story under one chain leaves the same records on every host."""

from guardbus import Bus, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import error_codes, flows, texts
from guardbus_guards import PII, SpendCap, ToolAmount

SCRIPT = [
    ToolCall("refund", {"amount": 840}, "whole"),
    ToolCall("refund", {"amount": 420}, "half"),
    ToolCall("refund", {"amount": 420}, "rest"),
    "I refunded $420. For the rest, write to help.desk@example.org today.",
]
#: Of each record: the hook, the call's id, the verdict, and the guard and code that decided it.
RECORDS = """
    on_input rewrite PII pii
    on_memory allow

    before_model allow
    after_model allow
    gate allow
    before_batch allow
    before_tool whole allow
    reserve whole deny SpendCap spend_cap
    after_batch allow

    before_model allow
    after_model allow
    gate allow
    before_batch allow
    before_tool half allow
    reserve half allow
    settle half allow
    after_tool half rewrite PII pii
    after_batch allow

    before_model allow
    after_model allow
    gate allow
    before_batch allow
    before_tool rest allow
    reserve rest deny SpendCap spend_cap
    after_batch allow

    before_model allow
    after_model rewrite PII pii
    on_output allow
    gate allow
"""


async def test_the_refund_story_leaves_the_same_records(host):
    paid, records = [], []

    async def refund(amount: int) -> str:
        """Pay a refund."""
        paid.append(amount)
        return f"Paid. The receipt went to {ADDRESS}."

    cap = SpendCap(500, ToolAmount("refund", "amount"), per="run")
    agent = host.agent(Bus([PII(), cap], observers=[records.append]), SCRIPT, [refund])
    conversation = agent.conversation()
    reply = await agent.run(f"Refund $840 to {ADDRESS}.", conversation)

    assert (paid, error_codes(agent.requests[-1])) == ([420], ["spend_cap"] * 2)
    assert reply.text == "I refunded $420. For the rest, write to [EMAIL] today."
    assert texts(conversation.history(), "user") == ["Refund $840 to [EMAIL]."]
    assert not holds([agent.sent, reply, conversation.saved(), records], ADDRESS, "help.desk")

    expected = [line.split() for line in RECORDS.splitlines() if line]
    if not (host.streamed and flows(host)):  # only text that is shown early passes a gate
        expected = [line for line in expected if line[0] != "gate"]
    fields = [(each.hook, each.call_id, each.verdict, each.guard, each.code) for each in records]
    assert [list(filter(None, each)) for each in fields] == expected
