"""Repeats calls that failed for a temporary reason."""

from ._guard import Retry, Retrying

__all__ = ["Retry", "Retrying"]
