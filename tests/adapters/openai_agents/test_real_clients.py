"""The SDK's real OpenAI models, against a server on loopback that speaks both protocols."""

import json
import threading
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from agents import Agent, OpenAIProvider, RunConfig, Runner, function_tool
from agents.models import openai_responses
from agents.models.chatcmpl_helpers import ChatCmplHelpers
from openai import AsyncOpenAI, DefaultAsyncHttpxClient

from guardbus import Rewrite, Usage
from guardbus_guards import PII

from .support import Session, deltas, go, holds, on, runner

pytestmark = pytest.mark.anyio

EMAIL = "ana@example.com"
ARGUMENTS = json.dumps({"to": EMAIL})
CHUNKS = ["It went to ana@", "example.com. ", "Is there anything else ", "that I can do?"]


def chat(request):
    calls = request["messages"][-1]["role"] != "tool"
    call = {"index": 0, "id": "c1", "type": "function", "function": {"name": "mail"}}
    call["function"]["arguments"] = ARGUMENTS
    usage = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
    whole = {"id": "r", "created": 0, "model": "small-1", "usage": usage}
    if not request.get("stream"):
        message = {"tool_calls": [call]} if calls else {"content": "".join(CHUNKS)}
        choice = {"index": 0, "finish_reason": "stop", "message": {"role": "assistant", **message}}
        return {**whole, "choices": [choice]}
    pieces = [{"tool_calls": [call]}] if calls else [{"content": chunk} for chunk in CHUNKS]
    choices = [*({"delta": piece} for piece in pieces), {"delta": {}, "finish_reason": "stop"}]
    return [{**whole, "choices": [{"index": 0, **choice}]} for choice in choices]


def responses(request):
    calls = request["input"][-1].get("type") != "function_call_output"
    thought = {"type": "reasoning", "id": f"rs_{calls}", "summary": [], "encrypted_content": "x"}
    text = {"type": "output_text", "text": "".join(CHUNKS), "annotations": []}
    item = {"type": "message", "id": "msg_1", "role": "assistant", "content": [text]}
    if calls:
        item = {"type": "function_call", "id": "fc_1", "call_id": "c1", "name": "mail"}
        item["arguments"] = ARGUMENTS
    usage = {"input_tokens": 9, "output_tokens": 4, "total_tokens": 13}
    usage["input_tokens_details"] = {"cached_tokens": 0, "cache_write_tokens": 0}
    usage["output_tokens_details"] = {"reasoning_tokens": 0}
    output = [thought, {**item, "status": "completed"}]
    whole = {
        "id": "resp_1",
        "model": "small-1",
        "status": "completed",
        "output": output,
        "usage": usage,
    }
    if not request.get("stream"):
        return whole
    place = {"item_id": "msg_1", "output_index": 1, "content_index": 0, "logprobs": []}
    texts = [{"type": "response.output_text.delta", "delta": chunk, **place} for chunk in CHUNKS]
    return [*([] if calls else texts), {"type": "response.completed", "response": whole}]


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        reply = (responses if self.path.endswith("/responses") else chat)(request)
        streams = isinstance(reply, list)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        events = (f"data: {json.dumps(event)}\n\n" for event in reply)
        self.wfile.write(("".join(events) if streams else json.dumps(reply)).encode())

    def log_message(self, *message):
        pass


@pytest.fixture
def server():
    with ThreadingHTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture(params=[False, True], ids=["chat", "responses"])
async def config(request, server):
    url, http = (
        f"http://127.0.0.1:{server.server_port}/v1",
        DefaultAsyncHttpxClient(trust_env=False),
    )
    async with AsyncOpenAI(api_key="unused", base_url=url, http_client=http) as client:
        yield RunConfig(
            model_provider=OpenAIProvider(openai_client=client, use_responses=request.param)
        )


@function_tool
def mail(to: str) -> str:
    return "sent"


async def test_the_requests_on_the_wire_are_those_of_the_unguarded_agent(
    server, config, streamed, monkeypatch
):
    # The SDK adds a prompt cache key only for OpenAI's own address.
    monkeypatch.setattr(openai_responses, "is_official_openai_client", lambda client: True)
    monkeypatch.setattr(ChatCmplHelpers, "is_openai", lambda client: True)
    agent, sessions = Agent("A", model="gpt-5", tools=[mail]), [Session(), Session()]
    allowing = runner(on("after_model", lambda reply: None))

    for each, session in zip((Runner, allowing), sessions, strict=True):
        await go(each, agent, streamed=streamed, session=session, run_config=config)

    assert server.requests[2:] == server.requests[:2]
    assert server.requests[-1]["prompt_cache_key"]
    assert sessions[1].items == sessions[0].items


async def test_personal_data_is_removed_in_both_directions(server, config, streamed):
    replies, events, session = [], [], Session()

    result = await go(
        runner(PII(), on("after_model", replies.append)),
        Agent("A", model="small", tools=[mail]),
        f"Write to {EMAIL}",
        streamed=streamed,
        events=events,
        session=session,
        run_config=config,
    )

    assert result.final_output.startswith("It went to [EMAIL]. ")
    assert not holds(EMAIL, server.requests, session.written, events, result.raw_responses)
    if "input" in (last := server.requests[-1]):  # no guard has changed the reasoning
        assert [item.get("id") for item in last["input"]] == [None, "rs_True", "fc_1", None]
        assert last["input"][1]["encrypted_content"] == "x"
    assert [reply.usage for reply in replies] == [Usage(9, 4, total_tokens=13)] * 2
    assert result.context_wrapper.usage.total_tokens == 26


async def test_text_flows_through_a_gate(config):
    events, agent = [], Agent("A", model="small", tools=[mail])

    stream = await go(runner(PII()), agent, streamed=True, events=events, run_config=config)

    assert "".join(deltas(events)) == stream.final_output
    assert len(deltas(events)) > 1


async def test_a_guard_can_rename_a_model_that_is_given_as_an_object(server, config):
    model = config.model_provider.get_model("large")
    cheaper = on("before_model", lambda call: Rewrite(replace(call, model="small")))

    await go(runner(cheaper), Agent("A", model=model, tools=[mail]))

    assert ({request["model"] for request in server.requests}, model.model) == ({"small"}, "large")
