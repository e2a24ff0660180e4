"""One agent's work on one task. Here CrewAI has gathered all of its tools, and its whole prompt."""

from __future__ import annotations

from typing import Any

from crewai.agent.utils import build_task_prompt_with_schema
from crewai.agents.agent_executor import AgentExecutor
from crewai.agents.tools_handler import ToolsHandler
from crewai.events import AgentExecutionErrorEvent, crewai_event_bus
from crewai.hooks.dispatch import HookAborted
from crewai.utilities.agent_utils import parse_tools
from crewai.utilities.file_store import get_all_files
from crewai.utilities.string_utils import sanitize_tool_name

from guardbus import ConfigError, Denied
from guardbus.adapter import with_fields

from ._codec import MESSAGES, Item
from ._context import Aborted, TaskContext, calling
from ._model import GuardedLLM
from ._tools import guarded_tool, require_spelling

_SETTINGS = (
    *("task", "agent", "crew", "prompt", "stop_words", "max_iter", "tools_names", "callbacks"),
    *("tools_description", "step_callback", "function_calling_llm", "respect_context_window"),
    *("request_within_rpm_limit", "response_model"),
)


class GuardedExecutor(AgentExecutor):
    """Runs each task on a new executor, since another task may give this one unguarded tools."""

    def invoke(self, inputs: dict[str, Any]) -> dict[str, Any]:
        try:
            return self._invoke(inputs)
        except Aborted as aborted:  # without this event, CrewAI warns of an unfinished execution
            assert self.agent is not None
            ended = AgentExecutionErrorEvent(agent=self.agent, task=self.task, error=str(aborted))
            crewai_event_bus.emit(self.agent, ended)
            raise

    def _invoke(self, inputs: Item) -> Item:
        if not isinstance(llm := self.llm, GuardedLLM):
            raise Aborted(ConfigError("An LLM overlay has replaced the guarded model. Remove it."))
        run, given, caller = llm.context(), self.task, calling.get()
        assert given is not None
        asker = caller.turn if caller and caller.run is run else None
        apart = asker is not None or given.async_execution
        task = TaskContext(run, run.child(asker or run.turn) if apart else run.turn)
        turn, executor = task.turn, self._executor(task, llm)
        error: BaseException | None = None
        try:
            output: Any = executor.invoke(run.wait(_checked, task, executor, inputs))
        except Exception as raised:
            error = raised
        self.messages = executor.messages
        if turn.stop and not asker:
            run.interrupted = run.interrupted or (given, [dict(each) for each in self.messages])
        if apart:
            run.wait(run.end_child, turn, getattr(error, "error", error), asker)
        if asker and isinstance(turn.stop, Denied):
            return {"output": turn.last_words}
        if turn.stop or run.stopped:
            raise Aborted
        if error is None:
            return dict(output)
        # Running the task again would repeat what its tools have done.
        raise Aborted(error) if task.acted and not isinstance(error, HookAborted) else error

    def _executor(self, task: TaskContext, llm: GuardedLLM) -> AgentExecutor:
        cache = self.tools_handler and self.tools_handler.cache
        tools: list[Any] = [guarded_tool(tool, task, cache) for tool in self.original_tools]
        settings: Item = {
            **{name: getattr(self, name) for name in _SETTINGS},
            "llm": with_fields(llm, task=task),
            "original_tools": tools,
            "tools": parse_tools(tools),
            "tools_handler": ToolsHandler(),
            "use_better_compaction": False,  # it adds a tool of its own halfway, past the guards
        }
        return AgentExecutor(**settings)


async def _checked(task: TaskContext, executor: Any, inputs: Item) -> Item:
    """The executor's `inputs`. What CrewAI has added to the task's own text counts as memory."""
    run, turn, prompt = task.run, task.turn, inputs["input"]
    own = build_task_prompt_with_schema(executor.task, executor.task.prompt())
    if not prompt.startswith(own):
        own = ""
    added = prompt[len(own) :]
    if turn is not run.turn:
        checked = await run.start_child(turn, [{"role": "user", "content": own}])
        own = "\n".join(message["content"] for message in checked)
    _require_reach(task, executor)
    loaded = [{"role": "user", "content": added, "retrieved": True}] if added else []
    memory = await turn.check_memory(loaded, MESSAGES)
    added = "".join(message["content"] for message in memory if "retrieved" in message)
    history = [message for message in memory if "retrieved" not in message]
    return {**inputs, "input": own + added, "history": history}


def _require_reach(task: TaskContext, executor: Any) -> None:
    names = [sanitize_tool_name(tool.name) for tool in executor.original_tools]
    require_spelling(task.turn, task.run.options, names)  # CrewAI has added its MCP tools by now
    if twice := sorted({name for name in names if names.count(name) > 1}):
        problem = f"Two tools are both called {twice[0]}, so guards cannot tell them apart."
        raise task.turn.fail(ConfigError(f"{problem} Rename one."))
    readers = task.turn.guards_on("on_input")
    if readers and executor.crew and get_all_files(executor.crew.id, executor.task.id):
        problem = f"{', '.join(readers)} cannot read the input_files of a crew or a task."
        raise task.turn.fail(ConfigError(f"{problem} Pass their text in inputs, or use a tool."))
