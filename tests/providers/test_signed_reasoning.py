"""Anthropic's rule for signed reasoning, applied by a mock to each framework's real client."""

import hashlib
import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from anthropic import AsyncAnthropic

from examples.nudge import nudge
from examples.retrieval import Retrieval
from guardbus import Bus, Reask, Rewrite
from guardbus.adapter import _reasoning
from guardbus_contract.support import allows, hooked
from guardbus_guards import PII, Retry, TrimHistory

pytestmark = pytest.mark.anyio

MODEL = "claude-sonnet-4-5"
THINKING = ("thinking", "redacted_thinking")


def blocks(message):
    content = message["content"]
    return [{"type": "text", "text": content}] if isinstance(content, str) else content


def signed(request, upto):
    """The signature of a reply to the first `upto` messages."""
    keys = ("type", "text", "signature", "data", "id", "input", "tool_use_id", "content")
    said = [
        [message["role"], *map(block.get, keys)]
        for message in request["messages"][:upto]
        for block in blocks(message)
    ]
    prefix = json.dumps([request.get("system"), request.get("tools"), said], sort_keys=True)
    return hashlib.sha256(prefix.encode()).hexdigest()


class Provider(BaseHTTPRequestHandler):
    """Thinks before each reply, and calls the tool once in each turn."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        messages = request["messages"]
        valid = [
            block.get("signature", block.get("data")) == signed(request, index)
            for index, message in enumerate(messages)
            for block in blocks(message)
            if block["type"] in THINKING
        ]
        self.server.seen.append(len(valid) if all(valid) else "refused")
        if not all(valid):
            error = {"type": "invalid_request_error", "message": "Invalid signature."}
            return self.reply(400, "application/json", json.dumps({"error": error}))
        signature = signed(request, len(messages))
        thought = {"type": "thinking", "thinking": "Let me see.", "signature": signature}
        if len(self.server.seen) % 3 == 0:
            thought = {"type": "redacted_thinking", "data": signature}
        answer = {"type": "text", "text": f"Answer {len(self.server.seen)}."}
        if not any(block["type"] == "tool_result" for block in blocks(messages[-1])):
            answer = {"type": "tool_use", "id": f"t{len(self.server.seen)}", "name": "search"}
            answer["input"] = {}
        reason = "tool_use" if "id" in answer else "end_turn"
        message = {"id": f"m{len(self.server.seen)}", "type": "message", "role": "assistant"}
        message |= {"model": MODEL, "usage": {"input_tokens": 1, "output_tokens": 1}}
        if not request.get("stream"):
            message |= {"content": [thought, answer], "stop_reason": reason}
            return self.reply(200, "application/json", json.dumps(message))
        events = streamed(message, [thought, answer], reason)
        lines = [f"event: {each['type']}\ndata: {json.dumps(each)}\n\n" for each in events]
        return self.reply(200, "text/event-stream", "".join(lines))

    def reply(self, status, kind, body):
        self.send_response(status)
        self.send_header("content-type", kind)
        self.end_headers()
        self.wfile.write(body.encode())

    def log_message(self, *_):
        pass


def streamed(message, content, reason):
    yield {"type": "message_start", "message": {**message, "content": []}}
    for index, block in enumerate(content):
        later = {key: block[key] for key in ("thinking", "signature", "text") if key in block}
        start = block | dict.fromkeys(later, "")
        yield {"type": "content_block_start", "index": index, "content_block": start}
        for key, value in later.items():
            delta = {"type": f"{key}_delta", key: value}
            yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    yield {"type": "message_delta", "delta": {"stop_reason": reason}, "usage": message["usage"]}
    yield {"type": "message_stop"}


@pytest.fixture
def provider():
    """Its `seen` has, for each request, the number of reasoning blocks in it, or "refused"."""
    _reasoning._noted.clear()
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.seen, server.url = [], f"http://127.0.0.1:{server.server_port}"
        thread = threading.Thread(target=server.serve_forever, args=[0.005])
        thread.start()
        yield server
        server.shutdown()
        thread.join()


async def search() -> str:
    """Search."""
    return "Found."


def maf(client, stream):
    from agent_framework import Agent, AgentSession
    from agent_framework_anthropic import AnthropicClient

    from guardbus_maf import middleware

    session = AgentSession()

    async def ask(bus, text):
        model = AnthropicClient(model=MODEL, anthropic_client=client)
        agent = Agent(model, "Be exact.", tools=[search], middleware=[middleware(bus)])
        run = agent.run(text, session=session, stream=stream)
        await (run.get_final_response() if stream else run)
        return str(session.to_dict())

    return ask


def langchain(client, stream):
    from langchain.agents import create_agent
    from langchain_anthropic import ChatAnthropic
    from langgraph.checkpoint.memory import InMemorySaver

    from guardbus_langchain import middleware

    saver, config = InMemorySaver(), {"configurable": {"thread_id": "1"}}

    async def ask(bus, text):
        model = ChatAnthropic(model=MODEL, api_key="none", base_url=str(client.base_url))
        vars(model)["_async_client"] = client  # so that the test can close it
        options = {"system_prompt": "Be exact.", "checkpointer": saver}
        agent = create_agent(model, [search], middleware=[middleware(bus)], **options)
        mode = "messages" if stream else "values"
        async for _ in agent.astream({"messages": [text]}, config, stream_mode=mode):
            pass
        return str(agent.get_state(config).values)

    return ask


def pydantic_ai(client, stream):
    from pydantic_ai import Agent
    from pydantic_ai.models.anthropic import AnthropicModel
    from pydantic_ai.providers.anthropic import AnthropicProvider

    from guardbus_pydantic_ai import capability

    history = []

    async def ignore(ctx, events):
        async for _ in events:
            pass

    async def ask(bus, text):
        model = AnthropicModel("claude", provider=AnthropicProvider(anthropic_client=client))
        agent = Agent(
            model, instructions="Be exact.", tools=[search], capabilities=[capability(bus)]
        )
        handler = ignore if stream else None
        result = await agent.run(text, message_history=history, event_stream_handler=handler)
        history[:] = result.all_messages()
        return str(history)

    return ask


@pytest.fixture(params=[False, True], ids=["whole", "streamed"])
def stream(request):
    return request.param


@pytest.fixture(params=[maf, langchain, pydantic_ai])
async def ask(request, provider, stream):
    async with AsyncAnthropic(base_url=provider.url, api_key="none", max_retries=0) as client:
        yield request.param(client, stream)


def always(call, run):
    return Rewrite(call.with_instruction("Be brief."))


def hides_the_tool_once(call, run):
    return Rewrite(replace(call, tools=())) if len(call.messages) == 7 else None


QUESTIONS = ["Hello.", "Can I return this?", "Thanks.", "Do you ship?"]
#: Each turn makes two requests.
CHAINS = {
    "nothing changed": ([hooked(before_model=allows), PII(), Retry()], [0, 1, 2, 3, 4, 5, 6, 7]),
    "the same change each time": ([hooked(before_model=always)], [0, 1, 2, 3, 4, 5, 6, 7]),
    "trimmed history": ([TrimHistory(2)], [0, 1, 2, 3, 0, 1, 0, 1]),
    "a nudge": ([nudge], [0, 0, 1, 1, 1, 1, 1, 1]),
    "retrieved context": ([Retrieval()], [0, 1, 2, 3, 2, 2, 2, 2]),
    "a hidden tool": ([hooked(before_model=hides_the_tool_once)], [0, 1, 2, 0, 3, 3, 3, 3]),
}


@pytest.mark.parametrize("chain", CHAINS)
async def test_only_the_reasoning_that_a_change_has_voided_is_left_out(ask, provider, chain):
    guards, replayed = CHAINS[chain]
    for question in QUESTIONS:
        stored = await ask(Bus(guards), question)
    assert provider.seen == replayed
    assert stored.count("Let me see.") == 6  # the history has lost none


async def test_another_process_learns_from_the_store_what_was_changed(ask, provider, tmp_path):
    for question in QUESTIONS:
        await ask(Bus([nudge], store=tmp_path / "bus.db"), question)
        _reasoning._noted.clear()
    assert provider.seen == CHAINS["a nudge"][1]


async def test_a_reply_to_a_second_asking_is_not_replayed_without_it(ask, provider):
    def asks_again(result, run):
        return Reask("vague", "Be more exact.") if len(provider.seen) == 2 else None

    for question in QUESTIONS[:2]:
        await ask(Bus([hooked(after_model=asks_again)]), question)
    assert provider.seen == [0, 1, 1, 1, 1, 1]
