"""Guards see numbers and truth values as the tool will get them, however the model spelt them."""

from dataclasses import replace

from pydantic import BaseModel

from guardbus import Ask, Bus, Rewrite, ToolCall
from guardbus_contract.support import NO, Tools, allows, error_codes, hooked

SENT = {"amount": "840", "force": "yes", "order": "007", "lines": [{"price": "1.5"}]}
TYPED = {"amount": 840, "force": True, "order": "007", "lines": [{"price": 1.5}]}


class Line(BaseModel):
    price: float


async def run_order(host, check, sent=None):
    ran = []
    sent = sent or (SENT if "lax_arguments" in host.supports else {**TYPED, "amount": "840"})

    async def order(amount: int, force: bool, order: str, lines: list[Line], note: str = "") -> str:
        """Place an order."""
        lines = [dict(line) for line in lines]
        ran.append({"amount": amount, "force": force, "order": order, "lines": lines})
        return "placed"

    agent = host.agent(Bus([hooked(before_tool=check)]), [ToolCall("order", sent), "Ok."], [order])
    await agent.run("hello")
    return ran


async def test_a_guard_sees_what_the_tool_gets(host):
    seen = []
    assert await run_order(host, lambda call, run: seen.append(call.args)) == seen == [TYPED]


async def test_a_truth_value_in_words_does_not_get_past_a_guard(host):
    def forbids_force(call, run):
        return NO if call.args["force"] is True else None

    assert await run_order(host, forbids_force, SENT) == []


async def test_a_rewrite_of_one_argument_leaves_the_others(host):
    def halve(call, run):
        return Rewrite(replace(call, args={**call.args, "amount": call.args["amount"] // 2}))

    assert await run_order(host, halve) == [{**TYPED, "amount": 420}]


async def test_a_number_that_does_not_fit_is_the_models_mistake(host):
    tools = Tools()
    script = [ToolCall("refund", {"amount": "8.5"}), "Done."]
    reply = await host.agent(Bus([hooked(before_tool=allows)]), script, tools.all).run("hello")
    assert (reply.text, tools.ran) == ("Done.", [])


async def test_an_approval_shows_the_number_and_covers_the_call(host):
    tools = Tools()
    asks = hooked(before_tool=lambda call, run: Ask("large") if call.args["amount"] > 500 else None)
    bus = Bus([asks], store=":memory:", approver="pause")
    agent = host.agent(bus, [ToolCall("refund", {"amount": "840"}), "Done."], tools.all)
    conversation = agent.conversation()
    [request] = (await agent.run("hello", conversation)).pending
    assert agent.arguments_of(request) == {"amount": 840}
    await agent.resume(conversation.reloaded(), [request], True)
    assert (tools.ran, error_codes(agent.requests[-1])) == ([("refund", 840)], [])
