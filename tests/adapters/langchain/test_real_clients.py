"""LangChain's real OpenAI client, against a server on loopback."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx2
import pytest
from langchain_openai import ChatOpenAI

from guardbus import ConfigError, Guard

from .support import SECRET, Ends, Redact, build, holds, run, stored

pytestmark = pytest.mark.anyio

USAGE = {"prompt_tokens": 9, "completion_tokens": 4, "total_tokens": 13}
CALL = {"id": "c1", "type": "function", "function": {"name": "echo", "arguments": ""}}
ARGUMENTS = json.dumps({"text": SECRET})


class Provider(BaseHTTPRequestHandler):
    """Asks for `echo` with the secret, then says the secret."""

    def do_POST(self):
        request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.requests.append(request)
        calls = request["messages"][-1]["role"] != "tool"
        streams = request.get("stream")
        body = self._events(calls) if streams else self._whole(calls)
        self.send_response(200)
        self.send_header("Content-Type", "text/event-stream" if streams else "application/json")
        self.end_headers()
        self.wfile.write(body.encode())

    def _whole(self, calls):
        call = {**CALL, "function": {"name": "echo", "arguments": ARGUMENTS}}
        message = {"tool_calls": [call]} if calls else {"content": f"The word is {SECRET}."}
        logprobs = {"content": [{"token": SECRET, "logprob": 0, "top_logprobs": []}]}
        choice = {"message": {"role": "assistant", **message}, "logprobs": logprobs}
        return self._reply({**choice, "finish_reason": "stop"}, usage=USAGE)

    def _events(self, calls):
        deltas = [{"content": text} for text in ("The word is sword", "fish.")]
        if calls:
            pieces = [CALL, *({"function": {"arguments": letter}} for letter in ARGUMENTS)]
            deltas = [{"tool_calls": [{"index": 0, **piece}]} for piece in pieces]
        events = [self._reply({"delta": {"role": "assistant", **delta}}) for delta in deltas]
        events += [self._reply({"delta": {}, "finish_reason": "stop"}, usage=USAGE), "[DONE]"]
        return "".join(f"data: {event}\n\n" for event in events)

    def _reply(self, choice, **fields):
        reply = {"id": f"r{len(self.server.requests)}", "model": "gpt-test-1", "created": 0}
        return json.dumps({**reply, "choices": [{"index": 0, **choice}], **fields})

    def log_message(self, *arguments):
        pass


@pytest.fixture
async def provider():
    with ThreadingHTTPServer(("127.0.0.1", 0), Provider) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        async with httpx2.AsyncClient(trust_env=False) as async_client:
            with httpx2.Client(trust_env=False) as client:
                server.model = lambda **fields: ChatOpenAI(
                    model="gpt-test",
                    api_key="test",
                    base_url=f"http://127.0.0.1:{server.server_port}/v1",
                    http_client=client,
                    http_async_client=async_client,
                    **fields,
                )
                yield server
        server.shutdown()


def echo(text: str) -> str:
    """Repeat the text."""
    return text


async def test_no_copy_of_a_rewritten_reply_survives(provider, mode):
    results = []

    class Note(Guard):
        def settle(self, settlement, run):
            results.append(settlement.result)

    agent, _ = build([Note(), Redact("after_model")], provider.model(max_tokens=50), [echo])
    got = await run(agent, "hi", mode)
    assert got.reply == "The word is [X]."
    assert got.text == ("" if "invoke" in mode else got.reply)
    assert provider.requests[1]["messages"][-1]["content"] == "[X]"
    assert not holds([got, stored(agent), provider.requests], "sword|fish")
    first = results[0]
    assert (first.call.model, first.call.max_tokens) == ("gpt-test", 50)
    assert (first.model, first.usage.total_tokens) == ("gpt-test-1", 13)


@pytest.mark.parametrize(
    ("fields", "fix"),
    [
        ({"use_previous_response_id": True}, "service_history"),
        ({"model_kwargs": {"conversation": "conv_1"}}, "service_history"),
        ({"model_kwargs": {"web_search_options": {}}}, "hosted_tools"),
    ],
)
async def test_what_would_stay_with_the_provider_is_refused(provider, fields, fix):
    agent, _ = build([Ends(), Redact("after_tool")], provider.model(**fields))
    with pytest.raises(ConfigError, match=fix):
        await run(agent, "hi")
    assert provider.requests == []
