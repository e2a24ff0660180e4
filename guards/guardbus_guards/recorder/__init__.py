"""Records real traffic, for `guardbus replay` and `guardbus bench`."""

from ._guard import Recorder

__all__ = ["Recorder"]
