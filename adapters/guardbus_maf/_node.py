"""A workflow node that guards an edge which no agent's middleware covers."""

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
    """A workflow node that checks each message and passes it on to the next node.

    Text and messages are checked with `on_input`. An agent's answer is checked with `on_output`,
    and the conversation before the answer with `on_memory`. After a denial, nothing is passed on.
    The workflow's output is then a response with the denial's message, which `denial()` recognises.

    The workflow calls the handler methods; you do not need to call them.

    :param bus: The bus whose guards check the messages.
    :param id: The node's id, which must be unique in the workflow.
    :param tags: Tags for every run of the node.
    :raises ConfigError: If `bus` is not a `Bus`, or `tags` is invalid.
    """

    def __init__(self, bus: Bus, *, id: str = "guardbus", tags: Tags | None = None) -> None:
        if not isinstance(bus, Bus):
            raise ConfigError("GuardNode takes a Bus, as in GuardNode(Bus([PII()])).")
        super().__init__(id=id)
        self._bus = bus
        self._tags = checked_tags(tags or {})

    @handler
    async def on_text(self, text: str, ctx: WorkflowContext[list[Message], AgentResponse]) -> None:
        """Check a string as a user message, and pass it on as a list of messages.

        :param text: The string from the previous node.
        :param ctx: The workflow's context.
        """
        await self._pass_on([Message("user", [text])], ctx)

    @handler
    async def on_message(
        self,
        message: Message,
        ctx: WorkflowContext[list[Message], AgentResponse],
    ) -> None:
        """Check one message as input, and pass it on as a list of messages.

        :param message: The message from the previous node.
        :param ctx: The workflow's context.
        """
        await self._pass_on([message], ctx)

    @handler
    async def on_messages(
        self,
        messages: list[Message],
        ctx: WorkflowContext[list[Message], AgentResponse],
    ) -> None:
        """Check a list of messages as input, and pass the list on.

        :param messages: The messages from the previous node.
        :param ctx: The workflow's context.
        """
        await self._pass_on(messages, ctx)

    @handler
    async def on_answer(
        self,
        answer: AgentExecutorResponse,
        ctx: WorkflowContext[AgentExecutorResponse, AgentResponse],
    ) -> None:
        """Check an agent's answer and the conversation before it, and pass both on.

        :param answer: The answer from the previous node.
        :param ctx: The workflow's context.
        """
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
    """Check both copies: agents read `full_conversation`, and other nodes `agent_response`."""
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
