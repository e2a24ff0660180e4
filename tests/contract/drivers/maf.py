import json
from contextlib import asynccontextmanager
from functools import partial

import agent_framework as maf

from guardbus import Tool
from guardbus_contract import NEXT_PART, Agent, Conversation, Driver, Entry, Reply
from guardbus_maf import answer, denial, middleware, tag
from guardbus_maf.testing import ScriptedClient
from tests.adapters.maf.shapes import SHAPES


def entries(messages):
    found = []
    for message in messages:
        for content in message.contents:
            if content.type == "text" and content.text:
                found.append(Entry(message.role, content.text))
            elif content.type == "function_call":
                arguments = json.dumps(content.parse_arguments())
                found.append(Entry("call", f"{content.name} {arguments}", content.call_id))
            elif content.type == "function_result":
                found.append(Entry("result", content.result, content.call_id))
    return found


class Session(Conversation):
    def __init__(self, session):
        self.session = session
        self.id = session.session_id

    def history(self):
        return entries(self.session.state.get("in_memory", {}).get("messages", []))

    def saved(self):
        return self.session, self.session.to_dict()

    def reloaded(self):
        return Session(maf.AgentSession.from_dict(json.loads(json.dumps(self.session.to_dict()))))


class MafAgent(Agent):
    def __init__(self, *fields, per_call):
        super().__init__(*fields)
        self.per_call = per_call

    def build(self):
        self.client = ScriptedClient(self.reply)
        self.agent = maf.Agent(
            client=self.client,
            instructions=self.system,
            tools=[
                maf.tool(each, approval_mode="always_require")
                if getattr(each, "__name__", None) in self.needs_approval
                else each
                for each in self.tools
            ],
            middleware=[middleware(self.bus, **self.options)] if self.bus else [],
            require_per_service_call_history_persistence=self.per_call,
        )

    def reply(self, messages):
        options, sent = self.client.options[-1], self.client.requests[-1]
        tools = [Tool(t.name, t.description, t.parameters()) for t in options.get("tools") or ()]
        pieces = self.model.reply(entries(messages), options.get("instructions"), tools, sent)
        return [maf.Content.from_data(b"png", "image/png") if p is NEXT_PART else p for p in pieces]

    def conversation(self, **tags):
        session = self.agent.create_session()
        if tags:
            tag(session, **tags)
        return Session(session)

    async def run(self, text, conversation=None):
        session = conversation and conversation.session
        updates = []
        if self.streamed:
            stream = self.agent.run(text, session=session, stream=True)
            updates = [update async for update in stream]
            response = await stream.get_final_response()
        else:
            response = await self.agent.run(text, session=session)
        chunks = [update.text for update in updates if update.text]
        shown = [content for each in updates or response.messages for content in each.contents]
        calls = [content.call_id for content in shown if content.type == "function_call"]
        pending = response.user_input_requests
        return Reply(response.text, denial(response), chunks, pending, (updates, response), calls)

    async def resume(self, conversation, pending, approved=None, **given):
        return await self.run([answer(each, approved, **given) for each in pending], conversation)

    def arguments_of(self, pending):
        return pending.function_call.arguments

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        session = conversation and conversation.session
        async with self.agent.run(text, session=session, stream=True) as stream:
            chunks = (update.text async for update in stream if update.text)
            yield chunks
            await chunks.aclose()

    def as_tool(self, name):
        return self.agent.as_tool(name=name)


DRIVERS = [
    Driver(
        f"maf{'-streamed' * streamed}{'-per-call' * per_call}",
        partial(MafAgent, per_call=per_call),
        adapter="guardbus_maf",
        too_old={"agent-framework-core": "1.23.0"},
        streamed=streamed,
        shapes=SHAPES,
    )
    for streamed in (False, True)
    for per_call in (False, True)
]
