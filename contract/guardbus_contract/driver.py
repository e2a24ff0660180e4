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
    """How one run ended, for its caller."""

    text: str  # all that the assistant said in this run
    denial: Deny | None
    chunks: list[str]  # the text of a stream, as it came
    pending: list[Any] = field(default_factory=list)  # the requests for approval
    objects: Any = None  # everything that the caller was given, for leak checks
    calls: list[str] = field(default_factory=list)  # the ids of the tool calls shown, in order


class Conversation(ABC):
    """The host's session. On a host without sessions, what it stored of the runs given this."""

    def __init__(self, tags: Mapping[str, str]) -> None:
        self.id = uuid4().hex
        self.tags = tags

    @abstractmethod
    def history(self) -> list[Entry]:
        """The stored conversation."""

    def saved(self) -> Any:
        """Everything that the host keeps, for leak checks."""
        return vars(self)

    def reloaded(self) -> Self:
        """An independent copy with the same id. Use the host's own serialisation, if it has one."""
        return copy.deepcopy(self)


@dataclass(eq=False, repr=False)
class Agent(ABC):
    """One agent on the real framework. The methods that are not abstract serve one feature each."""

    bus: Bus | None  # None means the framework alone, with no adapter
    model: Model
    tools: list[Any]  # plain functions, async or not, and what `as_tool` gave
    system: str | None  # the agent's instructions
    needs_approval: Collection[str]  # the tools that the host itself must ask a person about
    options: dict[str, Any]  # the adapter's
    streamed: bool

    @abstractmethod
    def build(self) -> None:
        """Make the host's agent from the fields. A tool's exception must be told to the model."""

    @abstractmethod
    def conversation(self, **tags: str) -> Conversation:
        """A new conversation, whose runs have these tags."""

    @abstractmethod
    async def run(self, text: str, conversation: Any = None) -> Reply:
        """Run to the end, through the host's stream if `streamed`."""

    def stream(
        self, text: str, conversation: Any = None
    ) -> AbstractAsyncContextManager[AsyncIterator[str]]:
        """If `streamed`: the chunks of text that are not empty. Leaving closes the stream."""
        raise NotImplementedError

    async def resume(
        self, conversation: Any, pending: list[Any], approved: bool | None = None, **answer: Any
    ) -> Reply:
        """For "pause" and "host_approval": answer some of `Reply.pending`, and go on.

        `answer` holds `by`, `args` and `note`. With no `approved`, `pending` are decided requests
        from `bus.approvals`.
        """
        raise NotImplementedError

    def arguments_of(self, pending: Any) -> Mapping[str, Any]:
        """For "pause": the arguments that a request shows the approver. Not a copy of them."""
        raise NotImplementedError

    def as_tool(self, name: str) -> Any:
        """For "sub_agents": this agent as a tool with one argument, `task`."""
        raise NotImplementedError

    @property
    def requests(self) -> list[list[Entry]]:
        return self.model.requests

    @property
    def instructions(self) -> list[str]:
        return self.model.instructions

    @property
    def offered(self) -> list[list[str]]:
        return [[tool.name for tool in tools] for tools in self.model.tools]

    @property
    def sent(self) -> list[Any]:
        return self.model.sent


@dataclass(frozen=True)
class Driver:
    """One way in which a host runs. The rules get it as `host`.

    `adapter` is the adapter's package. `too_old` maps each distribution of the framework to a
    version that the adapter must refuse. `supports` is `EVERYTHING` less what the host lacks.
    `shapes` are its own kinds of content. Raises `ConfigError` if `supports` has an unknown name.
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
        """Skip the current test unless the host has `features`. Other rules prove the refusal."""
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
        """A built agent. It calls `require` for all that its arguments show a need of."""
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
        raise ConfigError(f"{unknown} are no features. Choose from {sorted(EVERYTHING)}.")
