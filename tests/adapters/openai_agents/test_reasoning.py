"""Signed reasoning is replayed only behind the request that it answered."""

import hashlib
import json
from dataclasses import replace

import httpx2
import pytest
from agents import Agent, OpenAIChatCompletionsModel
from agents.models.chatcmpl_converter import Converter
from openai import AsyncOpenAI

from guardbus import Rewrite
from guardbus_guards import TrimHistory

from .support import SECRET, Session, go, holds, on, redacts, runner

pytestmark = pytest.mark.anyio


def signature(messages):
    return hashlib.sha256(json.dumps(messages, sort_keys=True).encode()).hexdigest()


async def converse(guard, thought="Hm."):
    """How many thinking blocks each of four requests had, on a mock with Anthropic's rule."""

    def reply(request):
        messages, count = json.loads(request.content)["messages"], 0
        for place, message in enumerate(messages):
            for block in message.get("thinking_blocks", ()):
                count += 1
                if (block["thinking"], block["signature"]) != (
                    thought,
                    signature(messages[:place]),
                ):
                    return httpx2.Response(400, json={"error": {"message": "Bad signature."}})
        counts.append(count)
        block = {"type": "thinking", "thinking": thought, "signature": signature(messages)}
        message = {"role": "assistant", "content": "Hi.", "thinking_blocks": [block]}
        return httpx2.Response(200, json={"id": "r", "choices": [{"index": 0, "message": message}]})

    class Claude(OpenAIChatCompletionsModel):
        """As the SDK's LiteLLM model does, it sends thinking blocks back."""

        async def get_response(self, system_instructions, input, *args, **options):
            messages = Converter.items_to_messages(input, "claude", preserve_thinking_blocks=True)
            head = [{"role": "system", "content": system_instructions or ""}]
            settings = replace(
                options.pop("model_settings"), extra_body={"messages": head + messages}
            )
            return await super().get_response(
                system_instructions, input, settings, *args, **options
            )

    counts, session, guarded = [], Session(), runner(guard)
    http = httpx2.AsyncClient(transport=httpx2.MockTransport(reply))
    async with AsyncOpenAI(api_key="-", base_url="http://127.0.0.1:9", http_client=http) as client:
        for number in range(4):
            agent = Agent("A", model=Claude("claude", client))
            await go(guarded, agent, f"Question {number}", session=session)
    return counts, session


async def test_reasoning_goes_back_while_nothing_changes():
    assert (await converse(on("before_model", lambda call: None)))[0] == [0, 1, 2, 3]


async def test_reasoning_goes_back_behind_a_change_that_is_the_same_each_time():
    polite = on("before_model", lambda call: Rewrite(call.with_instruction("Be polite.")))

    assert (await converse(polite))[0] == [0, 1, 2, 3]


async def test_reasoning_behind_a_trimmed_history_is_left_out():
    assert (await converse(TrimHistory(2)))[0] == [0, 1, 0, 0]


async def test_reasoning_that_a_guard_rewrote_is_left_out():
    counts, session = await converse(redacts("after_model"), SECRET)

    assert (counts, holds(SECRET, session.items)) == ([0] * 4, False)
