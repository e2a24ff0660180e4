"""Puts a LangChain agent, or the tools of a LangGraph graph, behind a bus."""

from importlib.util import find_spec

from guardbus import ConfigError

if not (find_spec("langchain") and find_spec("langgraph")):
    raise ConfigError(
        "guardbus_langchain needs LangChain and LangGraph. Install guardbus with its langchain "
        'extra: pip install ".[langchain]" in a checkout.'
    )

from ._approvals import answer
from ._denial import denial
from ._middleware import BusMiddleware, middleware

__all__ = ["BusMiddleware", "answer", "denial", "middleware"]
