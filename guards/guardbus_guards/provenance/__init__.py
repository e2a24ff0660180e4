"""Requires approval for a call whose destination may have come from a prompt injection."""

from ._guard import Provenance

__all__ = ["Provenance"]
