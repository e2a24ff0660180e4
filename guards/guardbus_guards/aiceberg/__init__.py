"""Screens an agent's traffic with Aiceberg's event API."""

from ._guard import Aiceberg

__all__ = ["Aiceberg"]
