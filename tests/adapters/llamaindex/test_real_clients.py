"""LlamaIndex's real OpenAI and Anthropic clients, on loopback servers."""

import asyncio
import threading
from dataclasses import replace

import pytest
from llama_index.core.agent.workflow import AgentStream, FunctionAgent
from llama_index.llms.anthropic import Anthropic
from llama_index.llms.openai import OpenAI, OpenAIResponses
from pydantic import BaseModel

from guardbus import Bus, ConfigError, GuardFailed, Rewrite, ToolCall
from guardbus_contract.leaks import holds
from guardbus_contract.shapes import ADDRESS
from guardbus_contract.support import NO, Tools, allows, crashes, hooked
from guardbus_guards import PII, ModelCalls, Retry, SpendCap, Tokens
from guardbus_llamaindex import denial, guarded
from tests import openai_server
from tests.providers.replies import Bill, Reply, throttled
from tests.providers.server import serving, whole

from .support import LARGE, SMALL, cap, guard, new_memory, run

pytestmark = pytest.mark.anyio

KEY = openai_server.API_KEY
CLIENTS = {
    "chat": lambda url, **more: OpenAI("gpt-4o-mini", api_base=url, api_key=KEY, **more),
    "responses": lambda url, **more: OpenAIResponses(
        "gpt-4o-mini", api_base=url, api_key=KEY, **more
    ),
    "anthropic": lambda url, **more: Anthropic(
        "claude-sonnet-4-6", base_url=url, api_key=KEY, **more
    ),
}
each_client = pytest.mark.parametrize("kind", CLIENTS)


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture
async def client(server):
    made = []

    def make(kind, url=server.url, **more):
        made.append(llm := CLIENTS[kind](url, max_retries=0, **more))
        if kind == "chat":
            llm._get_aclient()  # so that copies share it
        return llm

    yield make
    for llm in made:
        await llm._aclient.close()


@each_client
async def test_the_refund_story(server, client, kind, streaming):
    tools, memory = Tools(), new_memory()
    lookup = ToolCall("lookup", {"query": ADDRESS})
    server.answers = [
        Reply("", [lookup]),
        Reply("", [LARGE]),
        Reply("Less. ", [SMALL]),
        Reply("", [SMALL]),
    ]
    server.answers += [Reply(f"Write to {ADDRESS} now."), Reply("Bye.")]
    agent = guard(
        FunctionAgent(llm=client(kind), tools=tools.all, streaming=streaming), PII(), cap()
    )
    ran = await run(agent, f"I am {ADDRESS}", memory=memory)
    assert (ran.text, tools.ran[1:]) == ("Write to [EMAIL] now.", [("refund", 420)])
    assert ran.streamed == "Less. Write to [EMAIL] now." * streaming
    await agent.run("Thanks.", memory=memory)
    assert not holds([ran, memory, server.requests, tools.ran], ADDRESS, ".holt")


@pytest.mark.parametrize("kind", ["chat", "responses"])
async def test_a_strict_provider_takes_rewritten_and_stopped_runs(client, kind, streaming):
    def add_a_call(reply, run):
        if reply.tool_calls:
            return Rewrite(replace(reply, tool_calls=[*reply.tool_calls, SMALL]))

    thought, memory, tools = f"It is {ADDRESS}", new_memory(), Tools()
    last = openai_server.Reply(ADDRESS, reasoning=thought, citation=ADDRESS, logprobs=True)
    stops = hooked(before_model=lambda call, run: NO if call.iteration else None)
    with openai_server.OpenAIServer([ToolCall("dossier"), last, "Bye."]) as server:
        fields = {"tools": tools.all, "streaming": streaming, "system_prompt": "Help."}
        agent = FunctionAgent(llm=client(kind, server.url), **fields)
        agent = guard(agent, hooked(after_model=add_a_call), stops, PII())
        runs = [await run(agent, text, memory=memory) for text in ("Read.", "Well?", "Thanks.")]
    assert ([each.text for each in runs], server.rejections) == (
        [NO.message, "[EMAIL]", "Bye."],
        [],
    )
    assert tools.ran == [("dossier",), ("refund", 420)]
    assert not holds([runs, memory, server.requests], ADDRESS, openai_server.sealed(thought))


@each_client
async def test_a_chain_that_allows_everything_sends_the_same_bytes(server, client, kind, streaming):
    hooks = ["on_input", "on_memory", "before_model", "after_model", "after_tool"]
    reads = hooked(**dict.fromkeys(hooks, lambda event, run: allows(event.texts())))
    fields = {"tools": Tools().all, "streaming": streaming, "system_prompt": "Help."}
    agent, bodies = FunctionAgent(llm=client(kind), **fields), []
    for each in (agent, guard(agent, reads)):
        server.answers = [Reply("Wait.", [ToolCall("lookup", {"query": "é"}, "c1")]), Reply()]
        server.requests, memory = [], new_memory()
        for text in ("Hello.", "Thanks."):
            await each.run(text, memory=memory)
        bodies.append(server.requests)
    assert bodies[0] == bodies[1]


@each_client
async def test_the_ledger_equals_the_bill(server, client, kind, streaming):
    seen, tokens = [], SpendCap(10_000, Tokens())
    bus = Bus([tokens, hooked(after_model=lambda r, run: seen.append(r))], store=":memory:")
    server.answers = [Reply(calls=[SMALL], bill=Bill(1000, 20, cache_read=600)), Reply()]
    agent = FunctionAgent(llm=client(kind), tools=Tools().all, streaming=streaming)
    await guarded(agent, bus).run("Refund me.")
    assert (await tokens.account(bus).balance()).used == 2040
    usage, call = seen[0].usage, seen[0].call
    assert (usage.input_tokens, usage.cache_read_tokens, usage.output_tokens) == (1000, 600, 20)
    provider = "anthropic" if kind == "anthropic" else "openai"
    assert (call.provider, call.base_url, call.model) == (provider, server.url, agent.llm.model)
    assert [each.finish_reason for each in seen] == ["tool_calls", "stop"]


@each_client
async def test_retries_do_not_get_past_a_cap(server, client, kind, streaming):
    server.answers = [throttled]
    agent = FunctionAgent(llm=client(kind), streaming=streaming)
    result = await guard(agent, Retry(5, backoff=0), SpendCap(2, ModelCalls())).run("Hello.")
    assert (denial(result).code, len(server.requests)) == ("spend_cap", 2)


@each_client
async def test_a_guard_can_change_the_model_and_the_limit(server, client, kind):
    server.answers = [Reply()]
    small = "claude-haiku-4-5" if kind == "anthropic" else "gpt-4.1-nano"
    cheaper = hooked(before_model=lambda c, run: Rewrite(replace(c, model=small, max_tokens=50)))
    agent = FunctionAgent(llm=client(kind))
    await guard(agent, cheaper).run("Hi.")
    body = server.requests[0].body
    assert (body["model"], body.get("max_output_tokens") or body["max_tokens"]) == (small, 50)
    assert agent.llm.model != small


class Contact(BaseModel):
    address: str


def typed(server, client):
    server.answers = [Reply("Noted."), Reply(f'{{"address": "{ADDRESS}"}}')]
    return FunctionAgent(llm=client("chat"), output_cls=Contact)


async def test_the_call_for_structured_output_is_checked_and_charged(server, client):
    bus = Bus([PII(), tokens := SpendCap(10_000, Tokens())], store=":memory:")
    ran = await run(guarded(typed(server, client), bus), "Who is it?")
    assert ran.result.structured_response == {"address": "[EMAIL]"}
    assert (await tokens.account(bus).balance()).used == 2040
    assert not holds(ran, ADDRESS)


async def test_a_stop_at_the_call_for_structured_output_is_no_mere_warning(server, client):
    result = await guard(typed(server, client), SpendCap(1, ModelCalls())).run("Who is it?")
    assert (denial(result).code, len(server.requests)) == ("spend_cap", 1)
    broken = hooked(before_model=lambda call, run: (call.iteration and crashes()) or None)
    with pytest.raises(GuardFailed):
        await guard(typed(server, client), broken).run("Who is it?")


async def test_signed_reasoning_is_left_out_once_a_guard_has_changed_what_came_before(
    server, client
):
    def thinks(request):
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": f"s{len(server.requests)}"}]
        head = {"id": "m", "type": "message", "role": "assistant", "model": "claude-sonnet-4-6"}
        usage = {"input_tokens": 1, "output_tokens": 1}
        content = [*blocks, {"type": "text", "text": "Hi."}]
        return whole(200, {**head, "content": content, "stop_reason": "end_turn", "usage": usage})

    server.answers, memory = [thinks], new_memory()
    agent = FunctionAgent(llm=client("anthropic"), streaming=False)
    nudge = hooked(before_model=lambda call, run: Rewrite(call.with_instruction("Hurry.")))
    for each in (PII(), PII(), nudge):
        await guard(agent, each).run("Hello.", memory=memory)
    assert [str(request.body).count("signature") for request in server.requests] == [0, 1, 0]


async def test_cancelling_a_stream_hangs_up(client):
    reply = openai_server.Reply("Hello there, friend. " * 20, hold=threading.Event())
    with openai_server.OpenAIServer([reply]) as server:
        handler = guard(FunctionAgent(llm=client("chat", server.url)), PII()).run("Hi.")
        async for event in handler.stream_events():
            if isinstance(event, AgentStream):
                await handler.cancel_run()
        assert await asyncio.to_thread(server.hung_up.wait, 20)


@pytest.mark.parametrize(
    ("kind", "wiring", "option"),
    [
        ("responses", {"track_previous_responses": True}, "service_history"),
        ("responses", {"previous_response_id": "resp_1"}, "service_history"),
        ("responses", {"built_in_tools": [{"type": "web_search"}]}, "hosted_tools"),
        ("chat", {"additional_kwargs": {"web_search_options": {}}}, "hosted_tools"),
        ("anthropic", {"tools": [{"type": "web_search_20250305"}]}, "hosted_tools"),
    ],
)
async def test_what_the_guards_cannot_reach_is_refused(server, client, kind, wiring, option):
    server.answers, agent = [Reply("Hi.")], FunctionAgent(llm=client(kind, **wiring))
    with pytest.raises(ConfigError, match=option):
        await guard(agent, PII()).run("Hello.")
    assert server.requests == []
    assert str(await guard(agent, PII(), **{option: True}).run("Hello.")) == "Hi."
