"""What the adapter can guard, and the set-ups that it refuses because no guard would see them."""

from __future__ import annotations

from langgraph.errors import GraphBubbleUp

from guardbus import ConfigError
from guardbus.adapter import Host

from ._context import RunContext
from ._requests import Request, is_hosted, name_of

_ABOUT_MODELS = ("before_model", "around_model", "after_model", "gate", "on_output")

AGENT = Host("guardbus_langchain", signals=(GraphBubbleUp,))
TOOL_NODE = Host(
    "A LangGraph tool node",
    lacks=("on_input", "on_memory", *_ABOUT_MODELS, "before_batch", "after_batch"),
    signals=AGENT.signals,
)

_KEPT_HISTORY = (
    "use_previous_response_id",
    "previous_response_id",
    "previous_interaction_id",
    "conversation",
    "conversation_id",
)
_HOSTED = ("mcp_servers", "web_search_options", "search_parameters")


def require_reach(run: RunContext, request: Request) -> None:
    """Raise if the provider would keep the conversation or run a tool, or a tool is missing."""
    settings = request.settings
    kept = [key for key in _KEPT_HISTORY if settings.get(key)]
    if kept and not run.options.service_history:
        raise ConfigError(
            f"With {kept[0]}, the provider stores the conversation, where guards cannot check or "
            "change it. Remove that setting, or allow it with service_history=True."
        )
    tools = [*request.request.tools, *(settings.get("tools") or ())]
    hosted = [name_of(tool) for tool in tools if is_hosted(tool)]
    hosted += [key for key in _HOSTED if settings.get(key) not in (None, [])]
    run.turn.require_tools(None if run.asked_model else request.call.tools, hosted=hosted)
