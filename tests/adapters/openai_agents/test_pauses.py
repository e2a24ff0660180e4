import asyncio
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
from agents import (
    Agent,
    Runner,
    RunState,
    ToolGuardrailFunctionOutput,
    function_tool,
    handoff,
    tool_input_guardrail,
)

from guardbus import Ask, ConfigError, Guard, Rewrite, ToolCall
from guardbus_openai_agents import answer, approval_request

from .support import (
    SECRET,
    Ends,
    Script,
    Session,
    Shop,
    call,
    code,
    denies,
    go,
    holds,
    is_paired,
    on,
    outputs,
    redacts,
    runner,
)

pytestmark = pytest.mark.anyio


def asks():
    return on("before_tool", lambda c: Ask("large") if c.args.get("amount", 0) > 500 else None)


def pausing(*guards, store=":memory:", **options):
    return runner(*guards, store=store, approver="pause", **options)


class Reserves(Guard):
    reserves_for = (ToolCall,)

    def __init__(self, ask=False):
        self.ask = ask
        self.settled = []

    def reserve(self, attempt, run):
        return Ask("budget") if self.ask and not attempt.approved else None

    def settle(self, settlement, run):
        self.settled.append(settlement.status)


def approved(result):
    state = result.to_state()
    for interruption in result.interruptions:
        state.approve(interruption)
    return state


@pytest.mark.parametrize("guard", [asks, lambda: Reserves(ask=True)])
async def test_an_ask_pauses_the_run_and_an_approval_resumes_it(guard, streamed):
    shop, session, ends = Shop(call("refund", amount=840), "Done."), Session(), Ends()
    guarded = pausing(guard(), ends)

    paused = await go(guarded, shop.agent, streamed=streamed, session=session)
    assert (shop.refunds, [item.name for item in paused.interruptions]) == ([], ["refund"])
    result = await go(guarded, shop.agent, approved(paused), streamed=streamed, session=session)

    assert (shop.refunds, result.final_output) == ([840], "Done.")
    assert (outputs(session.items), ends.outcomes) == (["refunded 840"], ["paused", "completed"])
    assert is_paired(session.items)


async def test_the_other_calls_of_the_batch_run_once_and_are_checked_once(streamed):
    checked = []
    shop = Shop([call("refund", amount=1), call("refund", amount=840)], "Done.")
    guarded = pausing(on("before_tool", lambda c: checked.append(c.args["amount"])), asks())

    paused = await go(guarded, shop.agent, streamed=streamed)
    await go(guarded, shop.agent, approved(paused), streamed=streamed)

    assert (shop.refunds, checked) == ([1, 840], [1, 840, 840])


async def test_the_approver_is_shown_the_final_call_and_goes_on_the_record():
    records, shop = [], Shop(call("refund", amount=420), "Done.")
    doubles = on(
        "before_tool", lambda c: Rewrite(replace(c, args={"amount": c.args["amount"] * 2}))
    )
    guarded = pausing(doubles, asks(), observers=[records.append])
    paused = await go(guarded, shop.agent, tags={"customer": "c-17"})
    state, [item] = paused.to_state(), paused.interruptions

    request = approval_request(state, item)
    answer(state, item, True, by="ana")
    await go(guarded, shop.agent, state)

    assert (request.call.args, request.reasons) == ({"amount": 840}, (Ask("large"),))
    assert (request.tags, shop.refunds) == ({"customer": "c-17"}, [840])
    assert [r.hops[0].details for r in records if r.hook == "approval"] == [None, {"by": "ana"}]


@pytest.mark.parametrize("first", [True, False])
async def test_an_old_copy_of_the_state_cannot_use_an_answered_request(first, streamed):
    shop, guarded = Shop(call("refund", amount=840), "One.", "Two."), pausing(asks())
    saved = (await go(guarded, shop.agent, streamed=streamed)).to_state().to_string()
    told = []

    for yes in (first, True):
        state = await guarded.load_state(shop.agent, saved)
        answer(state, state.get_interruptions()[0], yes)
        await go(guarded, shop.agent, state, streamed=streamed)
        told += shop.model.tool_outputs

    assert shop.refunds == ([840] if first else [])
    assert first or code(told[0]) == "approval_rejected"
    assert code(told[1]) == "approval_expired"


@pytest.mark.parametrize("wrong_id", [None, "s-2"], ids=["no session", "another session"])
async def test_a_resume_without_its_session_is_refused_and_spends_nothing(streamed, wrong_id):
    shop, guarded = Shop(call("refund", amount=840), "Done."), pausing(asks())
    session, wrong = Session(), wrong_id and Session(session_id=wrong_id)
    state = approved(await go(guarded, shop.agent, session=session))

    with pytest.raises(ConfigError, match="same session="):
        await go(guarded, shop.agent, state, streamed=streamed, session=wrong)
    assert (shop.refunds, wrong.items if wrong else []) == ([], [])

    await go(guarded, shop.agent, state, streamed=streamed, session=session)
    assert (shop.refunds, is_paired(session.items)) == ([840], True)


async def test_an_approval_is_not_valid_in_a_state_that_names_another_session():
    shop, guarded = Shop(call("refund", amount=840), "Sorry."), pausing(asks())
    saved = approved(await go(guarded, shop.agent, session=Session())).to_json()
    saved["guardbus"]["session"] = "s-2"
    state = await guarded.load_state(shop.agent, saved)

    await go(guarded, shop.agent, state, session=Session(session_id="s-2"))

    assert (shop.refunds, code(shop.model.tool_outputs[0])) == ([], "approval_mismatch")


async def test_a_run_that_paused_before_its_session_had_an_id_keeps_its_approval(streamed):
    shop, guarded = Shop(call("refund", amount=840), "Done."), pausing(asks())
    session = Session(session_id=None)
    state = approved(await go(guarded, shop.agent, session=session))
    session.session_id = "made by the provider"

    await go(guarded, shop.agent, state, streamed=streamed, session=session)

    assert shop.refunds == [840]


async def test_a_request_can_be_answered_after_the_conversation_has_gone_on(streamed):
    shop, guarded = Shop(call("refund", amount=840), "Not yet.", "Done."), pausing(asks())
    options = {"streamed": streamed, "session": Session()}
    paused = await go(guarded, shop.agent, **options)

    await go(guarded, shop.agent, "Any news?", **options)
    assert (shop.refunds, is_paired(shop.model.last_call.input)) == ([], True)

    result = await go(guarded, shop.agent, approved(paused), **options)
    assert (shop.refunds, result.final_output) == ([840], "Done.")


async def test_a_result_in_place_of_its_state_is_told_apart_from_an_unguarded_state():
    paused = await go(pausing(asks()), Shop(call("refund", amount=840)).agent)

    with pytest.raises(ConfigError, match=r"result\.to_state\(\)"):
        answer(paused, paused.interruptions[0], True)


async def test_an_unanswered_call_stays_paused(streamed):
    shop = Shop([call("refund", amount=600), call("refund", amount=700)], "Done.")
    ends = Ends()
    guarded = pausing(asks(), ends)
    paused = await go(guarded, shop.agent, streamed=streamed)
    state = paused.to_state()
    state.approve(paused.interruptions[1])

    paused = await go(guarded, shop.agent, state, streamed=streamed)
    assert shop.refunds == [700]
    await go(guarded, shop.agent, approved(paused), streamed=streamed)

    assert (shop.refunds, ends.outcomes) == ([700, 600], ["paused", "paused", "completed"])


@pytest.mark.parametrize("second", ["reserve", "the tool's own"])
async def test_a_call_that_needs_two_approvals_pauses_twice(second, streamed):
    own = second != "reserve"
    shop = Shop(call("refund", amount=840), "Done.", tool_options={"needs_approval": own})
    guarded, session = pausing(asks(), Reserves(ask=not own)), Session()

    result = await go(guarded, shop.agent, streamed=streamed, session=session)
    for _ in range(2):
        assert (shop.refunds, len(result.interruptions)) == ([], 1)
        state = await guarded.load_state(shop.agent, approved(result).to_json())
        result = await go(guarded, shop.agent, state, streamed=streamed, session=session)

    assert (shop.refunds, result.final_output, len(shop.model.calls)) == ([840], "Done.", 2)
    assert is_paired(session.items)


async def test_a_halt_beside_a_paused_call_leaves_no_call_without_a_result(streamed):
    class Halts(Guard):
        async def after_tool(self, result, run):
            await asyncio.sleep(0.01)
            run.halt("enough", "Enough.")

    shop, session = Shop([call("refund", amount=840), call("refund", amount=1)]), Session()

    result = await go(pausing(asks(), Halts()), shop.agent, streamed=streamed, session=session)

    assert (result.final_output, result.interruptions, shop.refunds) == ("Enough.", [], [1])
    assert is_paired(session.items)


async def test_a_call_that_the_sdks_own_guardrail_rejects_releases_its_hold():
    @tool_input_guardrail
    def rejects(data):
        return ToolGuardrailFunctionOutput.reject_content("No.")

    shop = Shop(
        call("refund", amount=1), "Sorry.", tool_options={"tool_input_guardrails": [rejects]}
    )
    reserves = Reserves()

    await go(pausing(reserves), shop.agent)

    assert (shop.refunds, reserves.settled) == ([], ["not_started"])


@pytest.mark.parametrize("arguments", ["", '{"amount": '])
async def test_arguments_that_are_not_an_object_do_not_pause(arguments):
    shop = Shop(call("refund", arguments), "Sorry.")

    result = await go(pausing(asks()), shop.agent)

    assert (result.final_output, shop.refunds) == ("Sorry.", [])


@pytest.mark.parametrize(
    ("arguments", "pauses"),
    [({"amount": 1}, False), ({"amount": 840}, True), ({}, True), ({"amount": "1"}, True)],
)
async def test_a_tools_own_policy_pauses_when_it_would_unguarded(arguments, pauses):
    async def large(context, args, call_id):
        return int(args.get("amount", 0)) > 500

    @function_tool(needs_approval=large, strict_mode=False)
    def pay(amount: int = 900) -> str:
        return "paid"

    for each in (Runner, runner(), pausing(asks())):
        agent = Agent("A", model=Script(call("pay", **arguments), "Done."), tools=[pay])
        assert bool((await go(each, agent)).interruptions) is pauses


async def test_a_call_that_the_tools_own_policy_paused_is_still_checked(streamed):
    shop = Shop(call("refund", amount=1), "Sorry.", tool_options={"needs_approval": True})
    guarded = runner(denies("before_tool"))
    paused = await go(guarded, shop.agent, streamed=streamed)
    assert approval_request(paused.to_state(), paused.interruptions[0]) is None

    await go(guarded, shop.agent, approved(paused), streamed=streamed)

    assert (shop.refunds, code(shop.model.tool_outputs[0])) == ([], "no")


async def test_a_sub_agents_own_approval_surfaces_and_is_guarded_after_a_reload():
    shop = Shop(call("refund", amount=1), "Sorry.", tool_options={"needs_approval": True})
    guarded = runner(denies("before_tool", lambda c: c.name == "refund"))
    tool = guarded.as_tool(shop.agent, "shop", "")
    boss = Agent("Boss", model=Script(call("shop", input="Go"), "Done."), tools=[tool])

    paused = await go(guarded, boss)
    state = await guarded.load_state(boss, approved(paused).to_string())
    result = await go(guarded, boss, state)

    assert (result.final_output, boss.model.tool_outputs) == ("Done.", ["Sorry."])
    assert (shop.refunds, code(shop.model.tool_outputs[0])) == ([], "no")


async def test_input_that_is_added_to_a_state_is_checked(streamed):
    shop, session = Shop(call("refund", amount=840), "Done."), Session()
    guarded = pausing(asks(), redacts("on_input"))
    state = approved(await go(guarded, shop.agent, session=session))
    state.add_input(SECRET)

    await go(guarded, shop.agent, state, streamed=streamed, session=session)

    assert shop.model.last_call.input[-1]["content"] == "[X]"
    assert not holds(SECRET, session.written)


async def test_always_approve_does_not_answer_for_a_guard():
    steps = call("refund", amount=840), "Done."
    paused = await go(pausing(asks()), Shop(*steps).agent)
    with pytest.raises(ConfigError, match="one call"):
        paused.to_state().approve(paused.interruptions[0], always_approve=True)

    shop, guarded = Shop(*steps, tool_options={"needs_approval": True}), pausing(asks())
    paused = await go(guarded, shop.agent)
    state = paused.to_state()
    state.approve(paused.interruptions[0], always_approve=True)
    with pytest.raises(ConfigError, match="always_approve"):
        await go(guarded, shop.agent, state)
    assert shop.refunds == []


async def test_a_pause_for_a_handoff_or_in_a_sub_agent_is_refused():
    shop = Shop(call("refund", amount=840))
    desk = Agent("Desk", model=Script(call("transfer_to_shop")), handoffs=[shop.agent])
    with pytest.raises(ConfigError, match="inline approver"):
        await go(pausing(on("before_tool", lambda _: Ask("any"))), desk)

    guarded = pausing(asks())
    tool = guarded.as_tool(shop.agent, "shop", "")
    with pytest.raises(ConfigError, match="inline approver"):
        await go(guarded, Agent("Boss", model=Script(call("shop", input="Go")), tools=[tool]))
    assert shop.refunds == []


async def test_a_state_cannot_be_resumed_round_the_guards():
    shop, guarded = Shop(call("refund", amount=840), "Done."), pausing(asks())
    state = approved(await go(guarded, shop.agent))

    with pytest.raises(ConfigError, match="load_state"):
        await go(guarded, shop.agent, await RunState.from_json(shop.agent, state.to_json()))
    with pytest.raises(Exception, match="GuardedRunner"):
        await Runner.run(shop.agent, state)

    assert shop.refunds == []


@pytest.mark.parametrize(
    ("saved", "fix"),
    [("not json", "to_string"), ("{}", "to_string"), ('{"guardbus": {"version": 2}}', "newer")],
)
async def test_a_state_that_cannot_be_loaded_says_why(saved, fix):
    with pytest.raises(ConfigError, match=fix):
        await runner().load_state(Shop().agent, saved)


def office(*steps):
    """Desk hands off to Sales, and Sales to Shop, which has the tool."""
    shop = Shop(*steps)
    sales = Agent("Sales", model=shop.model, handoffs=[handoff(shop.agent)])
    return Agent("Desk", model=shop.model, handoffs=[handoff(sales)]), shop


async def resume_in_this_process(store, saved):
    desk, shop = office(SECRET)
    guarded = pausing(asks(), redacts("on_output"), store=store)
    state = await guarded.load_state(desk, saved)
    answer(state, state.get_interruptions()[0], True)
    result = await guarded.run(desk, state)
    print(json.dumps([shop.refunds, result.final_output, len(shop.model.last_call.input)]))


async def test_a_run_that_paused_behind_two_handoffs_resumes_in_another_process(tmp_path):
    desk, _ = office(
        call("transfer_to_sales"), call("transfer_to_shop"), call("refund", amount=840)
    )
    store = str(tmp_path / "bus.db")
    guarded = pausing(asks(), redacts("on_output"), store=store)
    paused = await guarded.run(desk, "Hi", tags={"customer": "c-17"})
    program = (
        f"import asyncio, sys; from {__name__} import resume_in_this_process as resume;"
        "asyncio.run(resume(sys.argv[1], sys.stdin.read()))"
    )

    resumed = subprocess.run(
        [sys.executable, "-c", program, store],
        input=paused.to_state().to_string(),
        capture_output=True,
        text=True,
        cwd=Path(__file__).parents[3],
    )

    assert (resumed.stderr, json.loads(resumed.stdout)) == ("", [[840], "[X]", 7])
