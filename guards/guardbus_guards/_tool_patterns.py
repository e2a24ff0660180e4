"""Names of tools, each of which may be a pattern such as "github_*"."""

from __future__ import annotations

from collections.abc import Iterable
from fnmatch import fnmatchcase

from ._loop_options import tool_names


class ToolPatterns:
    """`option` is the argument that `names` came in, for the error if they are no list of names."""

    def __init__(self, names: Iterable[str], option: str) -> None:
        self.names = sorted(tool_names(names, option))
        self._patterns = [name for name in self.names if not set(name).isdisjoint("*?[")]
        self.exact = frozenset(self.names).difference(self._patterns)

    def matching(self, tool: str) -> list[str]:
        """Those of the names and patterns that stand for `tool`."""
        patterns = [pattern for pattern in self._patterns if fnmatchcase(tool, pattern)]
        return [tool, *patterns] if tool in self.exact else patterns

    def __contains__(self, tool: str) -> bool:
        return tool in self.exact or bool(self.matching(tool))
