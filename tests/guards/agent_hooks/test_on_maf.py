"""On a real agent, streamed and not: mostly what the conformance kit cannot see."""

import json
from importlib.resources import files

import anyio
import pytest
from agent_framework import Agent, Content, Message
from agent_hooks import ALLOW, Verdict

from guardbus import Bus, GuardFailed, ToolCall
from guardbus_contract.leaks import holds
from guardbus_guards import PII, AgentHooks, Retry
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient
from tests.contract.drivers.maf import DRIVERS

from .support import SECRET, At, RefundLimit, deny_secret, points, redact, refund_desk, transform

pytestmark = pytest.mark.anyio

ASKING = ["agent_startup", "input", "pre_model_call", "post_model_call", "pre_tool_call"]
ANSWERING = ["pre_model_call", "post_model_call", "output", "agent_shutdown"]


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture(params=DRIVERS, ids=lambda driver: driver.name)
def host(request):
    return request.param


@pytest.fixture(params=[each for each in DRIVERS if each.streamed], ids=lambda each: each.name)
def streaming_host(request):
    return request.param


def behind(*interceptors, **options):
    return Bus([AgentHooks(interceptors, **options)])


def refund(amount):
    return [ToolCall("issue_refund", {"amount": amount}, "c1"), "Done."]


def results(request):
    return [entry.text for entry in request if entry.kind == "result"]


async def test_a_refund_over_the_limit_is_denied_and_has_no_post_tool_call(host):
    records, (tool, paid) = [], refund_desk()
    agent = host.agent(behind(RefundLimit(), record_sink=records.append), refund(840), [tool])

    await agent.run("Refund me.")

    assert paid == []
    assert points(records) == [*ASKING, *ANSWERING]
    assert [record.sequence for record in records] == list(range(9))
    assert [r.verdict.reason for r in records if not r.proceeds] == ["refund_over_limit"]
    error = {"code": "refund_over_limit", "message": "A manager must agree."}
    assert json.loads(results(agent.requests[1])[0]) == {"error": error}


async def test_a_refund_under_the_limit_adds_post_tool_call(host):
    records, (tool, paid) = [], refund_desk()
    agent = host.agent(behind(RefundLimit(), record_sink=records.append), refund(100), [tool])

    await agent.run("Refund me.")

    assert paid == [100]
    assert points(records) == [*ASKING, "post_tool_call", *ANSWERING]


async def test_every_context_fits_the_schema_of_its_point(host):
    jsonschema = pytest.importorskip("jsonschema")
    watcher, (tool, _) = At(), refund_desk()
    agent = host.agent(behind(watcher), refund(1), [tool], instructions="Be brief.")

    await agent.run("Refund me.", agent.conversation(customer="c-17"))

    assert len({context["interception_point"] for context in watcher.contexts}) == 8
    for context in watcher.contexts:
        point = context["interception_point"]
        path = files("agent_hooks") / "schema" / "agent-context" / f"{point}.schema.json"
        schema = json.loads(path.read_text(encoding="utf-8"))
        schema["properties"]["interception_point"] = {"const": point}
        jsonschema.validate(context, schema)
    assert watcher.contexts[0]["agent_init"]["tools_registered"] == ["issue_refund"]
    assert watcher.contexts[0]["extensions"]["guardbus"]["tags"] == {"customer": "c-17"}


async def test_interceptors_that_allow_change_nothing(host):
    seen = []
    for bus in (None, behind(At())):
        agent = host.agent(bus, refund(1), [refund_desk()[0]], instructions="Be brief.")
        conversation = agent.conversation()
        reply = await agent.run("Refund me.", conversation)
        seen.append((reply.text, agent.requests, agent.instructions, conversation.history()))

    assert seen[0] == seen[1]


@pytest.mark.parametrize("answer", [redact, deny_secret])
async def test_a_secret_in_the_input_is_neither_sent_nor_stored(host, answer):
    agent = host.agent(behind(At("input", answer)), ["Hello."])
    conversation = agent.conversation()

    reply = await agent.run(["Hello.", f"It is {SECRET}."], conversation)

    assert not holds((agent.sent, conversation.saved(), reply.objects), SECRET)
    if answer is redact:
        assert [entry.text for entry in agent.requests[0]] == ["Hello.", "It is [gone]."]
    else:
        assert (agent.requests, reply.text) == ([], "Not that.")


async def test_a_deny_before_the_model_means_that_it_is_not_called(host):
    agent = host.agent(behind(At("pre_model_call", deny_secret)), ["Hello."])

    reply = await agent.run(SECRET)

    assert (agent.requests, reply.denial.code) == ([], "secret")


async def test_a_transform_before_the_model_reaches_every_part_of_the_request(host):
    async def look_up(word: str):
        return f"{word} is a fish"

    script = [ToolCall("look_up", {"word": SECRET}), "Done."]
    bus = behind(At("pre_model_call", redact))
    agent = host.agent(bus, script, [look_up], instructions=f"Never say {SECRET}.")

    await agent.run(f"What is {SECRET}?")

    assert not holds(agent.sent, SECRET)
    assert agent.instructions == ["Never say [gone]."] * 2
    assert [entry.text for entry in agent.requests[1]] == [
        "What is [gone]?",
        'look_up {"word": "[gone]"}',
        "[gone] is a fish",
    ]


async def test_a_transform_keeps_the_image_of_a_changed_message_but_not_of_a_dropped_one():
    def drop_the_first(context):
        kept = [{**entry, "content": entry["content"].upper()} for entry in context["target"][2:]]
        return transform("$target", [context["target"][1], *kept])

    def pictured(text):
        return Message("user", [text, Content.from_data(text.encode(), "image/png")])

    client = ScriptedClient(["Nice."])
    agent = Agent(
        client=client, middleware=[middleware(behind(At("pre_model_call", drop_the_first)))]
    )
    messages = [pictured("one"), Message("assistant", ["Yes?"]), pictured("two")]

    await agent.run(messages)

    assert [message.text for message in client.requests[0]] == ["Yes?", "TWO"]
    images = [c.uri for m in client.requests[0] for c in m.contents if c.type == "data"]
    assert images == [messages[2].contents[1].uri]


@pytest.mark.parametrize("point", ["post_model_call", "output"])
@pytest.mark.parametrize("answer", [redact, deny_secret])
@pytest.mark.parametrize("beside_a_call", [False, True])
async def test_a_secret_in_a_reply_is_neither_shown_nor_stored(host, point, answer, beside_a_call):
    tool, paid = refund_desk()
    first = ["It is ", SECRET, ".", *[ToolCall("issue_refund", {"amount": 1})] * beside_a_call]
    agent = host.agent(behind(At(point, answer)), [first, "Done."], [tool])
    conversation = agent.conversation()

    reply = await agent.run("Tell me.", conversation)

    assert not holds((reply.objects, conversation.saved(), agent.sent), SECRET)
    assert reply.text.startswith("It is [gone]." if answer is redact else "Not that.")
    assert paid == ([1] if beside_a_call and answer is redact else [])


async def test_reasoning_is_shown_to_interceptors_and_goes_when_the_text_is_transformed(host):
    interceptor = At("output", redact)
    script = [[Content.from_text_reasoning(text=f"Say {SECRET}."), SECRET]]
    agent = host.agent(behind(interceptor), script)

    reply = await agent.run("Tell me.")

    assert interceptor.saw("output")[0]["extensions"]["guardbus"]["reasoning"] == [f"Say {SECRET}."]
    assert reply.text == "[gone]"
    assert not holds(reply.objects, SECRET)


async def test_a_transform_of_a_reply_changes_and_drops_its_tool_calls(host):
    def keep_one(context):
        if not (calls := context["target"]["tool_calls"]):
            return ALLOW
        return transform("$target.tool_calls", [{**calls[1], "args": {"amount": 7}}])

    tool, paid = refund_desk()
    calls = [ToolCall("issue_refund", {"amount": amount}) for amount in (1, 2)]
    agent = host.agent(behind(At("post_model_call", keep_one)), [calls, "Done."], [tool])

    assert (await agent.run("Refund me.")).text == "Done."
    assert paid == [7]


@pytest.mark.parametrize("answer", [redact, deny_secret])
@pytest.mark.parametrize("fails", [False, True])
async def test_a_secret_from_a_tool_is_neither_sent_nor_stored(host, answer, fails):
    async def look_up():
        if fails:
            raise LookupError(f"no {SECRET}")
        return f"no {SECRET}"

    interceptor = At("post_tool_call", answer)
    agent = host.agent(behind(interceptor), [ToolCall("look_up"), "Done."], [look_up])
    conversation = agent.conversation()

    reply = await agent.run("Look.", conversation)

    (context,) = interceptor.saw("post_tool_call")
    assert context["tool_result"] == {"value": f"no {SECRET}", "is_error": fails}
    assert not holds((agent.sent, conversation.saved(), reply.objects), SECRET)
    assert ("no [gone]" if answer is redact else "Not that.") in results(agent.requests[1])[0]


async def test_a_retried_tool_is_bracketed_once(host):
    failures, records = [ConnectionError(), ConnectionError()], []

    async def get_rate():
        if failures:
            raise failures.pop()
        return "1.1"

    hooks = AgentHooks([At()], record_sink=records.append)
    bus = Bus([hooks, Retry(tools=["get_rate"], backoff=0.001)])
    agent = host.agent(bus, [ToolCall("get_rate"), "Done."], [get_rate])

    await agent.run("Rate?")

    assert results(agent.requests[1]) == ["1.1"]
    assert points(records) == [*ASKING, "post_tool_call", *ANSWERING]


async def test_parallel_calls_each_get_their_own_verdict(host):
    class Slow:
        async def intercept(self, context):
            if context["interception_point"] != "pre_tool_call":
                return ALLOW
            amount = context["target"]["amount"]
            waiting.append(amount)
            while len(waiting) < 3:  # all three emissions are in flight at once
                await anyio.sleep(0)
            return {1: ALLOW, 2: Verdict.deny(reason="two"), 3: transform("$target.amount", 30)}[
                amount
            ]

    waiting, watcher, records, (tool, paid) = [], At(), [], refund_desk()
    calls = [ToolCall("issue_refund", {"amount": n}, f"id-{n}") for n in (1, 2, 3)]
    bus = behind(watcher, Slow(), record_sink=records.append)

    await host.agent(bus, [calls, "Done."], [tool]).run("Refund me.")

    assert sorted(paid) == [1, 30]
    ran = {c["tool_call"]["id"]: c["tool_call"]["args"] for c in watcher.saw("post_tool_call")}
    assert ran == {"id-1": {"amount": 1}, "id-3": {"amount": 30}}
    assert sorted(record.sequence for record in records) == list(range(len(records)))


async def test_a_transform_that_the_tool_cannot_take_stops_the_run(host):
    tool, paid = refund_desk()
    bus = behind(At("pre_tool_call", transform("$target.amount", "plenty")))

    with pytest.raises(GuardFailed, match="cannot be applied"):
        await host.agent(bus, refund(1), [tool]).run("Refund me.")
    assert paid == []


async def test_an_escalation_pauses_the_agent_until_it_is_approved(host):
    tool, paid = refund_desk()
    bus = Bus([AgentHooks([RefundLimit()])], approver="pause", store=":memory:")
    agent = host.agent(bus, refund(840), [tool])
    conversation = agent.conversation()

    paused = await agent.run("Refund me.", conversation)
    assert paid == []
    reply = await agent.resume(conversation.reloaded(), paused.pending, True)

    assert (paid, reply.text) == ([840], "Done.")


async def test_a_failed_model_call_ends_the_session_with_an_error(host):
    watcher = At()

    with pytest.raises(ConnectionError):
        await host.agent(behind(watcher), [ConnectionError()]).run("Hello.")

    assert watcher.saw("post_model_call") == []
    assert watcher.contexts[-1]["summary"] == {"reason": "error"}


async def test_interceptors_see_what_earlier_guards_left(host):
    watcher = At()
    agent = host.agent(Bus([PII(), AgentHooks([watcher])]), ["Write to bo@example.com"])

    await agent.run("I am al@example.com")

    assert watcher.saw("input")[0]["input"]["content"] == "I am [EMAIL]"
    assert not holds(watcher.contexts, "@example.com")


async def test_a_stream_shows_nothing_before_the_verdict(streaming_host):
    watcher = At()
    agent = streaming_host.agent(behind(watcher), ["One two three."])

    async with agent.stream("Count.") as chunks:
        await anext(chunks)
        assert len(watcher.saw("output")) == 1


@pytest.mark.parametrize("options", [{"incremental": True}, {"mode": "evaluate_only"}])
async def test_a_stream_can_flow_before_the_model_has_finished(streaming_host, options):
    read = anyio.Event()
    agent = streaming_host.agent(behind(At(), **options), [["One ", "two ", read.wait, "three."]])

    with anyio.fail_after(5):
        async with agent.stream("Count.") as chunks:
            first = await anext(chunks)
            read.set()
            rest = [chunk async for chunk in chunks]

    assert (first, "".join(rest)) == ("One ", "two three.")


@pytest.mark.parametrize("answer", [redact, deny_secret])
@pytest.mark.parametrize("tail", [[], [" and ", "more."]])
async def test_incremental_release_stops_at_the_chunk_with_the_secret(streaming_host, answer, tail):
    bus = behind(At("post_model_call", answer), incremental=True)
    agent = streaming_host.agent(bus, [["It is ", SECRET, *tail]])
    conversation = agent.conversation()

    reply = await agent.run("Tell me.", conversation)

    rest = "".join(["[gone]", *tail]) if answer is redact else "Not that."
    assert reply.chunks == ["It is ", rest]
    assert not holds((reply.objects, conversation.saved()), SECRET)
