"""What an adapter's author provides: an `Agent` class, and a `Driver` for each way that it runs."""

import copy
from abc import ABC, abstractmethod
from collections.abc import AsyncIterator, Callable, Collection, Iterable, Mapping, Set
from contextlib import AbstractAsyncContextManager
from dataclasses import KW_ONLY, dataclass, field
from typing import Any, Self
from uuid import uuid4

import pytest

from guardbus import Bus, ConfigError, Deny
from guardbus_contract.features import EVERYTHING, needed_by
from guardbus_contract.model import NEXT_PART, Entry, Model, Script
from guardbus_contract.shapes import Shapes


@dataclass
class Reply:
    """What the caller got from one run.

    :ivar text: Everything that the assistant said in this run.
    :ivar denial: What the adapter's `denial` function returns for the run.
    :ivar chunks: The pieces of text that a stream yielded, in order. Empty if not streamed.
    :ivar pending: The requests for approval that the run paused with, in any form that
        `Agent.resume` accepts.
    :ivar objects: Every object that the caller was given. The tests search these for leaked
        content.
    :ivar calls: The ids of the tool calls that the caller was shown, in order.
    """

    text: str
    denial: Deny | None
    chunks: list[str]
    pending: list[Any] = field(default_factory=list)
    objects: Any = None
    calls: list[str] = field(default_factory=list)


class Conversation(ABC):
    """A session of the framework. Subclass it, and define `history`.

    If the framework has no sessions, use it to collect what the framework stored of each run.

    :param tags: The tags of the conversation's runs.
    :ivar id: The session id that guards must see. It is random unless your subclass sets it.
    :ivar tags: The tags of the conversation's runs.
    """

    def __init__(self, tags: Mapping[str, str]) -> None:
        self.id = uuid4().hex
        self.tags = tags

    @abstractmethod
    def history(self) -> list[Entry]:
        """Read the conversation as the framework has stored it.

        :return: The entries, oldest first.
        """

    def saved(self) -> Any:
        """Collect everything that the framework keeps, so that tests can search it for leaks.

        :return: Any object. The default is this object's attributes.
        """
        return vars(self)

    def reloaded(self) -> Self:
        """Copy the conversation, as if another process had loaded it.

        The default makes a deep copy. Use the framework's own serialisation if it has one.

        :return: An independent copy with the same id.
        """
        return copy.deepcopy(self)


@dataclass(eq=False, repr=False)
class Agent(ABC):
    """One agent on the real framework. Subclass it, and define the abstract methods.

    The suite creates an instance for each test. Each method that is not abstract serves one
    feature, and is needed only if the driver supports that feature.

    :ivar bus: The bus to guard the agent with. If it is None, use the framework without the
        adapter.
    :ivar model: The scripted model, from which the framework's model must get its replies.
    :ivar tools: Plain functions, async or not, and the results of `as_tool`.
    :ivar system: The agent's instructions, or None.
    :ivar needs_approval: The names of the tools for which the framework itself must ask a person.
    :ivar options: The keyword arguments to pass to the adapter, such as `on_deny`.
    :ivar streamed: Whether `run` must use the framework's streaming interface.
    """

    bus: Bus | None
    model: Model
    tools: list[Any]
    system: str | None
    needs_approval: Collection[str]
    options: dict[str, Any]
    streamed: bool

    @abstractmethod
    def build(self) -> None:
        """Make the framework's agent from this object's fields.

        Set the agent up so that a tool's exception is reported to the model, and does not end the
        run.
        """

    @abstractmethod
    def conversation(self, **tags: str) -> Conversation:
        """Start a new conversation.

        :param tags: The tags that the conversation's runs must have.
        :return: The conversation.
        """

    @abstractmethod
    async def run(self, text: str, conversation: Any = None) -> Reply:
        """Run the agent to its end, through the framework's stream if `streamed` is true.

        :param text: The user's input, or an input that one of the driver's `Shapes` made.
        :param conversation: The conversation to continue, or None for a run with no session.
        :return: What the caller got.
        """

    def stream(
        self, text: str, conversation: Any = None
    ) -> AbstractAsyncContextManager[AsyncIterator[str]]:
        """Start a streamed run. Define this if the driver is streamed.

        :param text: The user's input.
        :param conversation: The conversation to continue, or None for a run with no session.
        :return: A context manager that gives the non-empty pieces of text. Leaving it must close
            the stream.
        """
        raise NotImplementedError

    async def resume(
        self, conversation: Any, pending: list[Any], approved: bool | None = None, **answer: Any
    ) -> Reply:
        """Answer requests for approval and resume the run, for "pause" and "host_approval".

        :param conversation: The conversation that paused, or a reloaded copy of it.
        :param pending: Some of `Reply.pending`. If `approved` is None, these are decided requests
            from `bus.approvals`.
        :param approved: The answer to all of them.
        :param answer: `by`, `args` and `note`, to pass to the adapter's `answer` function.
        :return: What the caller got from the resumed run.
        """
        raise NotImplementedError

    def arguments_of(self, pending: Any) -> Mapping[str, Any]:
        """Find the arguments that a request shows the approver, for "pause".

        :param pending: One of `Reply.pending`.
        :return: The request's own mapping and not a copy, because a test edits it in place.
        """
        raise NotImplementedError

    def as_tool(self, name: str) -> Any:
        """Make this agent into a tool for another agent, for "sub_agents".

        :param name: The tool's name.
        :return: A tool with one string argument, `task`.
        """
        raise NotImplementedError

    @property
    def requests(self) -> list[list[Entry]]:
        """The entries of each request that the model has received."""
        return self.model.requests

    @property
    def instructions(self) -> list[str]:
        """The instructions of each request that the model has received."""
        return self.model.instructions

    @property
    def offered(self) -> list[list[str]]:
        """The names of the tools in each request that the model has received."""
        return [[tool.name for tool in tools] for tools in self.model.tools]

    @property
    def sent(self) -> list[Any]:
        """Each request that the model has received, in the framework's own objects."""
        return self.model.sent


@dataclass(frozen=True)
class Driver:
    """One way to run an agent on a framework, such as streamed or not.

    :ivar name: The name that appears in test ids.
    :ivar agent_class: Your subclass of `Agent`, or a function that takes the same arguments.
    :ivar adapter: The import name of the adapter's package.
    :ivar too_old: For each distribution of the framework, a version with which importing the
        adapter must raise `ConfigError`.
    :ivar streamed: Whether runs use the framework's streaming interface.
    :ivar supports: `EVERYTHING`, without the features that the framework lacks.
    :ivar shapes: The framework's own kinds of content, which are tested for leaks.
    :raises ConfigError: If `supports` holds an unknown name.
    """

    name: str
    agent_class: Callable[..., Agent]
    _: KW_ONLY
    adapter: str
    too_old: Mapping[str, str]
    streamed: bool = False
    supports: Set[str] = EVERYTHING
    shapes: Shapes = field(default_factory=Shapes)

    def __post_init__(self) -> None:
        _require_known(self.supports)

    def require(self, *features: str) -> None:
        """Skip the current test unless this driver supports some features.

        :param features: Names from `EVERYTHING`.
        :raises ConfigError: If a name is unknown.
        """
        _require_known(features)
        if lacking := sorted(set(features).difference(self.supports)):
            pytest.skip(f"{self.name} lacks {', '.join(lacking)}.")

    def agent(
        self,
        bus: Bus | None,
        script: Script,
        tools: Iterable[Any] = (),
        *,
        instructions: str | None = None,
        needs_approval: Collection[str] = (),
        **options: Any,
    ) -> Agent:
        """Build an agent for a test, or skip the test if it needs an unsupported feature.

        :param bus: The bus, or None for the framework without the adapter.
        :param script: The model's replies. See `Model`.
        :param tools: Plain functions, and the results of `Agent.as_tool`.
        :param instructions: The agent's instructions.
        :param needs_approval: The names of the tools for which the framework itself asks a person.
        :param options: Keyword arguments for the adapter.
        :return: The agent, already built.
        """
        self.require(*needed_by(bus) if bus else ())
        if needs_approval:
            self.require("host_approval")
        steps = () if callable(script) else script
        if any(isinstance(step, list) and NEXT_PART in step for step in steps):
            self.require("text_parts")
        agent = self.agent_class(
            bus, Model(script), list(tools), instructions, needs_approval, options, self.streamed
        )
        agent.build()
        return agent


def _require_known(features: Iterable[str]) -> None:
    if unknown := sorted(set(features) - EVERYTHING):
        raise ConfigError(f"Unknown features: {unknown}. Choose from {sorted(EVERYTHING)}.")
