from typing import NamedTuple

from llama_index.core.agent.workflow import AgentOutput, AgentStream, FunctionAgent
from llama_index.core.memory import ChatMemoryBuffer

from guardbus import Bus, ToolCall
from guardbus_contract.model import Model
from guardbus_guards import SpendCap, ToolAmount
from guardbus_llamaindex import guarded
from tests.contract.drivers.llamaindex import Scripted, entries

LARGE, SMALL = ToolCall("refund", {"amount": 840}), ToolCall("refund", {"amount": 420})


class Ran(NamedTuple):
    result: AgentOutput
    events: list

    @property
    def text(self):
        return str(self.result)

    @property
    def streamed(self):
        return "".join(event.delta for event in self.events if isinstance(event, AgentStream))


async def run(agent, *given, **keywords):
    handler = agent.run(*given, **keywords)
    events = [event async for event in handler.stream_events()]
    return Ran(await handler, events)


def scripted(script, kind=FunctionAgent, **fields):
    """An agent without guards, and its model."""
    model = Model(script)
    return kind(llm=Scripted(reply=model.reply), **fields), model


def guard(agent, *guards, approver=None, **options):
    return guarded(agent, Bus(guards, store=":memory:", approver=approver), **options)


def cap():
    return SpendCap(500, ToolAmount("refund", "amount"))


def new_memory(**fields):
    return ChatMemoryBuffer(token_limit=100_000, tokenizer_fn=str.split, **fields)


def stored(memory):
    return entries(memory.get_all())
