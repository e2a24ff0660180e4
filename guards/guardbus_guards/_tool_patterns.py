"""Lists of tool names, in which a name may be a pattern such as "github_*"."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ._options import tool_names


class ToolPatterns:
    """Tool names and patterns. `option` names the argument they came from, for error messages."""

    def __init__(self, names: Iterable[str], option: str) -> None:
        self.names = sorted(tool_names(names, option))
        self._patterns = [name for name in self.names if not set(name).isdisjoint("*?[")]
        self.exact = frozenset(self.names).difference(self._patterns)

    def matching(self, tool: str) -> list[str]:
        """The names and patterns that match `tool`."""
        patterns = [pattern for pattern in self._patterns if fnmatchcase(tool, pattern)]
        return [tool, *patterns] if tool in self.exact else patterns

    def __contains__(self, tool: str) -> bool:
        return tool in self.exact or bool(self.matching(tool))
