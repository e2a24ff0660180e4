import json
import sys
from pathlib import Path

import pytest
from agents import Agent
from agents.mcp import MCPServerStdio

from guardbus import Ask, ConfigError
from guardbus_openai_agents import answer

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
        return await use(guarded, "open_safe", f'{{"label": "{label}"}}', **options)

    async def use(guarded, tool, arguments=None, **options):
        model = Script(call(tool, arguments), "Done.")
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

        _, result = await use(runner(redacts("after_tool")), "find")
        assert result.new_items[1].raw_item["output"][0]["text"] == "One match."
        assert not holds(SECRET, result.new_items[1].custom_data, result.to_state().to_json())

        guarded = runner(
            on("before_tool", lambda _: Ask("safe")), store=":memory:", approver="pause"
        )
        agent, paused = await open_safe(guarded, "approved")
        state = await guarded.load_state(agent, paused.to_state().to_string())
        [item] = state.get_interruptions()
        with pytest.raises(ConfigError, match="label"):
            answer(state, item, True, args={})
        answer(state, item, True, args={"label": "edited"})
        await go(guarded, agent, state)
        assert holds("edited", agent.model.tool_outputs)
