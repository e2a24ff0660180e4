"""Runs interceptors written for Microsoft's agent-hooks contract as one guard."""

from ._guard import AgentHooks

__all__ = ["AgentHooks"]
