"""The three errors, split by whose fault it was. None of them holds guarded content."""

from __future__ import annotations

from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ._verdicts import Deny


class ConfigError(Exception):
    """The set-up is wrong. The message names the cause and the fix."""
