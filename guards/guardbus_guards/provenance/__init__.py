"""Holds a call whose target may have come from text that an outsider wrote."""

from ._guard import Provenance

__all__ = ["Provenance"]
