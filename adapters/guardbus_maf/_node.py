"""A workflow node, for the edges that no agent's middleware reaches."""

import copy
from dataclasses import replace
from typing import Any

from agent_framework import (
    AgentExecutorResponse,
    AgentResponse,
    Executor,
    Message,
    WorkflowContext,
    handler,
)

from guardbus import Bus, ConfigError, Denied, Input, Memory, ModelCall, Output, Run
from guardbus.adapter import Tags, checked_tags

from ._codec import MESSAGES, MessageCodec
from ._ending import mark


class GuardNode(Executor):
    """Checks what crosses an edge of a workflow.

    Text and messages go through `on_input`. An agent's answer goes through `on_output`, and the
    conversation before it through `on_memory`. After a deny nothing is sent on, and the
    workflow's output is a response with the deny's message, which `denial()` recognises.
    """

    def __init__(self, bus: Bus, *, id: str = "guardbus", tags: Tags | None = None) -> None:
        if not isinstance(bus, Bus):
            raise ConfigError("GuardNode takes a Bus, as in GuardNode(Bus([PII()])).")
        super().__init__(id=id)
        self._bus = bus
        self._tags = checked_tags(tags or {})

    @handler
    async def on_text(self, text: str, ctx: WorkflowContext[list[Message], AgentResponse]) -> None:
        await self._pass_on([Message("user", [text])], ctx)

    @handler
    async def on_message(
        self,
        message: Message,
        ctx: WorkflowContext[list[Message], AgentResponse],
    ) -> None:
        await self._pass_on([message], ctx)

    @handler
    async def on_messages(
        self,
        messages: list[Message],
        ctx: WorkflowContext[list[Message], AgentResponse],
    ) -> None:
        await self._pass_on(messages, ctx)

    @handler
    async def on_answer(
        self,
        answer: AgentExecutorResponse,
        ctx: WorkflowContext[AgentExecutorResponse, AgentResponse],
    ) -> None:
        await self._pass_on(answer, ctx)

    async def _pass_on(
        self, crossing: list[Message] | AgentExecutorResponse, ctx: WorkflowContext[Any, Any]
    ) -> None:
        try:
            async with self._bus.run(tags=self._tags) as run:
                if isinstance(crossing, list):
                    crossing = await _checked(run, Input, crossing)
                else:
                    crossing = await _checked_answer(run, crossing)
        except Denied as denied:
            words = Message("assistant", [denied.verdict.message])
            refusal = AgentResponse(messages=[words], additional_properties=mark(denied.verdict))
            await ctx.yield_output(refusal)
        else:
            await ctx.send_message(crossing)


async def _checked(run: Run, event: type[Input | Memory], messages: list[Message]) -> list[Message]:
    shown = MessageCodec().view(messages)
    return MESSAGES.restore(shown, (await run.check(event(shown))).messages)


async def _checked_answer(run: Run, answer: AgentExecutorResponse) -> AgentExecutorResponse:
    """The next agent reads `full_conversation`, and other nodes read `agent_response`."""
    said = answer.agent_response.messages
    conversation = answer.full_conversation
    earlier = await _checked(run, Memory, conversation[: max(0, len(conversation) - len(said))])
    messages = []
    for message in said:
        if message.role == "assistant":
            messages += await _checked_output(run, message, final=message is said[-1])
        else:
            messages += await _checked(run, Memory, [message])
    response = copy.copy(answer.agent_response)
    if messages != said:
        response = AgentResponse(agent_id=response.agent_id, usage_details=response.usage_details)
    response.messages, response.raw_representation = messages, None
    return replace(answer, agent_response=response, full_conversation=[*earlier, *messages])


async def _checked_output(run: Run, message: Message, *, final: bool) -> list[Message]:
    reply = MESSAGES.read_reply(ModelCall(), [message])
    output = Output(
        reply.text, final, reasoning=reply.reasoning, extras=reply.extras, media=reply.media
    )
    checked = await run.check(output)
    if checked is output:
        return [message]
    reply = replace(reply, text=checked.text, reasoning=checked.reasoning, extras=checked.extras)
    return list(MESSAGES.write_reply([message], reply))
