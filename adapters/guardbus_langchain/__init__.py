"""Puts a LangChain agent, or the tools of a LangGraph graph, behind a bus."""

from guardbus.adapter import require_framework

require_framework("langchain", "1.7.1", extra="langchain", module="langchain")
require_framework("langgraph", "1.3.6", extra="langchain", module="langgraph")

from ._denial import denial  # noqa: E402
from ._middleware import BusMiddleware, middleware  # noqa: E402
from ._pause import answer  # noqa: E402

__all__ = ["BusMiddleware", "answer", "denial", "middleware"]
