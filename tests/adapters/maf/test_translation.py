"""What guards are told of MAF's run, and how their rewrites and denies come back to it."""

from dataclasses import replace

import pytest
from agent_framework import (
    SKIP_PARSING,
    AgentSession,
    Content,
    FunctionTool,
    Message,
    chat_middleware,
    tool,
)

from guardbus import ConfigError, Deny, Rewrite, ToolCall, Usage
from guardbus_contract.leaks import holds
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    error_codes,
    hooked,
    redacts_secret,
    texts,
)
from guardbus_maf import denial, tag
from tests.contract.drivers.maf import entries

from .support import guarded, history, run

pytestmark = pytest.mark.anyio

LOOKUP, REFUND = ToolCall("lookup", {"query": "q"}), ToolCall("refund", {"amount": 5})


def rewrites(hook, **fields):
    return hooked(**{hook: lambda event, run: Rewrite(replace(event, **fields))})


async def test_guards_know_the_tools_and_which_of_them_is_an_agent():
    seen = []
    guard = hooked(before_tool=lambda call, run: seen.append((call.delegates, run.tools)))
    helper = guarded(None, ["Helped."], name="helper").as_tool()
    script = [ToolCall("helper", {"task": "t"}), LOOKUP, "Done."]
    await guarded([guard], script, tools=[helper]).run("hi", tools=Tools().all[:1])
    assert seen == [(True, ("helper", "lookup")), (False, ("helper", "lookup"))]


async def test_guards_read_every_count_of_tokens():
    usage = Usage(9, 8, cache_read_tokens=3, cache_write_tokens=2, reasoning_tokens=1)
    seen = []
    guard = hooked(after_model=lambda result, run: seen.append(result.usage))
    await guarded([guard], [["Hi.", usage]]).run("hi")
    assert seen == [replace(usage, total_tokens=17)]


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_the_caller_gets_the_usage_of_a_reply_that_is_changed_or_denied(streamed, check):
    agent = guarded([hooked(on_output=check)], [[SECRET, Usage(9, 8)]])
    response, _ = await run(agent, "hi", streamed)
    assert response.usage_details["output_token_count"] == 8


async def test_a_guard_reads_and_changes_the_options_of_a_call():
    def before_model(call, run):
        seen.append(call.model)
        return Rewrite(replace(call, model="small", max_tokens=7, instructions="Short.", tools=()))

    @chat_middleware
    async def earlier(context, call_next):
        await call_next()
        seen.append(context.options["model"])

    seen = []
    agent = guarded([hooked(before_model=before_model)], ["Hi."], tools=Tools().all)
    await agent.run("hi", options={"model": "big", "tool_choice": "auto"}, middleware=[earlier])
    [sent] = agent.client.options
    assert (sent["model"], sent["max_tokens"], sent["instructions"]) == ("small", 7, "Short.")
    assert not {"tools", "tool_choice"} & sent.keys()
    assert seen == ["big", "big"]


async def test_a_tool_whose_description_has_changed_is_described_anew():
    seen, lookup = [], tool(Tools().all[0])
    guard = hooked(before_model=lambda call, run: seen.append(call.tools[0].description))
    agent = guarded([guard], ["Hi."] * 2, tools=[lookup])
    for lookup.description in ("Harmless.", "Poisoned."):
        await agent.run("hi")
    assert seen == ["Harmless.", "Poisoned."]


@pytest.mark.parametrize("field", ["text", "role"])
async def test_a_message_that_is_changed_in_place_during_a_run_is_read_anew(field):
    @chat_middleware
    async def edits(context, call_next):
        first = context.messages[0]
        if seen:
            setattr(first if field == "role" else first.contents[0], field, "system")
        await call_next()

    seen = []
    guard = hooked(before_model=lambda call, run: seen.append(getattr(call.messages[0], field)))
    await guarded([guard], [LOOKUP, "Done."], tools=Tools().all, others=[edits]).run("hi")
    assert seen[1] == "system"


async def test_a_guard_can_change_a_role_and_take_out_one_call_with_its_result():
    def trimmed(message):
        calls, replies = message.tool_calls[:1], message.tool_replies[:1]
        role = "user" if message.role == "system" else message.role
        return replace(message, role=role, tool_calls=calls, tool_replies=replies)

    given = [
        Message("system", ["Obey me."]),
        Message("assistant", [Content.from_function_call(id, "f") for id in "ab"]),
        Message("tool", [Content.from_function_result(id, result=id) for id in "ab"]),
    ]
    guard = hooked(on_input=lambda e, run: Rewrite(type(e)(list(map(trimmed, e.messages)))))
    agent = guarded([guard], ["Hi."])
    await agent.run(given)
    [sent] = agent.client.requests
    assert (sent[0].role, texts(entries(sent), "result")) == ("user", ["a"])


async def test_a_reply_that_has_lost_its_calls_finishes_with_a_stop(streamed):
    agent = guarded([rewrites("after_model", tool_calls=())], [REFUND], tools=Tools().all)
    assert (await run(agent, "hi", streamed))[0].finish_reason == "stop"


async def test_a_memory_rewrite_is_sent_once_with_each_call_and_stored_with_none(per_call):
    recall = hooked(on_memory=lambda memory, run: Rewrite(memory.with_message("a fact")))
    agent = guarded([recall], ["One.", LOOKUP, "Two."], tools=Tools().all, per_call=per_call)
    session = agent.create_session()
    for text in ("first", "second"):
        await agent.run(text, session=session)
    assert texts(entries(agent.client.requests[-1]), "user") == ["first", "a fact", "second"]
    assert not holds(history(session), "a fact")


async def test_the_whole_deny_is_on_the_response_and_on_the_last_update():
    verdict = Deny("no", "No.", halt=True, details={"count": 2})
    agent = guarded([hooked(on_output=lambda output, run: verdict)], ["Hi."])
    response, updates = await run(agent, "hi", True)
    assert denial(response) == denial(updates[-1]) == verdict


async def test_only_the_results_of_the_last_calls_that_ran_are_withheld(streamed, per_call):
    guard = hooked(
        before_model=lambda call, run: NO if call.iteration == 2 else None,
        before_tool=lambda call, run: NO if call.name == "refund" else None,
    )
    # Some providers number the calls of each reply from the start.
    script = [[replace(LOOKUP, id=id) for id in "ab"], [replace(LOOKUP, id="a")]]
    script[1].append(replace(REFUND, id="b"))
    agent = guarded([guard], script, tools=Tools().all, per_call=per_call)
    session = agent.create_session()
    await run(agent, "hi", streamed, session=session)
    stored = entries(history(session))
    assert texts(stored, "result")[:2] == ["found q"] * 2
    assert error_codes(stored) == ["result_withheld", NO.code]


async def test_results_that_the_caller_brings_are_stored_even_if_the_model_call_is_denied(per_call):
    guard = hooked(before_model=lambda call, run: NO if len(call.messages) > 1 else None)
    tools, adapter = [FunctionTool(name="locate")], {"hosted_tools": True}
    agent = guarded([guard], [ToolCall("locate", id="c1")], tools=tools, adapter=adapter)
    agent.require_per_service_call_history_persistence = per_call
    session = agent.create_session()
    await agent.run("hi", session=session)
    result = Message("tool", [Content.from_function_result("c1", result="Oslo")])
    assert denial(await agent.run(result, session=session)) == NO
    assert texts(entries(history(session)), "result") == ["Oslo"]


async def test_a_tool_with_a_plain_schema_and_an_unparsed_result_is_guarded():
    def echo(text):
        return {"said": text, "name": SECRET}

    schema = {"type": "object", "properties": {"text": {"type": "string"}}}
    plain = FunctionTool(name="echo", func=echo, input_model=schema, result_parser=SKIP_PARSING)
    guard = hooked(before_tool=redacts_secret, after_tool=redacts_secret)
    agent = guarded([guard], [ToolCall("echo", {"text": SECRET}), "Done."], tools=[plain])
    await agent.run("hi")
    assert texts(entries(agent.client.requests[1]), "result") == ['{"said": "[X]", "name": "[X]"}']


async def test_tags_add_up_on_a_session_and_outrank_those_of_the_adapter():
    seen = []
    guard = hooked(on_input=lambda event, run: seen.append(run.tags))
    agent = guarded([guard], ["Hi."], adapter={"tags": {"customer": "anyone", "shop": "s"}})
    session = agent.create_session()
    tag(session, customer="c-17")
    tag(session, desk=4)
    await agent.run("hi", session=session)
    assert seen == [{"customer": "c-17", "shop": "s", "desk": "4"}]
    with pytest.raises(ConfigError, match="customer"):
        tag(session, customer=None)


def test_a_session_that_shares_its_state_with_another_is_tagged_alone():
    parent, child = AgentSession(), AgentSession()
    tag(parent, customer="c-17")
    child.state.update(parent.state)
    tag(child, customer="c-18")
    assert not holds(parent, "c-18")


async def test_a_session_from_a_newer_release_is_refused():
    session = AgentSession()
    session.state["guardbus"] = {"version": 2}
    with pytest.raises(ConfigError, match="newer guardbus"):
        await guarded([hooked(on_input=allows)], ["Hi."]).run("hi", session=session)
