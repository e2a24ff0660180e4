"""An agent as a tool: the SDK's own, with a guarded run round each call."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from agents import Agent, FunctionTool
from agents.agent_tool_input import default_tool_input_builder
from agents.tool_context import ToolContext

from guardbus.adapter import Options

from ._context import calling_run, serving
from ._function_tool import AgentInvoker, resolved
from ._run import GuardedRun, guarded_copies

_RUN_OPTIONS = ("run_config", "session", "previous_response_id", "conversation_id")


class SubAgent(AgentInvoker):
    def __init__(self, options: Options, agent: Agent[Any], arguments: Mapping[str, Any]) -> None:
        self._options = options
        self._agent = agent
        self._arguments = arguments
        # A saved state is loaded onto the agent that the tool was made of, so that is a copy too.
        self.tool: FunctionTool = guarded_copies(agent, pauses=False).root.as_tool(**arguments)
        self.tool.on_invoke_tool = self

    async def __call__(self, context: ToolContext[Any], arguments: str) -> Any:
        given = {name: self._arguments.get(name) for name in _RUN_OPTIONS}
        given["run_config"] = given["run_config"] or context.run_config
        agents = guarded_copies(self._agent, pauses=False)
        run = GuardedRun(self._options, agents, None, None, {**given, "context": context})
        # The SDK's own approvals can pause it, and only the root's state has a place for notes.
        if parent := calling_run.get():
            run.context.answers, run.context.sub_agents = parent.answers, parent.sub_agents
        snapshots = run.context.sub_agents
        run.turn.restore(snapshots.pop(context.tool_call_id, None))

        async def build_input(request: Any) -> Any:
            return await run.begin(await self._input(request))

        guarded = {name: run.sdk_options[name] for name in _RUN_OPTIONS}
        guarded |= {"input_builder": build_input, "failure_error_function": None}
        tool = agents.root.as_tool(**{**self._arguments, **guarded})
        async with run:
            try:
                with serving(run.context):
                    output = await tool.on_invoke_tool(context, arguments)
            except Exception as error:
                if run.turn.stop is None:
                    raise
                so_far = getattr(error, "run_data", None)
            else:
                if run.turn.stop is None:
                    if snapshot := run.turn.snapshot():
                        snapshots[context.tool_call_id] = snapshot
                    return output
                so_far = None
            return (await run.conclude(so_far)).final_output

    async def _input(self, request: Any) -> Any:
        if builder := self._arguments.get("input_builder"):
            return await resolved(builder(request))
        if self._arguments.get("parameters") is not None:
            return default_tool_input_builder(request)
        return request["params"]["input"]
