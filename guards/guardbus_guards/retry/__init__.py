"""Repeats calls that failed for a passing reason."""

from ._guard import Retry, Retrying

__all__ = ["Retry", "Retrying"]
