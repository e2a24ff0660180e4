"""Plays recorded traffic through a chain, and reports what that chain would do differently."""

from ._fingerprints import fingerprints
from ._replay import replay
from ._result import Change, Result, Spending

__all__ = ["Change", "Result", "Spending", "fingerprints", "replay"]
