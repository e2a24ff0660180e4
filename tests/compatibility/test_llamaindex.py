"""A LlamaIndex run that 0.2.0 paused resumes. The framework's nox session runs this.

To write a new set's files: `python -m tests.compatibility.test_llamaindex v3`.
"""

import asyncio
import json
import shutil
import sys
from pathlib import Path

import pytest

pytest.importorskip("llama_index.core")

from llama_index.core.agent.workflow import FunctionAgent
from llama_index.core.base.llms.types import ChatMessage, ToolCallBlock
from llama_index.core.llms import MockFunctionCallingLLM
from llama_index.core.workflow import Context

from guardbus import Ask, Bus, ToolCall, guard
from guardbus_llamaindex import answer, approvals, guarded

from . import sets_with

DECADES = 50 * 365 * 86400


@guard
def ask_first(call: ToolCall, run):
    return Ask("refund")


def open_bus(folder):
    return Bus([ask_first], store=folder / "store.sqlite3", approver="pause", approval_ttl=DECADES)


def new_agent(bus, paid):
    def refund(amount: int) -> str:
        """Pay a refund."""
        paid.append(amount)
        return "Paid."

    def reply(messages, **_):
        if messages[-1].role != "user":
            return ChatMessage(role="assistant", content=f"You said: {messages[0].content}")
        call = ToolCallBlock(tool_call_id="call_1", tool_name="refund", tool_kwargs={"amount": 420})
        return ChatMessage(role="assistant", blocks=[call])

    llm = MockFunctionCallingLLM(response_generator=reply, is_chat_model=True)
    return guarded(FunctionAgent(llm=llm, tools=[refund]), bus)


async def pause(folder):
    async with open_bus(folder) as bus:
        handler = new_agent(bus, []).run("Refund me.")
        [request] = approvals(await handler)
    saved = {"request": request, "context": handler.ctx.to_dict()}
    (folder / "context.json").write_text(json.dumps(saved, indent=1) + "\n", encoding="utf-8")


async def resume(folder, paid):
    saved = json.loads((folder / "context.json").read_bytes())
    async with open_bus(folder) as bus:
        agent = new_agent(bus, paid)
        context = Context.from_dict(agent, saved["context"])
        return str(await agent.run(ctx=context, answers=[answer(saved["request"], True)]))


@pytest.mark.parametrize("version", sets_with("llamaindex"))
def test_a_paused_run_resumes_once_with_its_history(version, tmp_path):
    folder = shutil.copytree(Path(__file__).parent / version / "llamaindex", tmp_path / "files")
    paid = []
    for _ in range(2):
        assert asyncio.run(resume(folder, paid)) == "You said: Refund me."
        assert paid == [420]


if __name__ == "__main__":
    folder = Path(__file__).parent / sys.argv[1] / "llamaindex"
    folder.mkdir()  # never over the files of a released version
    asyncio.run(pause(folder))
