"""Copies a crew with guarded models and executors, and refuses what would get past them."""

from __future__ import annotations

from collections.abc import Iterator
from functools import lru_cache
from typing import Any, NoReturn, TypeVar

from crewai import Agent, Crew, Process, Task
from crewai.agents.agent_executor import AgentExecutor
from crewai.utilities.agent_utils import DELEGATION_TOOL_NAMES
from crewai.utilities.converter import Converter, ConverterError
from crewai.utilities.i18n import get_i18n
from crewai.utilities.llm_utils import create_llm
from crewai.utilities.planning_handler import CrewPlanner
from crewai.utilities.string_utils import sanitize_tool_name
from pydantic import BaseModel

from guardbus import ConfigError, Tool
from guardbus.adapter import Options, Turn

from ._context import RunContext
from ._executor import GuardedExecutor
from ._model import GuardedLLM
from ._tools import require_spelling

C = TypeVar("C", bound=Crew)
M = TypeVar("M", bound=BaseModel)

# Fields that belong to one object or one run, or that the constructor has already applied.
_LEFT_OUT = {"id", "config", "from_repository", "crew", "agent_executor", "tools_handler", "output"}
_LEFT_OUT |= {"usage_metrics", "token_usage", "execution_context", "processed_by_agents"}
_SERVICE_HISTORY = ("previous_response_id", "auto_chain", "conversation")
_HOSTED = ("builtin_tools", "tools", "web_search_options", "mcp_servers")


class GuardedConverter(Converter):
    def to_json(self, current_attempt: int = 1) -> Any:
        """CrewAI's version of this method calls the provider directly, past the guarded LLM."""
        try:
            return self.to_pydantic().model_dump_json()
        except ConverterError as error:
            return error


class Copier:
    """Used in place of `Crew.copy`, which merges agents that have the same role."""

    def __init__(self, options: Options, run: RunContext | None) -> None:
        self._options, self._run = options, run
        self._agents: dict[int, Agent] = {}
        self._hosted: list[str] = []
        self._converting_llm: object = None

    def crew(self, crew: Crew, kind: type[C]) -> C:
        if crew.checkpoint or crew.checkpoint_kickoff_event_id:
            refuse("A checkpoint", "it restores a crew without its guards")
        self._converting_llm = vars(crew)["function_calling_llm"]  # reading the field would warn
        tasks: dict[int, Task] = {}
        for task in crew.tasks:
            tasks[id(task)] = self._task(task, tasks)
        planner = crew.planning and CrewPlanner([], crew.planning_llm).planning_agent_llm
        return _copy(
            crew,
            kind,
            agents=[self.agent(agent) for agent in crew.agents],
            tasks=list(tasks.values()),
            manager_agent=self._manager(crew),
            manager_llm=None,
            planning_llm=self._llm(planner),
            chat_llm=self._llm(crew.chat_llm),
            function_calling_llm=None,  # its agents have it now
            knowledge_sources=None,  # they are in `knowledge`, and need no embedding again
        )

    def agent(self, agent: Any) -> Agent:
        if id(agent) not in self._agents:
            if not isinstance(agent, Agent):
                refuse(type(agent).__name__, "it runs its own model and tools")
            if agent.planning_enabled:
                refuse("An agent's planning", "the provider's client then runs the tools itself")
            if agent.executor_class not in (AgentExecutor, GuardedExecutor):
                refuse("executor_class", "the adapter installs its own executor")
            if agent.checkpoint:
                refuse("A checkpoint", "it restores an agent without its guards")
            self._hosted += ["a2a"] * bool(agent.a2a)
            copy = _copy(
                agent,
                type(agent),
                llm=self._llm(agent.llm),
                function_calling_llm=self._llm(
                    vars(agent)["function_calling_llm"] or self._converting_llm
                ),
                executor_class=GuardedExecutor,
            )
            self._agents[id(agent)] = self._agents[id(copy)] = copy
        return self._agents[id(agent)]

    def require_tools(self, turn: Turn, crew: Crew) -> None:
        """Check the tools of the whole copied `crew`, before any task runs."""
        owners: list[Agent | Task] = [*self._agents.values(), *crew.tasks]
        tools = {sanitize_tool_name(t.name): t for owner in owners for t in owner.tools or ()}
        described = [Tool(n, t.description, _schema_of(t.args_schema)) for n, t in tools.items()]
        delegates = crew.manager_agent or any(a.allow_delegation for a in self._agents.values())
        added = DELEGATION_TOOL_NAMES if delegates else ()
        require_spelling(turn, self._options, [*tools, *added])
        turn.require_tools(described, elsewhere=added, hosted=set(self._hosted))

    def _task(self, task: Task, earlier: dict[int, Task]) -> Task:
        context, converter = task.context, task.converter_cls or GuardedConverter
        if isinstance(context, list):
            context = [earlier.get(id(each), each) for each in context]
        if task.output_json and not issubclass(converter, GuardedConverter):
            converter = type(converter.__name__, (GuardedConverter, converter), {})
        agent = task.agent and self.agent(task.agent)
        return _copy(task, type(task), agent=agent, context=context, converter_cls=converter)

    def _manager(self, crew: Crew) -> Agent | None:
        manager = crew.manager_agent
        if manager is None and crew.process is Process.hierarchical:
            words = get_i18n(prompt_file=crew.prompt_file)
            keys = ("role", "goal", "backstory")
            persona: Any = {key: words.retrieve("hierarchical_manager_agent", key) for key in keys}
            manager = Agent(**persona, llm=crew.manager_llm, verbose=crew.verbose)
        return self.agent(manager) if manager else None

    def _llm(self, given: Any) -> GuardedLLM | None:
        if not given:
            return None
        inner: Any = given.inner if isinstance(given, GuardedLLM) else create_llm(given)
        settings = {**vars(inner), "tools": None, **inner.additional_params}  # Gemini caches tools
        kept = [name for name in _SERVICE_HISTORY if settings.get(name)]
        if kept and not self._options.service_history:
            raise ConfigError(
                f"With {kept[0]} the provider keeps the conversation, out of the guards' reach. "
                "Leave it out, or accept that with service_history=True."
            )
        self._hosted += _hosted_tools(settings)
        return GuardedLLM(
            **{name: getattr(inner, name) for name in ("model", "provider", "stop")},
            stream=getattr(given, "stream", inner.stream),
            inner=inner,
            run=self._run,
        )


def refuse(what: str, why: str) -> NoReturn:
    raise ConfigError(f"{what} cannot be used in a guarded crew, since {why}. Leave it out.")


@lru_cache(maxsize=256)
def _schema_of(arguments: type[BaseModel]) -> dict[str, Any]:
    return arguments.model_json_schema()


def _hosted_tools(settings: dict[str, Any]) -> Iterator[str]:
    for name in _HOSTED:
        if settings.get(name) not in (None, []):
            yield from settings[name] if name == "builtin_tools" else [name]


def _copy(model: BaseModel, kind: type[M], **changes: Any) -> M:
    """Copy through the constructor, which rebuilds parts that hold a model, such as guardrails."""
    values = {
        name: value
        for name, value in vars(model).items()
        if name in kind.model_fields and name not in _LEFT_OUT
        if name in model.model_fields_set or (value and isinstance(value, list))
    }
    # The constructor would warn again about each callback that a checkpoint could not hold.
    callbacks = {name: values.pop(name) for name in list(values) if "callback" in name}
    made = kind(**values | changes)
    for name, value in callbacks.items():
        setattr(made, name, list(value) if isinstance(value, list) else value)
    return made
