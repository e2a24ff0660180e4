"""Agents on the two real OpenAI clients, against a server on a real socket."""

import json
import threading

import anyio
import pytest
from agent_framework import AgentSession, Content, Message
from agent_framework.exceptions import ChatClientException
from agent_framework.openai import OpenAIChatClient, OpenAIChatCompletionClient
from openai import AsyncOpenAI
from pydantic import BaseModel

from guardbus import Ask, Bus, ConfigError, Deny, GuardFailed, HoldBack, ToolCall, Usage
from guardbus_contract.leaks import holds
from guardbus_contract.support import (
    NO,
    SECRET,
    Tools,
    allows,
    blocks_secret,
    hooked,
    redacts_secret,
)
from guardbus_guards import PII, Timeout
from guardbus_maf import answer, denial
from tests import openai_server
from tests.adapters.maf.support import guarded, history, run
from tests.openai_server import API_KEY, PATIENCE, OpenAIServer, Reply, sealed

pytestmark = pytest.mark.anyio

LOCAL = {"store": False}
LOOKUP = ToolCall("lookup", {"query": "the weather in Oslo"})
REFUND = ToolCall("refund", {"amount": 100})
PROSE = "The sky over the harbour is grey, and the wind will rise in the evening. " * 3
HALT = Deny(NO.code, NO.message, halt=True)

responses_only = pytest.mark.parametrize("kind", [OpenAIChatClient], ids=["responses"])


def gated(check):
    replacement = "[X]" if check is redacts_secret else None
    return hooked(after_model=check, gate=lambda run: HoldBack(SECRET, replace=replacement))


ALLOW_ALL = {
    "unjudged": hooked(on_input=allows, before_model=allows, before_tool=allows, after_tool=allows),
    "gated": gated(allows),
    "buffered": hooked(after_model=allows, on_output=allows),
}
JUDGES = {"gated": gated, "buffered": lambda check: hooked(after_model=check)}

each_judge = pytest.mark.parametrize(
    ("streamed", "judge"),
    [(False, "buffered"), (True, "buffered"), (True, "gated")],
    ids=["whole", "buffered", "gated"],
)


@pytest.fixture(scope="module")
def server():
    with OpenAIServer() as server:
        yield server


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture(scope="module")
async def sdk(server):
    async with AsyncOpenAI(base_url=server.url, api_key=API_KEY, max_retries=0) as sdk:
        yield sdk


@pytest.fixture(params=[OpenAIChatCompletionClient, OpenAIChatClient], ids=["chat", "responses"])
def kind(request):
    return request.param


@pytest.fixture
def client(kind, sdk):
    return kind(model="test-model", async_client=sdk)


class Talk:
    """One conversation with an agent. `seen` gathers all that its caller has been given."""

    def __init__(self, agent, tools, streamed):
        self.agent, self.ran, self.streamed = agent, tools.ran, streamed
        self.session = agent.create_session()
        self.seen = []
        self.updates = []

    async def say(self, text, **options):
        response, self.updates = await run(
            self.agent, text, self.streamed, session=self.session, **options
        )
        self.seen += [response, self.updates]
        return response

    def reload(self):
        self.session = AgentSession.from_dict(json.loads(json.dumps(self.session.to_dict())))


@pytest.fixture
def talk(server, client, streamed, per_call):
    def talk(guards, script, options=LOCAL, **adapter):
        server.play(script)
        tools = Tools()
        agent = guarded(
            guards,
            client,
            name="clerk",
            instructions="Be brief.",
            tools=tools.all,
            default_options=dict(options),
            per_call=per_call,
            adapter=adapter,
        )
        return Talk(agent, tools, streamed)

    return talk


def copies(secret, talk, server):
    """Where `secret` is, in the clear, sealed, or spelt out by token probabilities."""
    places = {
        "caller": talk.seen,
        "session": talk.session,
        "requests": [request.body for request in server.requests],
    }
    forms = [secret, sealed(f"I think of {secret}."), secret[:5], secret[5:10]]
    return [name for name, place in places.items() if any(holds(place, form) for form in forms)]


def contents(messages):
    return [
        (message.role, message.author_name, c.type, c.text, c.call_id, c.arguments, c.result)
        for message in messages
        for c in message.contents
    ]


def citations(messages):
    return [a["title"] for m in messages for c in m.contents for a in c.annotations or ()]


# The server


@pytest.mark.parametrize(
    "orphan",
    [
        Message("assistant", [Content.from_function_call("c1", "lookup", arguments="{}")]),
        Message("tool", [Content.from_function_result("c1", result="found")]),
    ],
    ids=["call", "result"],
)
async def test_the_server_rejects_an_orphan(server, client, orphan):
    server.play(["Hello."])
    with pytest.raises(ChatClientException, match="c1"):
        await client.get_response([orphan, Message("user", ["Hi"])], options=LOCAL)
    assert server.requests == []


# Allowing everything changes nothing


@pytest.mark.parametrize("chain", ALLOW_ALL)
async def test_an_allowed_conversation_is_the_unguarded_one(talk, server, chain, streamed):
    # Unguarded, MAF loses the logprobs of a stream. Behind a guard they stay, as unstreamed.
    script = [
        Reply("Let me see.", [LOOKUP, REFUND], reasoning="Two tools are needed."),
        Reply(calls=[LOOKUP], reasoning="Once more."),
        Reply(PROSE, reasoning="I know enough.", citation="Harbour news", logprobs=not streamed),
        Reply("I cannot help with that.", refusal=True),
        "Goodbye.",
    ]

    async def conversation(guards):
        each = talk(guards, script)
        responses = [await each.say(text) for text in ("Weather?", "And now?", "Bye")]
        return {
            "bodies": [request.body for request in server.requests],
            "responses": [
                (contents(r.messages), citations(r.messages), r.usage_details, r.finish_reason)
                for r in responses
            ],
            "history": contents(history(each.session)),
            "ran": sorted(each.ran),
        }

    unguarded = await conversation(None)
    assert len(unguarded["bodies"]) == len(script)
    for part, found in (await conversation([ALLOW_ALL[chain]])).items():
        assert found == unguarded[part], part


async def test_guards_read_the_providers_usage_and_whole_calls(talk):
    results = []
    chat = talk([hooked(after_model=lambda result, run: results.append(result))], [LOOKUP, "Grey."])
    await chat.say("Weather?")
    assert [(call.name, call.args) for call in results[0].tool_calls] == [("lookup", LOOKUP.args)]
    assert [(result.model, result.text) for result in results][1] == ("test-model", "Grey.")
    assert results[0].usage == Usage(
        openai_server.INPUT_TOKENS,
        openai_server.OUTPUT_TOKENS,
        cache_read_tokens=openai_server.CACHED_TOKENS,
        reasoning_tokens=openai_server.REASONING_TOKENS,
        total_tokens=openai_server.INPUT_TOKENS + openai_server.OUTPUT_TOKENS,
    )


# No copy survives

TELLING = {
    # The secret starts at a multiple of five characters, and so is the start of a token.
    "text": Reply(f"Look {SECRET} is the plan. {PROSE}", logprobs=True),
    "refusal": Reply(f"I will not discuss {SECRET}.", refusal=True),
    "citation": Reply(PROSE, citation=f"All about {SECRET}"),
    "reasoning": Reply(PROSE, reasoning=f"I think of {SECRET}."),
    "reasoning-for-a-call": Reply(calls=[LOOKUP], reasoning=f"I think of {SECRET}."),
    "arguments": Reply("Let me see.", [ToolCall("lookup", {"query": SECRET})]),
}


@pytest.mark.parametrize("where", TELLING)
async def test_the_search_finds_what_an_unguarded_agent_keeps(talk, server, where):
    chat = talk(None, [TELLING[where], "Fine."])
    await chat.say("Tell me.")
    assert "caller" in copies(SECRET, chat, server)


@each_judge
@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
@pytest.mark.parametrize("where", TELLING)
async def test_what_is_taken_out_of_a_reply_leaves_no_copy(talk, server, where, check, judge):
    chat = talk([JUDGES[judge](check)], [TELLING[where], "Fine.", "Fine."])
    await chat.say("Tell me.")
    assert (await chat.say("And now?")).text == "Fine."
    assert copies(SECRET, chat, server) == []
    assert not holds(chat.ran, SECRET)


async def test_personal_data_reaches_neither_the_provider_nor_the_caller(talk, server):
    address = "ada.byron@example.org"
    chat = talk([PII()], [Reply(f"{PROSE}Write to {address} today.", logprobs=True), "Fine."])
    response = await chat.say(f"I am {address}.")
    assert response.text == f"{PROSE}Write to [EMAIL] today."
    assert "".join(update.text for update in chat.updates) == response.text * chat.streamed
    await chat.say("And now?")
    assert server.requests[-1].texts("user") == ["I am [EMAIL].", "And now?"]
    assert copies(address, chat, server) == []


@pytest.mark.parametrize("check", [redacts_secret, blocks_secret])
async def test_what_is_taken_out_of_a_tools_result_leaves_no_copy(talk, server, check):
    chat = talk([hooked(after_tool=check)], [ToolCall("dossier"), "I have read it.", "Fine."])
    await chat.say("Read it.")
    await chat.say("And now?")
    assert chat.ran == [("dossier",)]
    assert copies(SECRET, chat, server) == []


class Plan(BaseModel):
    name: str


@each_judge
async def test_structured_output_is_parsed_from_the_redacted_text(talk, server, judge):
    chat = talk([JUDGES[judge](redacts_secret)], [json.dumps({"name": SECRET})])
    response = await chat.say("Which plan?", options={"response_format": Plan})
    assert response.value == Plan(name="[X]")
    assert copies(SECRET, chat, server) == []


# Streams

only_streamed = pytest.mark.parametrize("streamed", [True], ids=["streamed"])
FLOWING = {"unjudged": ALLOW_ALL["unjudged"], "gated": ALLOW_ALL["gated"], "pii": PII()}


@only_streamed
@pytest.mark.parametrize("reasoning", ["", "First I think."], ids=["plain", "after-reasoning"])
@pytest.mark.parametrize("chain", FLOWING)
async def test_text_arrives_while_the_provider_is_still_writing(talk, chain, reasoning):
    hold = threading.Event()
    chat = talk([FLOWING[chain]], [Reply(PROSE, reasoning=reasoning, hold=hold)])
    stream = chat.agent.run("Weather?", session=chat.session, stream=True)
    shown = ""
    with anyio.fail_after(PATIENCE / 2):
        async for update in stream:
            # With no guard to judge it, the closing copy of a text passes as the provider sent it.
            if chain != "unjudged" or all(c.merge_mode != "replace" for c in update.contents):
                shown += update.text
            if len(shown) > len(PROSE) / 2:
                hold.set()
    assert shown == (await stream.get_final_response()).text == PROSE


@only_streamed
@pytest.mark.parametrize("chain", ["unjudged", "gated"])
async def test_closing_a_stream_closes_the_connection(talk, server, chain):
    outcomes = []
    ends = hooked(on_end=lambda outcome, run: outcomes.append(outcome))
    chat = talk([FLOWING[chain], ends], [LOOKUP, Reply(PROSE, hold=threading.Event()), "Fine."])
    async with chat.agent.run("Weather?", session=chat.session, stream=True) as stream:
        async for update in stream:
            if update.text:
                break
    assert await anyio.to_thread.run_sync(server.hung_up.wait, PATIENCE / 2)
    assert outcomes == ["cancelled"]
    assert (await chat.say("And now?")).text == "Fine."


@only_streamed
@pytest.mark.parametrize("per_call", [False], ids=["per-run"])
async def test_a_timeout_closes_the_connection_of_a_stalled_stream(talk, server):
    chat = talk([Timeout(model=1)], [Reply(PROSE, hold=threading.Event())])
    with pytest.raises(TimeoutError):
        await chat.say("Weather?")
    assert await anyio.to_thread.run_sync(server.hung_up.wait, PATIENCE / 2)


# The conversation stays acceptable


def once(verdict, *, after=0):
    """A hook that gives or raises `verdict` one time, when it has let `after` events pass."""
    verdicts = iter([*[None] * after, verdict])

    def hook(event, run):
        if isinstance(given := next(verdicts, None), Exception):
            raise given
        return given

    return hook


def with_tools(request):
    """Calls two tools when it is asked to work, and otherwise answers."""
    if request.entries[-1].text == "Work.":
        return Reply("Let me see.", [LOOKUP, REFUND], reasoning="Two tools are needed.")
    return Reply("Fine.", reasoning="Nothing to do.")


# The hook, its verdict, the events that pass first, the tools that run, and whether the run ends.
STOPS = [
    ("on_input", NO, 0, 0, True),
    ("on_memory", NO, 0, 0, True),
    ("before_model", NO, 0, 0, True),
    ("before_model", NO, 1, 2, True),
    ("after_model", NO, 0, 0, True),
    ("after_model", NO, 1, 2, True),
    ("on_output", NO, 0, 0, True),
    ("on_output", NO, 1, 2, True),
    ("before_batch", NO, 0, 0, False),
    ("before_batch", HALT, 0, 0, True),
    ("before_tool", NO, 1, 1, False),
    ("before_tool", HALT, 0, 0, True),
    ("reserve", NO, 1, 1, False),
    ("after_tool", NO, 0, 2, False),
    ("after_tool", HALT, 1, 2, True),
    ("after_batch", NO, 0, 2, True),
]
each_stop = pytest.mark.parametrize(
    ("hook", "verdict", "after", "ran", "ends"),
    STOPS,
    ids=[f"{hook}-{after}{'-halt' * verdict.halt}" for hook, verdict, after, *_ in STOPS],
)


@each_stop
async def test_the_provider_accepts_the_turn_after_a_deny(
    talk, server, hook, verdict, after, ran, ends
):
    chat = talk([hooked(**{hook: once(verdict, after=after)})], with_tools)
    response = await chat.say("Work.")
    assert denial(response) == (verdict if ends else None)
    assert len(chat.ran) == ran
    chat.reload()
    assert (await chat.say("And now?")).text == "Fine."
    assert len(server.requests[-1].texts("result")) >= ran


@pytest.mark.parametrize(("hook", "after"), [("before_tool", 1), ("after_model", 1)])
async def test_the_provider_accepts_the_turn_after_a_guard_failure(talk, server, hook, after):
    chat = talk([hooked(**{hook: once(KeyError(), after=after)})], with_tools)
    with pytest.raises(GuardFailed):
        await chat.say("Work.")
    assert (await chat.say("And now?")).text == "Fine."
    assert len(server.requests[-1].texts("result")) == 2


def asking(*guards):
    def asks(call, run):
        return Ask("large", "Pay this?") if call.name == "refund" else None

    return Bus([hooked(before_tool=asks), *guards], store=":memory:", approver="pause")


@pytest.mark.parametrize("approved", [True, False], ids=["approved", "rejected"])
@pytest.mark.parametrize("chain", ["unjudged", "gated"])
async def test_the_provider_accepts_a_resumed_run(talk, server, chain, approved):
    chat = talk(asking(ALLOW_ALL[chain]), with_tools)
    (request,) = (await chat.say("Work.")).user_input_requests
    assert ("refund", 100) not in chat.ran
    chat.reload()
    assert (await chat.say(answer(request, approved))).text == "Fine."
    assert (await chat.say("And now?")).text == "Fine."
    assert sorted(name for name, _ in chat.ran) == ["lookup", *["refund"] * approved]
    assert len(server.requests[-1].texts("result")) == 2


# A conversation that the provider keeps


@responses_only
async def test_a_conversation_kept_by_the_provider_is_refused(talk, server):
    chat = talk([PII()], with_tools, options={})
    with pytest.raises(ConfigError, match="service_history=True"):
        await chat.say("Work.")
    assert server.requests == []


@responses_only
@pytest.mark.parametrize("chain", ALLOW_ALL)
async def test_service_history_sends_what_the_unguarded_agent_does(talk, server, chain):
    async def bodies(guards):
        chat = talk(guards, with_tools, options={}, service_history=True)
        await chat.say("Work.")
        await chat.say("And now?")
        return [request.body for request in server.requests]

    unguarded = await bodies(None)
    assert [body.get("previous_response_id") for body in unguarded] == [None, "resp_1", "resp_2"]
    assert await bodies([ALLOW_ALL[chain]]) == unguarded


@responses_only
async def test_service_history_keeps_what_the_caller_is_spared(talk, server):
    script = [f"It is {SECRET}.", "Fine."]
    chat = talk([gated(redacts_secret)], script, options={}, service_history=True)
    assert (await chat.say("Tell me.")).text == "It is [X]."
    await chat.say("And now?")
    assert copies(SECRET, chat, server) == []
    assert server.requests[-1].texts("assistant") == [f"It is {SECRET}."]


@responses_only
@each_stop
async def test_service_history_goes_on_after_a_deny(talk, server, hook, verdict, after, ran, ends):
    guard = hooked(**{hook: once(verdict, after=after)})
    chat = talk([guard], with_tools, options={}, service_history=True)
    assert denial(await chat.say("Work.")) == (verdict if ends else None)
    assert len(chat.ran) == ran
    chat.reload()
    for text in ("And now?", "And then?"):
        assert (await chat.say(text)).text == "Fine."
    assert len(server.requests[-1].texts("result")) >= ran


@responses_only
async def test_service_history_leaves_a_denied_reply_behind(talk, server):
    script = [LOOKUP, f"It is {SECRET}.", "Fine."]
    chat = talk([gated(blocks_secret)], script, options={}, service_history=True)
    assert denial(await chat.say("Tell me.")) == NO
    await chat.say("And now?")
    assert not holds(server.requests[-1].entries, SECRET)
    assert server.requests[-1].texts("result") == ["found the weather in Oslo"]


@responses_only
@pytest.mark.parametrize("approved", [True, False], ids=["approved", "rejected"])
async def test_service_history_goes_on_after_a_pause(talk, server, approved):
    chat = talk(asking(), with_tools, options={}, service_history=True)
    (request,) = (await chat.say("Work.")).user_input_requests
    chat.reload()
    assert (await chat.say(answer(request, approved))).text == "Fine."
    assert sorted(name for name, _ in chat.ran) == ["lookup", *["refund"] * approved]
    assert len(server.requests[-1].texts("result")) == 2


@responses_only
@only_streamed
async def test_service_history_goes_on_after_a_stream_is_closed(talk, server):
    script = [LOOKUP, Reply(PROSE, hold=threading.Event()), "Fine."]
    chat = talk([PII()], script, options={}, service_history=True)
    async with chat.agent.run("Weather?", session=chat.session, stream=True) as stream:
        async for update in stream:
            if update.text:
                break
    assert (await chat.say("And now?")).text == "Fine."
    assert server.requests[-1].texts("result") == ["found the weather in Oslo"]
