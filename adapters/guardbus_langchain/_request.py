"""A `ModelRequest` as a `ModelCall` and back, and the requests that go where no guard can."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from langchain.agents.middleware import ModelRequest
from langchain_core.messages import SystemMessage
from langchain_core.runnables import RunnableBinding
from langchain_core.utils.function_calling import convert_to_openai_tool

from guardbus import ConfigError, ModelCall, Tool
from guardbus.adapter import Messages

from ._messages import read_message, rewritten, strings_of, write_messages
from ._run import GraphRun

_KEPT_HISTORY = (
    "use_previous_response_id",
    "previous_response_id",
    "previous_interaction_id",
    "conversation",
    "conversation_id",
)
_HOSTED = ("mcp_servers", "web_search_options", "search_parameters")
_LIMITS = ("max_tokens", "max_completion_tokens", "max_output_tokens", "num_predict")
_NAMES = ("model", "model_name", "model_id", "deployment_name")


class Request:
    def __init__(self, run: GraphRun, request: ModelRequest[Any]) -> None:
        self._run = run
        self._request = request
        self._settings = _settings_of(request)
        self._view = Messages(run.history.to_send(request.messages), read_message)
        self._tools = [self._tool(tool) for tool in request.tools]
        system = request.system_message
        self.call = ModelCall(
            self._view,
            instructions="\n".join(strings_of(system)[0]) if system else "",
            tools=self._tools,
            model=self._first(_NAMES, str)[1],
            max_tokens=self._first(_LIMITS, int)[1],
        )

    def require_reach(self) -> None:
        """Raise if the provider would keep the conversation or run a tool, or a tool is missing."""
        options, settings = self._run.options, self._settings
        kept = [key for key in _KEPT_HISTORY if settings.get(key)]
        if kept and not options.service_history:
            raise ConfigError(
                f"With {kept[0]}, the provider keeps the conversation, where no guard can check or "
                "correct it. Turn that off, or accept it with service_history=True."
            )
        tools = [*self._request.tools, *(settings.get("tools") or ())]
        hosted = [_name_of(tool) for tool in tools if _is_hosted(tool)]
        hosted += [key for key in _HOSTED if settings.get(key) not in (None, [])]
        names = None if self._run.asked_model else self._tools
        self._run.turn.require_tools(
            names, elsewhere=options.other_tools, hosted=() if options.hosted_tools else hosted
        )

    def to_host(self, call: ModelCall) -> ModelRequest[Any]:
        request, old = self._request, self.call
        changes: dict[str, Any] = {"messages": write_messages(self._view, call.messages)}
        if call.instructions != old.instructions:
            system = rewritten(request.system_message or SystemMessage(""), [call.instructions])
            changes["system_message"] = system if call.instructions else None
        if call.tools is not old.tools:
            changes["tools"] = [self._host_tool(tool) for tool in call.tools]
        settings = dict(request.model_settings)
        if call.model != old.model:
            settings["model"] = call.model
        if call.max_tokens != old.max_tokens:
            declared = (key for key in _LIMITS if key in self._settings)
            settings[self._first(_LIMITS, int)[0] or next(declared, _LIMITS[0])] = call.max_tokens
        return request.override(model_settings=settings, **changes)

    def _first(self, keys: tuple[str, ...], kind: type) -> tuple[str | None, Any]:
        for layer in (self._request.model_settings, self._settings):
            for key in keys:
                if isinstance(layer.get(key), kind):
                    return key, layer[key]
        return None, None

    def _tool(self, tool: Any) -> Tool:
        offered = self._run.offered
        if id(tool) not in offered:
            offered[id(tool)] = tool, _described(tool)
        return offered[id(tool)][1]

    def _host_tool(self, tool: Tool) -> Any:
        for host, old in zip(self._request.tools, self._tools, strict=True):
            unchanged = vars(tool) in (vars(old), vars(Tool(tool)))
            if tool == old and unchanged:
                return host
        why = "tools can be withdrawn, but not added or changed"
        raise self._run.unapplied(why, "before_model", "around_model")


def _settings_of(request: ModelRequest[Any]) -> dict[str, Any]:
    """The model's fields, under what was bound to it, under the request's own settings."""
    model: Any = request.model
    bound = dict(request.model_settings)
    while isinstance(model, RunnableBinding):
        bound, model = {**model.kwargs, **bound}, model.bound
    settings = dict(getattr(model, "__dict__", {}))
    for layer in (settings.get("model_kwargs"), bound):
        settings.update(layer or {})
    return {**settings, **(settings.get("extra_body") or {})}


def _is_hosted(tool: Any) -> bool:
    if not isinstance(tool, Mapping):
        return False
    if "type" in tool:
        return tool["type"] not in ("function", "custom", "object")
    return not tool.keys() & {"name", "title", "toolSpec", "function_declarations"}


def _name_of(tool: Any) -> str:
    return str(tool.get("name") or tool.get("type") or next(iter(tool), "tool"))


def _described(tool: Any) -> Tool:
    if _is_hosted(tool):
        return Tool(_name_of(tool))
    try:
        schema = convert_to_openai_tool(tool)
    except ValueError:  # a format that only its provider knows
        return Tool(getattr(tool, "name", None) or _name_of(tool))
    function = schema.get("function", schema)
    return Tool(_name_of(function), function.get("description", ""), function.get("parameters"))
