import json
import sys
from pathlib import Path

import pytest
from agents import Agent
from agents.mcp import MCPServerStdio

from guardbus import Ask

from .support import (
    SECRET,
    Script,
    Session,
    call,
    code,
    denies,
    go,
    holds,
    on,
    redacts,
    runner,
)

pytestmark = pytest.mark.anyio


async def test_the_tools_of_a_real_server_are_guarded():
    server = MCPServerStdio(
        {"command": sys.executable, "args": [str(Path(__file__).with_name("mcp_server.py"))]},
        client_session_timeout_seconds=60,
        custom_data_extractor=lambda result: dict(result.structured_content),
    )

    async def open_safe(guarded, label, **options):
        model = Script(call("open_safe", label=label), "Done.")
        agent = Agent("A", model=model, mcp_servers=[server])
        return agent, await go(guarded, agent, **options)

    async with server:
        agent, _ = await open_safe(runner(denies("before_tool").using(tools=["open_safe"])), "no")
        assert code(agent.model.tool_outputs[0]) == "no"

        _, result = await open_safe(runner(), "plain")
        assert result.new_items[1].custom_data == {"password": SECRET, "opened": ["plain"]}

        session, guarded = Session(), runner(redacts("before_tool"), redacts("after_tool"))
        agent, result = await open_safe(guarded, SECRET, session=session, streamed=True)
        [[part]] = agent.model.tool_outputs
        assert json.loads(part["text"]) == {"password": "[X]", "opened": ["plain", "[X]"]}
        assert result.new_items[1].custom_data is None
        assert not holds(SECRET, session.written[2:])

        guarded = runner(
            on("before_tool", lambda _: Ask("safe")), store=":memory:", approver="pause"
        )
        agent, paused = await open_safe(guarded, "approved")
        state = await guarded.load_state(agent, paused.to_state().to_string())
        state.approve(state.get_interruptions()[0])
        await go(guarded, agent, state)
        assert holds("approved", agent.model.tool_outputs)
