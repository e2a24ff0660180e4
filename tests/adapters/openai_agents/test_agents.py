"""Handoffs, and agents as tools."""

from dataclasses import replace

import pytest
from agents import Agent, Handoff, RunConfig, Runner, function_tool, handoff
from agents.tool_context import ToolContext
from pydantic import BaseModel

from guardbus import ConfigError, Guard, Rewrite, Tool
from guardbus_guards import SpendCap, ToolAmount

from .support import (
    SECRET,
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
    redacts,
    runner,
)

pytestmark = pytest.mark.anyio


def chosen_late(agent):
    async def choose(context, arguments):
        return agent

    return Handoff("transfer_to_shop", "", {}, choose, "anyone")


def no_refunds():
    return denies("before_tool", lambda call: call.name == "refund")


@pytest.mark.parametrize("link", [lambda agent: agent, handoff, chosen_late])
async def test_the_target_of_a_handoff_is_guarded(link, streamed):
    shop = Shop(call("refund", amount=840), SECRET)
    desk = Agent("Desk", model=Script(call("transfer_to_shop")), handoffs=[link(shop.agent)])

    result = await go(runner(no_refunds(), redacts("on_output")), desk, streamed=streamed)

    assert (shop.refunds, result.final_output) == ([], "[X]")
    assert result.last_agent is shop.agent


async def test_handoffs_in_a_circle_send_what_they_send_unguarded(streamed):
    steps = [call("transfer_to_shop"), call("transfer_to_desk"), call("transfer_to_shop"), "Done."]
    sent = []
    for each in (Runner, runner()):
        model = Script(*steps[:-1], ValueError())
        desk, shop = Agent("Desk", model=model), Agent("Shop", model=model)
        desk.handoffs, shop.handoffs = [handoff(shop)], [desk]
        with pytest.raises(ValueError, match=r"^$"):
            await go(each, desk, streamed=streamed)
        sent.append([(c.input, [h.tool_name for h in c.handoffs]) for c in model.calls])

    assert sent[0] == sent[1]


async def test_a_denied_handoff_does_not_happen(streamed):
    shop, entered, session = Shop("Never."), [], Session()
    model = Script(call("transfer_to_shop"), "I cannot.")
    link = handoff(shop.agent, on_handoff=lambda context: entered.append(1))
    desk = Agent("Desk", model=model, handoffs=[link])

    result = await go(
        runner(denies("before_tool", lambda call: call.delegates)),
        desk,
        streamed=streamed,
        session=session,
    )

    assert (result.last_agent, entered, code(model.tool_outputs[0])) == (desk, [], "no")
    assert is_paired(session.items)


class Reason(BaseModel):
    text: str


async def test_a_handoff_gets_rewritten_arguments_and_raises_its_own_errors():
    def refuse(context, reason):
        raise LookupError(reason.text)

    link = handoff(Shop().agent, on_handoff=refuse, input_type=Reason)
    desk = Agent("Desk", model=Script(call("transfer_to_shop", text=SECRET)), handoffs=[link])

    with pytest.raises(LookupError, match=r"\[X\]"):
        await go(runner(redacts("before_tool")), desk)


def boss(tool, *steps):
    return Shop(*(steps or (call("shop", input="Go"), "Done.")), name="Boss", tools=[tool])


@pytest.mark.parametrize("on_stream", [None, lambda event: None])
async def test_a_sub_agent_is_a_child_run_that_shares_the_budget(on_stream, streamed):
    runs = []

    class Sees(Guard):
        def on_end(self, outcome, run):
            runs.append((run.parent is not None, run.session_id, dict(run.tags), outcome))

    guarded = runner(SpendCap("500", meter=ToolAmount("refund", "amount"), per="run"), Sees())
    shop = Shop(call("refund", amount=420), "Refused.")
    tool = guarded.as_tool(shop.agent, "shop", "Refunds.", on_stream=on_stream)
    top = boss(tool, call("refund", amount=420), call("shop", input="Again"), "Done.")

    await go(guarded, top.agent, streamed=streamed, session=Session(), tags={"customer": "c"})

    assert (top.refunds, shop.refunds, top.model.tool_outputs[1]) == ([420], [], "Refused.")
    assert shop.model.calls[0].input == [{"role": "user", "content": "Again"}]
    assert runs == [(child, "s-1", {"customer": "c"}, "completed") for child in (True, False)]


async def test_a_sub_agents_input_and_session_are_guarded():
    shop, session = Shop("Noted."), Session()
    tool = runner(redacts("on_input")).as_tool(
        shop.agent, "shop", "", parameters=Reason, session=session
    )

    await go(runner(), boss(tool, call("shop", text=SECRET), "Done.").agent)

    assert holds("[X]", session.items)
    assert not holds(SECRET, session.written, shop.model.last_call.input)


async def test_the_sdks_own_as_tool_is_refused_unless_it_is_accepted():
    shop = Shop("Unguarded.")
    top = boss(shop.agent.as_tool("shop", ""))

    with pytest.raises(ConfigError, match=r"runner\.as_tool"):
        await go(runner(), top.agent)
    assert top.model.calls == ()

    await go(runner(hosted_tools=True), top.agent)
    assert top.model.tool_outputs == ["Unguarded."]


async def test_a_tool_that_runs_an_agent_itself_gets_the_applications_own_config():
    config, calls, inner = RunConfig(), [], Shop("Inner.")

    @function_tool(name_override="shop")
    async def nested(context: ToolContext, input: str) -> str:
        assert context.run_config is config
        return (await Runner.run(inner.agent, input, run_config=config)).final_output

    top = boss(nested)

    await go(runner(on("before_model", calls.append)), top.agent, run_config=config)

    assert (top.model.tool_outputs, len(calls)) == (["Inner."], 2)


async def test_a_guard_can_change_the_description_of_a_handoff():
    def reword(call):
        return Rewrite(replace(call, tools=[Tool("transfer_to_shop", "For refunds only.")]))

    link = handoff(Shop().agent)
    desk = Agent("Desk", model=Script("Hi."), handoffs=[link])

    await go(runner(on("before_model", reword)), desk)

    assert desk.model.last_call.handoffs[0].tool_description == "For refunds only."
    assert link.tool_description != "For refunds only."
