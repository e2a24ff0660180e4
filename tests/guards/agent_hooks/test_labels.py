"""`result_labels` come back as `source_labels` on whatever may derive from the data."""

import pytest
from agent_hooks import Decision, InterceptionEmitter, Verdict

from guardbus import Bus, Denied, Deny, Input, Output, ToolCall, guard
from guardbus.testing import converse
from guardbus_guards import AgentHooks

from .support import At, refund_desk

pytestmark = pytest.mark.anyio

LABEL = Verdict(Decision.ALLOW, result_labels=("secret",))
REFUND = [ToolCall("issue_refund", {"amount": 1}), "Done."]


def labelled(interceptor, namespace="guardbus"):
    """The points at which it was shown the label."""
    return [
        context["interception_point"]
        for context in interceptor.contexts
        if context["extensions"].get(namespace, {}).get("source_labels") == ["secret"]
    ]


@pytest.mark.parametrize(
    "given",
    [
        lambda one: {"DataFlow": one},
        lambda one: InterceptionEmitter(timeout=None).register(one, "data-flow"),
    ],
)
async def test_the_label_of_a_result_is_recorded_and_shown_at_every_later_point(given):
    records, interceptor = [], At("post_tool_call", LABEL)
    bus = Bus([AgentHooks(given(interceptor))], observers=[records.append])

    await converse(bus, "Refund me.", REFUND, tools=[refund_desk()[0]])

    later = ["pre_model_call", "post_model_call", "output", "agent_shutdown"]
    assert labelled(interceptor) == labelled(interceptor, "data_flow") == later
    [record] = [record for record in records if record.code == "labelled"]
    assert (record.tool, record.hops[0].details["labels"]) == ("issue_refund", ["secret"])


@pytest.mark.parametrize("denier", ["nobody", "interceptor", "guard"])
async def test_the_label_of_a_call_counts_only_if_the_call_is_made(denier):
    @guard
    def later(call: ToolCall, run):
        return Deny("no") if denier == "guard" else None

    first = At("pre_tool_call", LABEL)
    second = At("pre_tool_call", Verdict.deny(reason="no")) if denier == "interceptor" else At()

    await converse([AgentHooks([first, second]), later], "Go.", REFUND, tools=[refund_desk()[0]])

    assert labelled(first)[:1] == (["post_tool_call"] if denier == "nobody" else [])


async def turn(interceptor, store, session):
    async with (
        Bus([AgentHooks([interceptor])], store=store) as bus,
        bus.run(session=session) as run,
    ):
        await run.check(Input("Hi."))
        await run.check(Output("Hello."))
    return labelled(interceptor)


async def test_labels_outlast_a_restart_and_stay_in_their_conversation(tmp_path):
    store = tmp_path / "bus.db"
    await turn(At("output", LABEL), store, "s-1")

    assert await turn(At(), store, "s-1") == ["agent_startup", "output", "agent_shutdown"]
    assert await turn(At(), store, "s-2") == []


async def test_a_conversation_without_a_store_warns_that_it_will_lose_them(caplog):
    assert await turn(At("input", LABEL), None, "s-1") == ["output", "agent_shutdown"]
    assert "give the bus a store" in caplog.text


async def test_a_sub_agent_s_label_reaches_its_parent():
    def refuse(context):
        labels = context["extensions"]["guardbus"].get("source_labels")
        return Verdict.deny(reason=labels[0]) if labels else Verdict(Decision.ALLOW)

    bus = Bus([AgentHooks([At("input", LABEL), At("post_tool_call", refuse)])])

    async def helper(call):
        async with bus.run() as run:
            await run.check(Input("Look it up."))

    with pytest.raises(Denied, match="secret"):
        async with bus.run() as run:
            await run.call(ToolCall("helper"), helper)
