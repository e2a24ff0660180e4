"""A local stand-in for Aiceberg's event API, for tests and trials.

It is not Aiceberg and it detects nothing: it validates requests as the vendor documents them, and
blocks the phrases that it is told to. Its error statuses and error bodies are invented.
"""

from ._server import StandIn
from ._service import Event

__all__ = ["Event", "StandIn"]
