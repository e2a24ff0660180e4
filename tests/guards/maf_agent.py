"""A real MAF agent on a scripted model, run streamed or not."""

import json

from agent_framework import Agent

from guardbus import Bus
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


class Chat:
    def __init__(self, guards, script, *, stream, tools=(), **options):
        self.bus = guards if isinstance(guards, Bus) else Bus(guards)
        self.client = ScriptedClient(script) if isinstance(script, list) else script
        guarded = [middleware(self.bus)]
        self.agent = Agent(client=self.client, tools=list(tools), middleware=guarded, **options)
        self.session = self.agent.create_session()
        self.updates = []
        self._stream = stream

    async def say(self, prompt):
        if not self._stream:
            return await self.agent.run(prompt, session=self.session)
        stream = self.agent.run(prompt, session=self.session, stream=True)
        async for update in stream:
            self.updates.append(update)
        return await stream.get_final_response()

    @property
    def chunks(self):
        return [update.text for update in self.updates if update.text]

    @property
    def stored(self):
        return json.dumps(self.session.to_dict())

    def sent(self, request=-1):
        return [message.text for message in self.client.requests[request]]

    def results(self, request=-1):
        """What the model was told of each tool call."""
        contents = [each for message in self.client.requests[request] for each in message.contents]
        return [each.result for each in contents if each.type == "function_result"]
