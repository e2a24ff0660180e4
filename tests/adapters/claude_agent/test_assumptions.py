"""What the adapter relies on, shown on the SDK alone."""

import claude_agent_sdk as sdk
import pytest
from mcp.types import CallToolRequestParams

from guardbus import ToolCall
from guardbus_claude_agent._servers import own_tools
from guardbus_claude_agent.testing import ScriptedModel
from guardbus_contract.leaks import holds

from .support import ADDRESS, bash, hook, options, refund, results, shop, talking

pytestmark = pytest.mark.anyio


def raises(data):
    raise KeyError


def test_the_tools_of_a_server_can_be_found_in_its_handler():
    tools, schemas = own_tools(shop()[0]["shop"])
    assert (tools["refund"].name, schemas["refund"]["required"]) == ("refund", ["amount"])
    assert own_tools({"type": "stdio", "command": "none"}) is None


async def test_a_hook_that_raises_lets_the_call_and_its_result_through():
    servers, paid = shop()
    hooks = hook("PreToolUse", raises) | hook("PostToolUse", raises, on_failure="block")
    script = [refund(840), "Done."]
    async with talking(None, script, options(mcp_servers=servers, hooks=hooks)) as chat:
        await chat.ask()
    assert (paid, holds(chat.requests[1], ADDRESS)) == ([840], True)


async def test_a_result_of_another_shape_is_ignored_and_the_batch_hook_shows_it():
    batches = []
    hooks = hook("PostToolUse", {"updatedToolOutput": "clean"}) | hook(
        "PostToolBatch", batches.append
    )
    script = [bash("echo raw-$((1+1))"), "Done."]
    async with talking(None, script, options(tools=["Bash"], hooks=hooks)) as chat:
        await chat.ask()
    assert "raw-2" in results(chat.requests[1])[0]
    assert batches[0]["tool_calls"][0]["tool_response"] == "raw-2"


async def test_bare_mode_calls_no_hook():
    (servers, paid), heard = shop(), []
    hooks = hook("PreToolUse", heard.append, on_failure="block")
    given = options(mcp_servers=servers, hooks=hooks, extra_args={"bare": None})
    async with talking(None, [refund(840), "Done."], given) as chat:
        await chat.ask()
    assert (paid, heard) == ([840], [])


async def test_ids_tie_a_sub_agent_to_its_call_its_requests_and_its_tools():
    headers, calls, metas = [], [], []

    class Model(ScriptedModel):
        async def __call__(self, scope, receive, send):
            headers.append(dict(scope["headers"]))
            await super().__call__(scope, receive, send)

    servers, _ = shop()
    server = servers["shop"]["instance"]
    original = server.get_request_handler("tools/call").handler

    async def noting(context, params):
        metas.append(params.meta)
        return await original(context, params)

    server.add_request_handler("tools/call", CallToolRequestParams, noting)
    task = {"description": "Pay", "prompt": "Pay.", "subagent_type": "general-purpose"}
    model = Model([ToolCall("Agent", task, "outer"), refund("5"), "Paid.", "Done."])
    env = {"CLAUDE_CODE_GATEWAY_HINT_HEADERS": "1", "CLAUDE_CODE_DISABLE_BACKGROUND_TASKS": "1"}
    hooks = hook("PreToolUse", calls.append)
    given = options(tools=["Agent"], mcp_servers=servers, hooks=hooks, env=env, system_prompt="Hi.")
    async with talking(None, model, given) as chat:
        messages = await chat.ask()
    [started] = [each for each in messages if isinstance(each, sdk.TaskStartedMessage)]
    assert (started.tool_use_id, calls[1]["agent_id"]) == ("outer", started.task_id)
    assert headers[1][b"x-claude-code-agent-id"] == started.task_id.encode()
    assert [each[b"x-claude-code-request-class"] for each in headers[:2]] == [b"main", b"subagent"]
    assert metas[0]["claudecode/toolUseId"] == calls[1]["tool_use_id"]
    assert calls[1]["tool_input"] == {"amount": 5}
    assert "Task" in messages[0].data["tools"]
    billing, identity, own = (block["text"] for block in model.requests[0]["system"])
    assert billing.startswith("x-anthropic-billing-header:")
    assert (identity.startswith("You are a Claude agent, "), own) == (True, "Hi.")
    assert model.requests[0]["messages"][0]["content"][0]["text"].startswith("<system-reminder>")
