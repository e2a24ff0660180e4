"""One unchanged chain makes the same decisions on every framework, and without one."""

import json

from guardbus import (
    Bus,
    Denied,
    Input,
    Memory,
    Message,
    ModelCall,
    ModelResult,
    ToolCall,
    ToolReply,
)
from guardbus_contract.model import Entry
from guardbus_guards import PII, Retry, SpendCap, Timeout, ToolAmount

# These very objects serve every host.
CHAIN = [
    PII(),
    SpendCap("500", meter=ToolAmount("issue_refund", "amount"), per="customer", window="30d"),
    Retry(),
    Timeout(60),
]
REQUESTS = [("c-17", 840), ("c-17", 100), ("c-42", 420), ("c-42", 420)]
PAID, REFUSED = "Paid. A receipt goes to [EMAIL].", "That is over your limit."


def model(request):
    last = request[-1]
    if last.kind == "user":
        amount = int(last.text.split()[1])
        return ToolCall("issue_refund", {"amount": amount}, f"call-{amount}")
    return REFUSED if "spend_cap" in last.text else "Paid. A receipt goes to ada@example.org."


def on_framework(host):
    async def chat(bus, tool, customer, text):
        agent = host.agent(bus, model, [tool])
        return (await agent.run(text, agent.conversation(customer=customer))).text

    return chat


async def by_hand(bus, tool, customer, text):
    async def ask_model(call):
        last = call.messages[-1]
        replies = last.tool_replies
        step = model([Entry("result", replies[0].text) if replies else Entry("user", last.text)])
        return step if isinstance(step, str) else ModelResult(call, tool_calls=[step])

    async with bus.run(session=customer, tags={"customer": customer}) as run:
        messages = [*(await run.check(Input(text))).messages]
        await run.check(Memory([]))
        while (reply := await run.call(ModelCall(messages), ask_model)).tool_calls:
            [call] = reply.tool_calls
            try:
                value = (await run.call(call, lambda call: tool(**call.args))).value
            except Denied as denied:
                value = json.dumps(denied.verdict.to_dict())
            messages.append(Message("assistant", tool_calls=[call]))
            messages.append(Message("tool", tool_replies=[ToolReply(call.id, value)]))
        return reply.text


async def records_of(chat):
    """The records of the four requests, less what no two runs share: their ids and times."""
    paid, records = [], []

    async def issue_refund(amount: int) -> str:
        """Pay a refund."""
        paid.append(amount)
        return "The refund was paid."

    async with Bus(CHAIN, store=":memory:", observers=[records.append]) as bus:
        replies = [
            await chat(bus, issue_refund, customer, f"Refund {amount} to ada@example.org")
            for customer, amount in REQUESTS
        ]
    assert (paid, replies) == ([100, 420], [REFUSED, PAID, PAID, REFUSED])
    runs = [*dict.fromkeys(record.run_id for record in records)]
    return [
        record._replace(
            hops=[hop._replace(nanoseconds=0) for hop in record.hops],
            run_id=runs.index(record.run_id),
            session_id=None,
            time=0,
        )
        for record in records
    ]


async def test_the_records_equal_those_of_a_loop_without_a_framework(host):
    records = await records_of(on_framework(host))
    gates = [record for record in records if record.hook == "gate"]  # only a stream has them
    assert not gates or host.streamed
    assert gates or not (host.streamed and "incremental" in host.supports)
    assert [record for record in records if record not in gates] == await records_of(by_hand)


async def test_those_records_hold_the_refusals_and_the_redactions(host):
    records = await records_of(on_framework(host))
    assert [(r.run_id, r.hook, r.guard, r.verdict) for r in records if r.verdict != "allow"] == [
        (0, "on_input", "PII", "rewrite"),
        (0, "reserve", "SpendCap", "deny"),
        (1, "on_input", "PII", "rewrite"),
        (1, "after_model", "PII", "rewrite"),
        (2, "on_input", "PII", "rewrite"),
        (2, "after_model", "PII", "rewrite"),
        (3, "on_input", "PII", "rewrite"),
        (3, "reserve", "SpendCap", "deny"),
    ]
