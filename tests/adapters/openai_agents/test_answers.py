"""Edits and notes where this SDK differs from other hosts, and what a saved state must keep."""

import json
from dataclasses import replace

import pytest
from agents import Agent, HostedMCPTool
from openai.types.responses.response_output_item import McpApprovalRequest

from guardbus import ApprovalQueue, Ask, ConfigError, Rewrite
from guardbus_openai_agents import answer, approval_request, approvals

from .support import SECRET, Script, Shop, call, code, denies, go, holds, on, redacts, runner

pytestmark = pytest.mark.anyio

OWN = {"tool_options": {"needs_approval": True}}


def asking(*guards, approver="pause"):
    asks = on("before_tool", lambda call: Ask("large") if call.name == "refund" else None)
    return runner(*guards, asks, store=":memory:", approver=approver)


async def reloaded(guarded, agent, state):
    return await guarded.load_state(agent, state.to_string())


@pytest.mark.parametrize("own", [False, True], ids=["a guard's", "the tool's own"])
@pytest.mark.parametrize("early", [False, True], ids=["in the state", "in the result"])
async def test_an_interruption_that_is_edited_in_place_is_refused(own, early, streamed):
    shop = Shop(call("refund", amount=400), "Done.", **OWN if own else {})
    guarded = runner() if own else asking()
    paused = await go(guarded, shop.agent, streamed=streamed)
    state = None if early else paused.to_state()
    [item] = paused.interruptions if early else state.get_interruptions()

    item.raw_item.arguments = '{"amount": 250}'
    state = state or paused.to_state()

    for approve in (state.approve, lambda item: answer(state, item, True)):
        with pytest.raises(ConfigError, match="args="):
            approve(item)
    if not early:
        answer(state, item, True, args={"amount": 250})
        await go(guarded, shop.agent, state)
    assert shop.refunds == [250] * (not early)


async def test_approvals_lists_the_guards_requests_as_json_that_can_be_answered(streamed):
    shop, guarded = Shop(call("refund", amount=400), "Done."), asking()
    paused = await go(guarded, shop.agent, streamed=streamed)
    [request] = json.loads(json.dumps(approvals(paused)))
    assert (request["args"], request["reasons"][0]["code"]) == ({"amount": 400}, "large")
    state = await reloaded(guarded, shop.agent, paused.to_state())
    assert approvals(state) == [request]

    with pytest.raises(ConfigError, match="edited in place"):
        answer(state, {**request, "args": {"amount": 1}}, True)
    with pytest.raises(ConfigError, match="do not fit"):
        answer(state, request, True, args={"amount": "all"})
    answer(state, request, True, args={"amount": 250})

    assert approvals(await go(guarded, shop.agent, state, streamed=streamed)) == []
    assert shop.refunds == [250]


async def test_approvals_leaves_out_a_tools_own_request_and_refuses_what_is_no_result(streamed):
    shop = Shop(call("refund", amount=400), **OWN)
    paused = await go(runner(), shop.agent, streamed=streamed)
    assert (len(paused.interruptions), approvals(paused)) == (1, [])
    assert approvals(await go(runner(denies("on_input")), shop.agent, streamed=streamed)) == []
    with pytest.raises(ConfigError, match="GuardedRunner returned"):
        approvals(paused.interruptions)


async def test_an_edit_is_saved_with_the_state_and_a_later_answer_replaces_it():
    for again, paid in [(False, 250), (True, 400)]:
        shop, guarded = Shop(call("refund", amount=400), "Done."), asking()
        state = (await go(guarded, shop.agent)).to_state()
        [item] = state.get_interruptions()
        answer(state, approval_request(state, item), True, args={"amount": 250})
        if again:
            state.approve(item)

        await go(guarded, shop.agent, await reloaded(guarded, shop.agent, state))

        assert shop.refunds == [paid]


async def test_a_request_that_follows_a_resume_has_the_tools_schema():
    shop = Shop(call("refund", amount=400), "Done.", **OWN)
    guarded = asking(approver=ApprovalQueue())
    paused = await go(guarded, shop.agent)
    state = paused.to_state()
    answer(state, paused.interruptions[0], True, args={"amount": 250})

    paused = await go(guarded, shop.agent, state)

    request = approval_request(paused.to_state(), paused.interruptions[0])
    assert (request.call.args, request.parameters["required"]) == ({"amount": 250}, ["amount"])
    assert request.created_at < request.expires_at


async def paused_in_a_sub_agent(guarded, shop):
    tool = guarded.as_tool(shop.agent, "shop", "")
    boss = Agent("Boss", model=Script(call("shop", input="Go"), "Done."), tools=[tool])
    return boss, (await go(guarded, boss)).to_state()


@pytest.mark.parametrize("approved", [True, False])
async def test_a_sub_agents_own_request_takes_an_edit_and_a_note(approved):
    shop, guarded = Shop(call("refund", amount=400), "Ok.", **OWN), runner(redacts("after_tool"))
    boss, state = await paused_in_a_sub_agent(guarded, shop)
    given = {"args": {"amount": 250}} if approved else {"note": f"Not for {SECRET}."}
    answer(state, state.get_interruptions()[0], approved, **given)

    await go(guarded, boss, await reloaded(guarded, boss, state))

    assert shop.refunds == [250] * approved
    assert holds("refunded 250" if approved else "Not for [X].", shop.model.tool_outputs)


async def test_a_handoff_stays_withdrawn_while_a_sub_agent_is_paused():
    def hides(call):
        return Rewrite(replace(call, tools=[t for t in call.tools if t != "transfer_to_vault"]))

    vault = Agent("Vault", model=Script("Opened."))
    batch = [call("refund", amount=1), call("transfer_to_vault")]
    shop, guarded = (
        Shop(batch, "Sorry.", handoffs=[vault], **OWN),
        runner(on("before_model", hides)),
    )
    boss, state = await paused_in_a_sub_agent(guarded, shop)
    state.approve(state.get_interruptions()[0])

    await go(guarded, boss, await reloaded(guarded, boss, state))

    assert (shop.refunds, vault.model.calls) == ([1], ())
    assert code(shop.model.tool_outputs[-1]) == "tool_withdrawn"


async def test_a_hosted_tools_request_cannot_be_edited():
    config = {"type": "mcp", "server_label": "crm", "server_url": "http://127.0.0.1:9"}
    request = McpApprovalRequest(
        type="mcp_approval_request", id="a1", name="find", server_label="crm", arguments="{}"
    )
    agent = Agent("A", model=Script(request), tools=[HostedMCPTool(config)])
    state = (await go(runner(hosted_tools=True), agent)).to_state()

    with pytest.raises(ConfigError, match="does not run"):
        answer(state, state.get_interruptions()[0], True, args={"name": "x"})
    answer(state, state.get_interruptions()[0], True)


async def test_a_refusal_in_a_state_with_no_snapshot_still_holds():
    shop, guarded = Shop(call("refund", amount=1), "Sorry.", **OWN), runner()
    saved = (await go(guarded, shop.agent)).to_state().to_json()
    saved["guardbus"] = {"version": 1, "refusal": ["no", "No."], "last_agent": "Shop"}
    state = await guarded.load_state(shop.agent, saved)
    state.approve(state.get_interruptions()[0])

    await go(guarded, shop.agent, await reloaded(guarded, shop.agent, state))

    assert (shop.refunds, code(shop.model.tool_outputs[0])) == ([], "no")


async def test_nobody_is_asked_about_a_refused_call_with_no_arguments():
    shop = Shop(call("refund", ""), "Sorry.", **OWN)

    result = await go(runner(denies("before_batch")), shop.agent)

    assert (result.interruptions, code(shop.model.tool_outputs[0])) == ([], "no")
