"""guardbus for LangChain and LangGraph: `create_agent(..., middleware=[middleware(bus)])`."""

from guardbus.adapter import require_framework

require_framework("langchain", "1.4", extra="langchain", module="langchain")
require_framework("langgraph", "1.2.16", extra="langchain", module="langgraph")

from ._answers import answer, approvals  # noqa: E402
from ._denial import denial  # noqa: E402
from ._middleware import BusMiddleware, middleware  # noqa: E402

__all__ = ["BusMiddleware", "answer", "approvals", "denial", "middleware"]
