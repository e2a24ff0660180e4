import json
from contextlib import asynccontextmanager

from agent_framework import Agent, AgentSession, Content

from guardbus_contract.driver import Entry, Reply, with_next_part_as
from guardbus_maf import answer, denial, middleware, tag
from guardbus_maf.testing import ScriptedClient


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


class Conversation:
    def __init__(self, session):
        self.session = session
        self.id = session.session_id

    def history(self):
        return entries(self.session.state.get("in_memory", {}).get("messages", []))

    def saved(self):
        return self.session, self.session.to_dict()

    def reloaded(self):
        return Conversation(AgentSession.from_dict(json.loads(json.dumps(self.session.to_dict()))))


class MafAgent:
    def __init__(self, driver, bus, script, tools, instructions, options):
        self.streamed = driver.streamed
        self.client = ScriptedClient(
            (lambda messages: script(entries(messages)))
            if callable(script)
            else with_next_part_as(Content.from_data(b"png", "image/png"), script)
        )
        self.agent = Agent(
            client=self.client,
            instructions=instructions,
            tools=list(tools),
            middleware=[middleware(bus, **options)] if bus else [],
            require_per_service_call_history_persistence=driver.per_call,
        )
        self.sent = self.client.requests

    @property
    def requests(self):
        return [entries(request) for request in self.client.requests]

    @property
    def instructions(self):
        return [options.get("instructions", "") for options in self.client.options]

    @property
    def offered(self):
        return [[tool.name for tool in each.get("tools", ())] for each in self.client.options]

    def conversation(self, **tags):
        session = self.agent.create_session()
        if tags:
            tag(session, **tags)
        return Conversation(session)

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
        pending = response.user_input_requests
        return Reply(response.text, denial(response), chunks, pending, (updates, response))

    async def resume(self, conversation, pending, approved, by=None):
        return await self.run([answer(each, approved, by=by) for each in pending], conversation)

    def arguments_of(self, pending):
        return pending.function_call.parse_arguments()

    @asynccontextmanager
    async def stream(self, text, conversation=None):
        session = conversation and conversation.session
        async with self.agent.run(text, session=session, stream=True) as stream:
            chunks = (update.text async for update in stream if update.text)
            yield chunks
            await chunks.aclose()

    def as_tool(self, name):
        return self.agent.as_tool(name=name)


class Maf:
    incremental = True

    def __init__(self, streamed, per_call):
        self.name = f"maf{'-streamed' * streamed}{'-per-call' * per_call}"
        self.streamed = streamed
        self.per_call = per_call

    def agent(self, bus, script, tools=(), *, instructions=None, **options):
        return MafAgent(self, bus, script, tools, instructions, options)


DRIVERS = [Maf(streamed, per_call) for streamed in (False, True) for per_call in (False, True)]
