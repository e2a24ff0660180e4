import asyncio
import threading

import pytest

from guardbus import ToolCall
from guardbus_guards import Timeout

from .support import guarded, run

pytestmark = pytest.mark.anyio


async def test_a_timed_out_tool_starts_again_only_once_its_thread_has_ended(streamed):
    started, let_go = [], threading.Event()

    def export() -> str:
        started.append(True)
        let_go.wait(30)
        return "exported"

    def model(messages):
        return ToolCall("export") if messages[-1].role == "user" else "Done."

    agent = guarded([Timeout(tool=0.2)], model, tools=[export])
    session = agent.create_session()
    try:
        for text in ("export", "try again"):
            await run(agent, text, streamed, session=session)
        assert len(started) == 1
    finally:
        let_go.set()
    for attempt in range(5):
        await asyncio.sleep(0.05)
        await run(agent, f"and now, {attempt}", streamed, session=session)
        if len(started) > 1:
            break
    assert len(started) == 2
