"""Writes a message only once, where each turn's input repeats the whole conversation."""

from __future__ import annotations

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from ._content import Data

_MOST_SESSIONS = 10_000


class _Written(NamedTuple):
    run: str
    messages: list[int]  # hashes
    file: tuple[int, int]  # its inode and size, which tell whether it has been rotated since


class Repeats:
    def __init__(self, path: Path) -> None:
        self._path = path
        self._last: dict[str, _Written] = {}

    def shorten(self, session: str, run: str, step: Data) -> _Written | None:
        """Replace repeated messages with a reference. Pass the result to `remember`."""
        messages = step.get("messages", ())
        if len(messages) < 2:
            return None
        hashes, file = [hash(repr(message)) for message in messages], self._file()
        last = self._last.get(session)
        if last and last.file[0] == file[0] and last.file[1] <= file[1]:
            pairs = enumerate(zip(last.messages, hashes, strict=False))
            count = next((at for at, (old, new) in pairs if old != new), len(last.messages))
            if count := min(count, len(hashes) - 1):
                step["messages"] = messages[count:]
                step["repeats"] = {"run": last.run, "count": count}
        return _Written(run, hashes, file)

    def remember(self, session: str, written: _Written) -> None:
        self._last.pop(session, None)
        self._last[session] = _Written(written.run, written.messages, self._file())
        if len(self._last) > _MOST_SESSIONS:
            with suppress(KeyError, RuntimeError):  # another thread was quicker
                del self._last[next(iter(self._last))]

    def _file(self) -> tuple[int, int]:
        try:
            status = self._path.stat()
        except OSError:
            return -1, -1
        return status.st_ino, status.st_size
