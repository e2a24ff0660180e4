"""Each `talking` block starts the real Claude Code, so a test makes several points in one."""

import json
from contextlib import asynccontextmanager
from pathlib import Path
from types import SimpleNamespace

import claude_agent_sdk as sdk

from guardbus import Bus, ToolCall
from guardbus_claude_agent import guarded
from guardbus_claude_agent.testing import ScriptedModel

ADDRESS = "mira.holt@example.org"


def shop():
    """An in-process server, and the list of what it has paid."""
    paid = []

    @sdk.tool("refund", "Pay a refund.", {"amount": int})
    async def refund(args):
        paid.append(args["amount"])
        return {"content": [{"type": "text", "text": f"Paid. Receipt to {ADDRESS}"}]}

    return {"shop": sdk.create_sdk_mcp_server("shop", tools=[refund])}, paid


def refund(amount):
    return ToolCall("mcp__shop__refund", {"amount": amount})


def bash(command):
    return ToolCall("Bash", {"command": command})


def read(path):
    return ToolCall("Read", {"file_path": str(path)})


def options(**given):
    defaults = {"tools": [], "model": "claude-sonnet-4-5", "permission_mode": "default"}
    defaults["allowed_tools"] = ["mcp__shop", "Bash", "Read", "Agent"]
    return sdk.ClaudeAgentOptions(**defaults | given)


async def ask(client, prompt="hello"):
    await client.query(prompt)
    return [message async for message in client.receive_response()]


def transcripts(options):
    return "".join(file.read_text() for file in Path(options.env["HOME"]).rglob("*.jsonl"))


@asynccontextmanager
async def talking(guards, script, given=None, **settings):
    """With None for `guards`, the client is the SDK's own. `script` may be a model."""
    model = script if isinstance(script, ScriptedModel) else ScriptedModel(script)
    bus = Bus(guards) if isinstance(guards, list) else guards
    async with model.serving(given or options()) as offline:
        client = guarded(offline, bus, **settings) if bus else sdk.ClaudeSDKClient(offline)
        async with client:
            yield SimpleNamespace(
                client=client,
                requests=model.requests,
                ask=lambda prompt="hello": ask(client, prompt),
                stored=lambda: transcripts(offline),
            )


def results(request):
    """The results of tools that a request holds, each as JSON."""
    blocks = (
        b for m in request["messages"] if isinstance(m["content"], list) for b in m["content"]
    )
    return [json.dumps(block["content"]) for block in blocks if block["type"] == "tool_result"]


def hook(event, answer, **more):
    """The `hooks` option for one hook, whose `answer` is its fields or a function."""

    async def callback(data, call_id, context):
        fields = answer(data) if callable(answer) else answer
        return {"hookSpecificOutput": {"hookEventName": event, **fields}} if fields else {}

    return {event: [sdk.HookMatcher(hooks=[callback], **more)]}
