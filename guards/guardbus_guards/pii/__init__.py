"""Finds personal data and secrets, and keeps them from models, tools, callers and history."""

from ._guard import PII
from ._names import Names
from ._spans import Span

__all__ = ["PII", "Names", "Span"]
