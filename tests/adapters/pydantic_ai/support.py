from typing import Any, NamedTuple

import pydantic_ai as ai

from guardbus import Bus, Deny
from guardbus_contract import Model
from guardbus_pydantic_ai import capability, denial
from tests.contract.drivers.pydantic_ai import Scripted

PAUSES = [str, ai.DeferredToolRequests]


class Ran(NamedTuple):
    output: Any
    denial: Deny | None
    messages: list
    shown: list  # every event and partial result


def guarded(guards, script, *others, approver=None, options=None, **settings):
    """An agent, and its model. `others` are further capabilities."""
    model, bus = Model(script), Bus(guards, store=":memory:", approver=approver)
    capabilities = [capability(bus, **options or {}), *others]
    return ai.Agent(Scripted(model), capabilities=capabilities, **settings), model


def ran(result, shown):
    return Ran(result.output, denial(result), result.all_messages(), shown)


async def whole(agent, *prompt, **more):
    return ran(await agent.run(*prompt, **more), [])


async def handled(agent, *prompt, **more):
    shown = []

    async def handler(ctx, events):
        shown.extend([event async for event in events])

    return ran(await agent.run(*prompt, event_stream_handler=handler, **more), shown)


async def streamed(agent, *prompt, **more):
    async with agent.run_stream(*prompt, **more) as result:
        shown = [output async for output in result.stream_output(debounce_by=None)]
        output = await result.get_output()
    return Ran(output, denial(result), result.all_messages(), shown)


async def iterated(agent, *prompt, **more):
    shown = []
    async with agent.iter(*prompt, **more) as steps:
        async for node in steps:
            if agent.is_model_request_node(node) or agent.is_call_tools_node(node):
                async with node.stream(steps.ctx) as events:
                    shown += [event async for event in events]
    return ran(steps.result, shown)


WAYS = {"run": whole, "handler": handled, "run_stream": streamed, "iter": iterated}
