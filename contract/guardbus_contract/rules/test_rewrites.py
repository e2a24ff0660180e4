"""A rewrite takes effect in full, or stops the run."""

import json
from dataclasses import replace
from datetime import date

import pytest
from pydantic import BaseModel

from guardbus import Bus, GuardFailed, Input, Message, ModelResult, Rewrite, Tool, ToolCall
from guardbus_contract.support import SECRET, Tools, hooked, redacts_secret, texts

REFUND = ToolCall("refund", {"amount": 5}, "c1")
LOOKUP = ToolCall("lookup", {"query": "q"}, "c2")


class Order(BaseModel):
    amount: int


def changing(hook, **changes):
    """A bus that changes fields of an event. Each change is a function of the field's value."""

    def check(event, run):
        new = {name: change(getattr(event, name)) for name, change in changes.items()}
        return Rewrite(replace(event, **new))

    return Bus([hooked("Editor", **{hook: check})])


def giving_arguments(hook, args):
    if hook == "before_tool":
        return changing(hook, args=lambda _: args)
    return changing(hook, tool_calls=lambda calls: [replace(call, args=args) for call in calls])


@pytest.mark.parametrize(
    "args",
    [
        {"order": {"amount": 5}, "dry_run": True},
        {"order": {"amount": 5, "dry_run": True}},
        {},
    ],
    ids=["undeclared", "nested", "missing"],
)
async def test_arguments_that_the_tool_would_not_get_as_rewritten_stop_the_run(host, args):
    paid = []

    async def refund(order: Order) -> str:
        """Pay a refund."""
        paid.append(order)
        return "paid"

    script = [ToolCall("refund", {"order": {"amount": 5}}), "Done."]
    agent = host.agent(giving_arguments("before_tool", args), script, [refund])
    with pytest.raises(GuardFailed, match=r"Editor.*cannot be applied"):
        await agent.run("hello")
    assert paid == []


async def test_an_argument_that_the_tool_declares_can_be_added(host):
    paid = []

    async def refund(amount: int, dry_run: bool = False) -> str:
        """Pay a refund."""
        paid.append((amount, dry_run))
        return "paid"

    bus = giving_arguments("before_tool", {"amount": 5, "dry_run": True})
    await host.agent(bus, [REFUND, "Done."], [refund]).run("hello")
    assert paid == [(5, True)]


async def test_a_rewrite_is_not_blamed_for_arguments_that_never_fitted(host):
    async def book(on: date, note: str) -> str:
        """Book a day."""
        return "booked"

    script = [ToolCall("book", {"on": "soon", "note": SECRET}), "Sorry."]
    agent = host.agent(Bus([hooked(before_tool=redacts_secret)]), script, [book])
    assert (await agent.run("hi")).text == "Sorry."


@pytest.mark.parametrize("field", ["description", "parameters"])
async def test_the_model_gets_a_rewritten_tool_and_the_real_one_runs(host, field):
    capped = {"type": "object", "properties": {"amount": {"type": "integer", "maximum": 9}}}
    new = {"description": "Pay up to nine.", "parameters": capped}[field]

    def redescribe(call, run):
        if call.iteration == 0:
            [old] = call.tools
            fields = {"description": old.description, "parameters": old.parameters, field: new}
            return Rewrite(replace(call, tools=[Tool(old.name, **fields)]))

    tools = Tools()
    agent = host.agent(Bus([hooked(before_model=redescribe)]), [REFUND, "Done."], tools.all[1:2])
    await agent.run("hello")
    [first], [second] = agent.model.tools
    assert (first.description == "Pay up to nine.") == (field == "description")
    assert (first.parameters["properties"] == capped["properties"]) == (field == "parameters")
    assert second.description == "Pay a refund."
    assert "maximum" not in second.parameters["properties"]["amount"]
    assert tools.ran == [("refund", 5)]


async def test_the_model_gets_tools_in_the_order_that_a_guard_gave_them(host):
    bus = changing("before_model", tools=lambda tools: tools[::-1])
    agent = host.agent(bus, ["Done."], Tools().all)
    await agent.run("hello")
    assert agent.offered == [["broken", "dossier", "refund", "lookup"]]


async def test_calls_are_shown_and_stored_in_the_order_that_a_guard_gave_them(host):
    bus = changing("after_model", tool_calls=lambda calls: calls[::-1])
    agent = host.agent(bus, [[REFUND, LOOKUP], "Done."], Tools().all)
    conversation = agent.conversation()
    reply = await agent.run("hello", conversation)
    stored, sent = (
        [entry.call_id for entry in entries if entry.kind == "call"]
        for entries in (conversation.history(), agent.requests[1])
    )
    assert reply.calls == stored == sent == ["c2", "c1"]


async def test_a_guard_can_put_a_call_of_its_own_in_a_reply(host):
    tools, own = Tools(), ToolCall("refund", {"amount": 2})
    bus = changing("after_model", tool_calls=lambda calls: [own] if calls else [])
    reply = await host.agent(bus, [[REFUND, LOOKUP], "Done."], tools.all).run("hello")
    assert (tools.ran, reply.text) == ([("refund", 2)], "Done.")


@pytest.mark.parametrize("new", [True, 1.0])
@pytest.mark.parametrize("hook", ["after_model", "before_tool"])
async def test_an_argument_that_only_changes_its_type_is_changed(host, hook, new):
    got = []

    async def configure(value: int | float | bool, more: list[int | float | bool]) -> str:
        """Set values."""
        got.extend([value, *more])
        return "set"

    script = [ToolCall("configure", {"value": 1, "more": [1]}), "Done."]
    bus = giving_arguments(hook, {"value": new, "more": [new]})
    await host.agent(bus, script, [configure]).run("hello")
    assert [type(each) for each in got] == [type(new)] * 2


@pytest.mark.parametrize("new", [True, 1.0])
@pytest.mark.parametrize("nested", [False, True], ids=["bare", "nested"])
async def test_a_result_that_only_changes_its_type_is_changed(host, nested, new):
    async def count() -> object:
        """Count."""
        return {"n": 1} if nested else 1

    bus = changing("after_tool", value=lambda _: {"n": new} if nested else new)
    agent = host.agent(bus, [ToolCall("count"), "Done."], [count])
    await agent.run("hello")
    assert json.dumps(new) in texts(agent.requests[1], "result")[0].lower()


async def test_a_value_that_a_guard_gives_a_failed_call_reaches_the_model(host):
    bus = changing("after_tool", value=lambda _: "Try later.")
    agent = host.agent(bus, [ToolCall("broken"), "Done."], Tools().all)
    await agent.run("hello")
    assert texts(agent.requests[1], "result") == ["Try later."]


async def test_a_message_that_a_guard_adds_to_the_input_is_sent_and_stored(host):
    def frame(event, run):
        return Rewrite(Input([Message("user", "Beware."), *event.messages]))

    agent = host.agent(Bus([hooked(on_input=frame)]), ["Done."])
    conversation = agent.conversation()
    await agent.run("hello", conversation)
    for entries in (agent.requests[0], conversation.history()):
        assert "\n".join(texts(entries, "user")) == "Beware.\nhello"


async def test_memory_can_be_added_to_a_run_without_a_conversation(host):
    recalls = hooked(on_memory=lambda memory, run: Rewrite(memory.with_message("Likes tea.")))
    agent = host.agent(Bus([recalls]), [LOOKUP, "Done."], Tools().all)
    await agent.run("hello")
    assert [texts(request, "user") for request in agent.requests] == [["Likes tea.", "hello"]] * 2


async def test_a_guard_can_answer_in_the_models_place_and_is_checked(host):
    cache = hooked(around_model=lambda call, proceed, run: ModelResult(call, f"cached {SECRET}"))
    agent = host.agent(Bus([cache, hooked(on_output=redacts_secret)]), [])
    reply = await agent.run("hello")
    assert (reply.text, agent.requests) == ("cached [X]", [])
    assert "".join(reply.chunks) == "cached [X]" * host.streamed
