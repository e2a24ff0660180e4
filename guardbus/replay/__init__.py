"""Plays recorded traffic through a chain, and says what that chain would have done differently."""

from ._replay import replay
from ._result import Change, Result, Spending

__all__ = ["Change", "Result", "Spending", "replay"]
