"""The entry point, and an agent's runs."""

from __future__ import annotations

from collections.abc import AsyncGenerator, Callable, Iterable
from contextlib import asynccontextmanager
from copy import copy
from typing import Any, Literal, TypeAlias, TypeVar, cast

import anyio
from semantic_kernel import Kernel
from semantic_kernel import contents as sk
from semantic_kernel.agents import (
    Agent,
    AgentResponseItem,
    AgentThread,
    ChatCompletionAgent,
    ChatHistoryAgentThread,
)
from semantic_kernel.functions import KernelArguments

from guardbus import Bus, ConfigError
from guardbus.adapter import Options, Tags, Turn, with_fields

from ._context import HOST, RunContext
from ._history import checked_answer, closed, last_words
from ._kernel import GuardedKernel, guarded_kernel
from ._setup import Guarded, guarded_copy, require_reach
from ._stream import Chunk, chunk
from ._variables import variables_of

A = TypeVar("A", bound=ChatCompletionAgent)
Said: TypeAlias = str | sk.ChatMessageContent | list[str | sk.ChatMessageContent] | None
Response: TypeAlias = AgentResponseItem[sk.ChatMessageContent]


def guarded(
    agent: A,
    bus: Bus,
    *,
    on_deny: Literal["reply", "raise"] = "reply",
    tags: Tags | Callable[[KernelArguments], Tags] | None = None,
    other_tools: Iterable[str] = (),
    hosted_tools: bool = False,
    service_history: bool = False,
    unchecked: Iterable[str] = (),
) -> A:
    """Make a guarded copy of an agent.

    Guards check every run of the copy, and every function that is called on its `kernel`. The
    original agent and kernel stay unguarded. A run's session is the `id` of its thread. Guards know
    a tool as `plugin-function`.

    :param agent: The `ChatCompletionAgent` to copy.
    :param bus: The bus whose guards check each run.
    :param on_deny: With "reply", the message of a denial that ends the run is the agent's reply.
        With "raise", the run raises `Denied`.
    :param tags: The tags of each run: a mapping, or a function that makes one from the run's
        `KernelArguments`.
    :param other_tools: Names of tools that a guard mentions and that this agent does not have.
    :param hosted_tools: Allow what no guard can check: the provider's own tools, unguarded
        sub-agents and text completion services.
    :param service_history: Has no effect, because a chat service stores no conversation.
    :param unchecked: Has no effect, because this adapter runs every hook.
    :return: The guarded copy.
    :raises ConfigError: If an option is invalid, the bus has `approver="pause"`, or a guard
        misspells a tool's name. Also if `agent` is of another kind, is guarded already, or has an
        unguarded sub-agent.
    """
    if not isinstance(agent, Agent):
        raise ConfigError(
            "guarded() takes a ChatCompletionAgent first and then the bus, but its first argument "
            f"is a {type(agent).__name__}."
        )
    accepted = other_tools, hosted_tools, service_history
    options = Options(bus, on_deny, tags, *accepted, unchecked=unchecked, host=HOST)
    if not isinstance(agent, ChatCompletionAgent):
        raise ConfigError(
            f"guarded() takes a ChatCompletionAgent, not {type(agent).__name__}. Other agents call "
            "their model without the kernel's chat service, where no guard would see it."
        )
    if isinstance(agent, Guarded):
        raise ConfigError(f"{agent.name} is guarded already. Put all guards in one Bus.")
    require_reach(options, agent.kernel)
    kernel = guarded_kernel(agent.kernel, options, None)
    return cast(A, guarded_copy(GuardedAgent, agent, guardbus=options, kernel=kernel))


class GuardedAgent(Guarded, ChatCompletionAgent):
    async def format_instructions(
        self, kernel: Kernel, arguments: KernelArguments | None = None
    ) -> str | None:
        # Only the template gets the checked values. Tools get the arguments as they were passed.
        if arguments and isinstance(kernel, GuardedKernel) and kernel.guardbus_run:
            arguments = copy(arguments)
            arguments.update(kernel.guardbus_run.variables)
        return await super().format_instructions(kernel, arguments)

    async def get_response(
        self, messages: Said = None, *, thread: AgentThread | None = None, **named: Any
    ) -> Response:
        if isinstance(thread, _Draft):  # one method of a subclass has called another
            return await super().get_response(messages, thread=thread, **named)
        async with (run := _AgentRun(self, thread, named)).storing(), run.running():
            said = await run.prepare(messages)
            response = await super().get_response(said, thread=run.draft, **named)
            reply = await checked_answer(run.turn, response.message)
        reply = last_words(run.turn, self.name) if run.turn.stop else reply
        return AgentResponseItem(message=reply, thread=run.thread)

    async def invoke(
        self, messages: Said = None, *, thread: AgentThread | None = None, **named: Any
    ) -> AsyncGenerator[Response]:
        if isinstance(thread, _Draft):
            async for each in super().invoke(messages, thread=thread, **named):
                yield each
            return
        replies = []
        async with (run := _AgentRun(self, thread, named)).storing(), run.running():
            said = await run.prepare(messages)
            async for each in super().invoke(said, thread=run.draft, **named):
                replies.append(await checked_answer(run.turn, each.message))
        for reply in [last_words(run.turn, self.name)] if run.turn.stop else replies:
            yield AgentResponseItem(message=reply, thread=run.thread)

    async def invoke_stream(
        self, messages: Said = None, *, thread: AgentThread | None = None, **named: Any
    ) -> AsyncGenerator[AgentResponseItem[Chunk]]:
        if isinstance(thread, _Draft):
            async for each in super().invoke_stream(messages, thread=thread, **named):
                yield each
            return
        async with (run := _AgentRun(self, thread, named)).storing(), run.running():
            said = await run.prepare(messages)
            stream = super().invoke_stream(said, thread=run.draft, **named)
            async with run.reading(stream) as items:
                async for each in items:
                    yield with_fields(each, thread=run.thread)
        if run.turn.stop:
            reply = last_words(run.turn)
            last = chunk(reply.content, name=self.name, metadata=reply.metadata)
            yield AgentResponseItem(message=last, thread=run.thread)


class _Draft(ChatHistoryAgentThread):
    """A scratch thread, because the framework stores each message before guards can check it."""


class _AgentRun(RunContext):
    """One run of an agent. Adds the run's kernel to `named`, the call's keyword arguments."""

    def __init__(
        self, agent: GuardedAgent, thread: AgentThread | None, named: dict[str, Any]
    ) -> None:
        thread = ChatHistoryAgentThread() if thread is None else thread
        if not isinstance(thread, ChatHistoryAgentThread):
            raise ConfigError(
                f"thread= takes a ChatHistoryAgentThread, not {type(thread).__name__}."
            )
        options, own = agent.guardbus, ("arguments", "kernel", "on_intermediate_message")
        passed = dict(named.get("arguments") or {})
        passed |= {name: value for name, value in named.items() if name not in own}
        arguments = KernelArguments()
        arguments.update({**(agent.arguments or {}), **passed})
        super().__init__(
            options, Turn(options, session=thread.id, tags=options.tags_for(arguments))
        )
        self._kernel: Kernel = guarded_kernel(named.get("kernel") or agent.kernel, options, self)
        named["kernel"] = self._kernel
        self._name = agent.name
        self._variables = variables_of(agent, passed)
        self._history = sk.ChatHistory()
        self._remembered = 0
        self.thread = thread
        self.draft = _Draft(self._history, thread.id)

    async def prepare(self, messages: Said) -> list[str | sk.ChatMessageContent]:
        """Return the checked input, and fill the draft with the checked memory."""
        listed = [messages] if isinstance(messages, str | sk.ChatMessageContent) else messages or []
        new = [
            sk.ChatMessageContent(role=sk.AuthorRole.USER, content=each)
            if isinstance(each, str)
            else with_fields(each, metadata=dict(each.metadata))  # the framework edits metadata
            for each in listed
        ]
        stored = [message async for message in self.thread.get_messages()]
        said, memory = await self.begin(self._kernel, new, stored, self._variables)
        self._history.messages += memory
        self._remembered = len(memory)
        return [*said]

    @asynccontextmanager
    async def storing(self) -> AsyncGenerator[None]:
        """However the block ends, the caller's thread gets what is new in the draft."""
        try:
            yield
        finally:
            new = self._history.messages[self._remembered :]
            if self.turn.stop:
                given = set(map(id, self.given))
                said = [message for message in new if id(message) in given]
                new = closed(self.turn, said, new[len(said) :], self._name)
            with anyio.CancelScope(shield=True):
                for message in new:
                    await self.thread.on_new_message(message)
