"""What the hooks, the gateway and the client of one conversation share."""

from __future__ import annotations

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import anyio
from claude_agent_sdk import Message

from guardbus import ConfigError, Denied, GuardFailed, Tool
from guardbus.adapter import Host, Options, PendingTool, Tags, Turn

from ._codec import STRUCTURED, Json
from ._results import Rewritten

T = TypeVar("T")

_NEED_THE_GATEWAY = ["on_memory", "before_model", "around_model", "after_model", "on_output"]
_NEED_THE_GATEWAY += ["before_batch", "after_batch"]


HOST = Host("guardbus_claude_agent", can_pause=False, spawn=asyncio.create_task)


def limited(options: Options, *, gateway: bool, outside_tools: bool) -> Options:
    """`options` for this set-up. Raises `ConfigError` if a guard needs a hook that it lacks.

    A tool that runs outside this process can be neither repeated nor cut short.
    """
    lacks = [*_NEED_THE_GATEWAY * (not gateway), *["around_tool"] * outside_tools]
    limits = ["without the gateway"] * (not gateway)
    limits += ["with built-in or external tools"] * outside_tools
    name = f"{HOST.name} {' and '.join(limits)}".strip()
    try:
        return replace(options, host=replace(HOST, name=name, lacks=lacks))
    except ConfigError as error:
        if gateway:
            raise
        fix = "Or pass gateway=True, which enforces every hook except around_tool."
        raise ConfigError(f"{error} {fix}") from None


def _means(name: str, tool: str) -> bool:
    """Whether `name` is `tool` with or without its server, or a permission rule for `tool`."""
    name = name.partition("(")[0]  # as in Bash(git:*)
    if tool.startswith("mcp__"):
        server, _, bare = tool.removeprefix("mcp__").partition("__")
        return name in (bare, f"mcp__{server}")
    return tool == ("Agent" if name == "Task" else name)


class RunEnded(Exception):
    """Claude Code asked for something outside a run, or the run ended meanwhile."""


@dataclass(eq=False, repr=False)
class RunContext:
    """The run of the main agent, of a sub-agent, or of an auxiliary call such as a summary."""

    turn: Turn
    parent: RunContext | None = None
    input_checked: bool = False
    tools_known: asyncio.Event = field(default_factory=asyncio.Event)
    #: The calls that wait for the hook after the tool, by id.
    pending: dict[str, PendingTool] = field(default_factory=dict)
    #: All tools by Claude Code's own list, which includes those that it defers.
    listed: asyncio.Future[list[Tool]] = field(default_factory=asyncio.Future)
    #: The start of each request, and what the guards made of it when the run began.
    start: tuple[list[Json], list[Json]] | None = None
    #: Why the last model call failed.
    error: Exception | None = None
    #: The answer to any further request, once a failure must not be followed by another attempt.
    final: Exception | None = None
    _children: list[RunContext] = field(default_factory=list)
    _working: dict[anyio.CancelScope, asyncio.Event] = field(default_factory=dict)
    _over: bool = False

    def child(self, options: Options) -> RunContext:
        self._children.append(RunContext(Turn(options, parent=self.turn), self))
        return self._children[-1]

    async def attend(self, work: Coroutine[Any, Any, T]) -> T:
        """Do `work`, unless the run ends first. Any error of the adapter's own stops the run."""
        if self._over:
            work.close()
            raise RunEnded
        with anyio.CancelScope() as scope:
            self._working[scope] = asyncio.Event()
            try:
                return await work
            except (Denied, RunEnded):
                raise
            except (GuardFailed, ConfigError) as failure:
                self.turn.fail(failure)
                raise
            except Exception as error:
                fault = GuardFailed(f"guardbus_claude_agent raised {type(error).__name__}.")
            finally:
                self._working.pop(scope).set()
            raise self.turn.fail(fault)  # out here, since the original may quote content
        raise RunEnded

    async def end(self, error: BaseException | None = None) -> None:
        """Settle what is still going, and end the turn. A failure stops the parent too."""
        if self._over:
            return
        self._over = True
        with anyio.CancelScope(shield=True):
            for scope in self._working:
                scope.cancel()
            for done in list(self._working.values()):
                await done.wait()
            for child in self._children:
                await child.end(error and asyncio.CancelledError())
            try:
                await self.turn.end(error or self.turn.error)
            except (GuardFailed, ConfigError) as failure:
                self.turn.fail(failure)
        if self.parent and isinstance(self.turn.stop, GuardFailed | ConfigError):
            self.parent.turn.fail(self.turn.stop)


@dataclass(eq=False, repr=False)
class Conversation:
    options: Options
    session: str
    gateway: bool
    #: Whether the caller asked for `StreamEvent`s.
    streamed: bool
    #: Gives the caller a message.
    emit: Callable[[Message], None]
    #: The tools of this process by their full names, and the names that guards know them by.
    names: dict[str, str] = field(default_factory=dict)
    #: The tools whose schemas are known, by the names that guards see.
    tools: dict[str, Tool] = field(default_factory=dict)
    #: The names of all tools that Claude Code has reported so far.
    met: set[str] = field(default_factory=set)
    run: RunContext | None = None
    #: The runs of sub-agents, by the id of the call that started each, and by Claude Code's id.
    delegated: dict[str, RunContext] = field(default_factory=dict)
    agents: dict[str, RunContext] = field(default_factory=dict)
    #: The run of each tool call that a hook has seen.
    owners: dict[str, RunContext] = field(default_factory=dict)
    #: The results that the guards changed in this run, by call id.
    rewritten: dict[str, Rewritten] = field(default_factory=dict)
    #: By call id, what the model gets in place of a result that Claude Code would not change.
    replaced: dict[str, str] = field(default_factory=dict)
    #: The arguments in replies that a guard changed. Claude Code cannot tell 1.0 from 1.
    arguments: dict[str, Json] = field(default_factory=dict)
    #: The ids of the replies that the gateway has passed in this run.
    replies: set[str] = field(default_factory=set)
    #: Why no further prompt may be sent.
    spoiled: Exception | None = None

    def begin(self, tags: Tags) -> RunContext:
        for notes in (self.delegated, self.agents, self.owners, self.rewritten, self.arguments):
            notes.clear()
        self.replies.clear()
        self.run = RunContext(Turn(self.options, session=self.session, tags=tags))
        return self.run

    async def run_of(self, agent: str | None) -> RunContext:
        if (root := self.run) is None:
            raise RunEnded
        if agent is None:
            return root
        with anyio.move_on_after(5):  # the message that pairs the two ids may not be read yet
            while agent not in self.agents and {*self.delegated.values()} - {*self.agents.values()}:
                await anyio.sleep(0.005)
        if agent not in self.agents:  # a skill has started it, not the Agent tool
            self.agents[agent] = root.child(self.options)
        return self.agents[agent]

    def require_spelling(self, tools: Iterable[str] = ()) -> None:
        """Refuse a guard that names one of this process's tools, or of `tools`, in another way."""
        full_names = {name: full for full, name in self.names.items()}

        def means(name: str, tool: str) -> bool:
            full = full_names.get(tool, tool)
            may_be_built_in = name[:1].isupper() and not self.met
            return not may_be_built_in and (name == full or _means(name, full))

        self.met.update(tools)
        self.options.require_spelling({*full_names, *self.met}, means)

    def require_tools(
        self, run: RunContext, tools: Sequence[Tool], hosted: Iterable[str] = ()
    ) -> None:
        tools = [tool for tool in tools if tool != STRUCTURED]
        first = not run.tools_known.is_set()
        run.tools_known.set()
        self.tools |= {tool.name: tool for tool in tools if tool.parameters}
        try:
            self.require_spelling(tools)
            if first and not {*tools} <= {*self.names.values()}:  # settings and plugins add tools
                limited(self.options, gateway=self.gateway, outside_tools=True)
        except ConfigError as error:
            raise run.turn.fail(error) from None
        run.turn.require_tools(tools if first else None, hosted=list(hosted))
