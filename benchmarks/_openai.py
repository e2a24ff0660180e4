"""Agent Framework's real OpenAI client, whose requests are answered in this process."""

import itertools
import json

import httpx2
from agent_framework.openai import OpenAIChatCompletionClient
from openai import AsyncOpenAI

_orders = itertools.count(1)


def _answer(request: httpx2.Request) -> httpx2.Response:
    last = json.loads(request.content)["messages"][-1]
    if last["role"] == "tool":
        message, reason = {"content": f"That is done. {last['content']}"}, "stop"
    else:
        arguments = json.dumps({"order": f"B-{next(_orders)}", "amount": 19.99})
        function = {"name": "issue_refund", "arguments": arguments}
        call = {"id": "call_1", "type": "function", "function": function}
        message, reason = {"tool_calls": [call]}, "tool_calls"
    choice = {"index": 0, "message": {"role": "assistant", **message}, "finish_reason": reason}
    usage = {"prompt_tokens": 120, "completion_tokens": 20, "total_tokens": 140}
    header = {"id": "reply_1", "object": "chat.completion", "created": 0, "model": "instant"}
    return httpx2.Response(200, json=header | {"choices": [choice], "usage": usage})


def openai_client() -> OpenAIChatCompletionClient:
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(_answer), trust_env=False)
    sdk = AsyncOpenAI(api_key="unused", base_url="http://127.0.0.1:9/v1", http_client=http)
    return OpenAIChatCompletionClient(model="instant", async_client=sdk)
