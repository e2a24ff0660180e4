"""Ready gates, for guards that look for a phrase or a pattern, or at no text at all."""

from __future__ import annotations

import re
from collections.abc import Callable

from ._errors import ConfigError, GuardFailed


class PassThrough:
    """Releases everything, for a guard that judges a reply's tool calls or usage only."""

    def feed(self, text: str, /) -> str:
        return text


class HoldBack:
    """Holds back as much as could be the start of a match.

    `pattern` is a literal phrase, or a compiled pattern with the length of its `longest` match,
    including what it looks ahead or behind at. At a match the gate shuts for good, unless it has
    a replacement, which works as in `re.sub` and must be what the guard's check does.
    """

    def __init__(
        self,
        pattern: str | re.Pattern[str],
        *,
        longest: int | None = None,
        replace: str | Callable[[re.Match[str]], str] | None = None,
    ) -> None:
        if isinstance(pattern, str):
            if longest is not None:
                raise ConfigError("A str is a literal phrase. For a pattern, pass re.compile(...).")
            longest = len(pattern)
            pattern = re.compile(re.escape(pattern))
        if longest is None or longest < 1 or pattern.fullmatch(""):
            raise ConfigError("HoldBack needs a phrase, or a pattern and longest= of 1 or more.")
        self._pattern = pattern
        self._longest = longest
        self._replace = replace
        self._window = ""  # a little of what was released, for \b and lookbehind, then the rest
        self._position = 0
        self._shut = False

    def feed(self, text: str, /) -> str:
        if self._shut:
            return ""
        window, position = self._window + text, self._position
        undecided = len(window) - self._longest  # a match from here on may still grow or vanish
        released = []
        for match in self._pattern.finditer(window, position):
            if match.start() >= undecided:
                break
            released.append(window[position : match.start()])
            if self._replace is None:
                self._shut = True
                return "".join(released)
            if len(match[0]) > self._longest:
                raise GuardFailed(f"a match is longer than longest={self._longest}. Raise it.")
            replace = self._replace
            released.append(match.expand(replace) if isinstance(replace, str) else replace(match))
            position = match.end()
        end = max(position, undecided)
        released.append(window[position:end])
        kept = max(0, end - self._longest - 1)
        self._window, self._position = window[kept:], end - kept
        return "".join(released)
