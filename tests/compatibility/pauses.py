"""On each framework, the application that wrote `pauses/`. It must stay as it is.

A guard withdraws `delete`, and the model calls it anyway, beside `refund`. Both need approval, so
the run pauses. When every request has been approved, `refund` must run and `delete` must not.
"""

import json
from dataclasses import replace
from pathlib import Path

import agent_framework
import agents
import langchain.agents
import pydantic_ai
from agents.testing import ScriptedModel as OpenAIModel
from agents.testing import assistant_message, function_call
from langchain.agents.middleware import HumanInTheLoopMiddleware
from langgraph.checkpoint.sqlite.aio import AsyncSqliteSaver
from langgraph.types import Command
from pydantic_ai.models.function import FunctionModel

import guardbus_langchain
import guardbus_maf
import guardbus_pydantic_ai
from guardbus import Ask, Bus, ModelCall, Rewrite, ToolCall, guard
from guardbus_langchain.testing import ScriptedModel
from guardbus_maf.testing import ScriptedClient
from guardbus_openai_agents import GuardedRunner

from .shop import DECADES

CALLS = [ToolCall("refund", id="call_1"), ToolCall("delete", id="call_2")]
THREAD = {"configurable": {"thread_id": "paused"}}


@guard
def withdraw_delete(call: ModelCall, run):
    return Rewrite(replace(call, tools=[tool for tool in call.tools if tool != "delete"]))


@guard(tools=["refund"])
def ask_first(call: ToolCall, run):
    return Ask("refund")


class Paused:
    """`pause` writes the files into `folder`. `resume` reads them, and approves everything."""

    def __init__(self, folder: Path):
        self.folder, self.bus = folder, Bus([withdraw_delete])
        self.ran = ran = []

        async def refund() -> str:
            """Pay a refund."""
            ran.append("refund")
            return "Paid."

        async def delete() -> str:
            """Delete the account."""
            ran.append("delete")
            return "Deleted."

        self.refund, self.delete = self.tools = refund, delete


class OnMaf(Paused):
    def agent(self, reply):
        tools = [agent_framework.tool(each, approval_mode="always_require") for each in self.tools]
        guards = [guardbus_maf.middleware(self.bus)]
        return agent_framework.Agent(client=ScriptedClient([reply]), tools=tools, middleware=guards)

    async def pause(self):
        session = agent_framework.AgentSession()
        response = await self.agent(CALLS).run("Go.", session=session)
        saved = [each.to_dict() for each in (session, *response.user_input_requests)]
        (self.folder / "maf.json").write_text(json.dumps(saved, indent=1), "utf-8")

    async def resume(self):
        session, *requests = json.loads((self.folder / "maf.json").read_bytes())
        answers = [guardbus_maf.answer(request, True) for request in requests]
        await self.agent("Done.").run(
            agent_framework.Message("user", answers),
            session=agent_framework.AgentSession.from_dict(session),
        )


class OnLangChain(Paused):
    async def run(self, reply, given):
        asks = HumanInTheLoopMiddleware({"refund": True, "delete": True})
        stack = [asks, guardbus_langchain.middleware(self.bus)]
        path = str(self.folder / "langchain.sqlite3")
        async with AsyncSqliteSaver.from_conn_string(path) as saver:
            agent = langchain.agents.create_agent(
                ScriptedModel([reply]), self.tools, middleware=stack, checkpointer=saver
            )
            await agent.ainvoke(given, THREAD)

    async def pause(self):
        await self.run(CALLS, {"messages": ["Go."]})

    async def resume(self):
        await self.run("Done.", Command(resume={"decisions": [{"type": "approve"}] * len(CALLS)}))


class OnOpenAIAgents(Paused):
    def agent(self, *items):
        tools = [agents.function_tool(each, needs_approval=True) for each in self.tools]
        return agents.Agent("Desk", model=OpenAIModel([list(items)]), tools=tools)

    async def pause(self):
        agent = self.agent(*(function_call(call.name, "{}", call_id=call.id) for call in CALLS))
        state = (await GuardedRunner(self.bus).run(agent, "Go.")).to_state()
        (self.folder / "openai-agents.json").write_text(state.to_string(), "utf-8")

    async def resume(self):
        runner, agent = GuardedRunner(self.bus), self.agent(assistant_message("Done."))
        saved = (self.folder / "openai-agents.json").read_text("utf-8")
        state = await runner.load_state(agent, saved)
        for interruption in state.get_interruptions():
            state.approve(interruption)
        await runner.run(agent, state)


class OnPydanticAI(Paused):
    """The shop has no agent on this framework, so here a guard is the one to ask about `refund`."""

    async def run(self, parts, *prompt, **options):
        async def reply(messages, info):
            return pydantic_ai.ModelResponse(parts)

        guards, store = [withdraw_delete, ask_first], self.folder / "pydantic-ai.sqlite3"
        async with Bus(guards, store=store, approver="pause", approval_ttl=DECADES) as bus:
            agent = pydantic_ai.Agent(
                FunctionModel(reply),
                tools=[self.refund, pydantic_ai.Tool(self.delete, requires_approval=True)],
                output_type=[str, pydantic_ai.DeferredToolRequests],
                capabilities=[guardbus_pydantic_ai.capability(bus)],
            )
            return await agent.run(*prompt, **options)

    async def pause(self):
        calls = [pydantic_ai.ToolCallPart(call.name, {}, call.id) for call in CALLS]
        paused = await self.run(calls, "Go.")
        (self.folder / "pydantic-ai.json").write_bytes(paused.all_messages_json())

    async def resume(self):
        saved = (self.folder / "pydantic-ai.json").read_bytes()
        history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(saved)
        await self.run(
            [pydantic_ai.TextPart("Done.")],
            message_history=history,
            deferred_tool_results=pydantic_ai.DeferredToolResults(approvals={CALLS[0].id: True}),
        )


FRAMEWORKS = [OnMaf, OnLangChain, OnOpenAIAgents, OnPydanticAI]
