from agent_framework import Agent

from guardbus import Bus
from guardbus_maf import middleware
from guardbus_maf.testing import ScriptedClient


def guarded(guards, script, *, per_call=False, adapter=None, **options):
    bus = guards if isinstance(guards, Bus) or guards is None else Bus(guards)
    return Agent(
        client=script if hasattr(script, "get_response") else ScriptedClient(script),
        middleware=[
            *([middleware(bus, **adapter or {})] if bus else []),
            *options.pop("others", ()),
        ],
        require_per_service_call_history_persistence=per_call,
        **options,
    )


async def run(agent, text, streamed, **options):
    """The response, and the updates that led to it."""
    if not streamed:
        return await agent.run(text, **options), []
    stream = agent.run(text, stream=True, **options)
    updates = [update async for update in stream]
    return await stream.get_final_response(), updates


def history(session):
    return session.state.get("in_memory", {}).get("messages", [])


class Verbatim(ScriptedClient):
    """Answers each request with the next list of updates, exactly as given."""

    def __init__(self, *replies):
        super().__init__([])
        self.replies = list(replies)

    async def _play(self, messages, options):
        for update in self.replies.pop(0):
            if isinstance(update, Exception):
                raise update
            yield update
