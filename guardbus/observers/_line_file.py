"""Appends to a JSON Lines file that several processes may share.

The file is opened for each line. That costs microseconds, and leaves nothing to flush, to close,
to reopen after a rotation, or to share by accident with a forked child.
"""

from __future__ import annotations

import os
from pathlib import Path

from guardbus._types.errors import ConfigError

from ._lock import locked

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_OWNER_ONLY = 0o600
_PATIENCE = 0.25
_OTHER_FORMATS = {
    b"SQLite format 3": "a SQLite database",
    b"\x1f\x8b": "compressed",
    b"\xff\xfe": "in UTF-16",
    b"\xfe\xff": "in UTF-16",
}


class LineFile:
    """A file of lines that is private to its owner, and safe for several processes and a crash.

    It can be renamed or deleted at any time: the next line starts a new file. `kind` names the
    file in errors, as in "audit". Raises `ConfigError` if `path` cannot be written, or holds a
    format that lines would damage.
    """

    def __init__(self, path: str | os.PathLike[str], *, kind: str) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise ConfigError(f'The {kind} file takes a file path, such as "{kind}.jsonl".')
        # Path.expanduser() raises for a name such as ~audit.jsonl.
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
        self._patience = _PATIENCE
        try:
            os.close(os.open(self.path, _FLAGS, _OWNER_ONLY))
            _refuse_other_formats(self.path, kind)
        except OSError as error:
            raise ConfigError(
                f"Cannot write the {kind} file {self.path}: {error.strerror}. Name a file in a "
                "folder that exists and that this process may write to."
            ) from None

    def append(self, line: str) -> None:
        """Write `line`, which has no line break, and end it. Raises `OSError` if that fails."""
        descriptor = os.open(self.path, _FLAGS, _OWNER_ONLY)
        try:
            with locked(descriptor, patience=self._patience) as held:
                # A writer that froze while it held the lock may delay us once, not on every line.
                self._patience = _PATIENCE if held else 0
                _append(descriptor, line.encode() + b"\n")
        finally:
            os.close(descriptor)


def _refuse_other_formats(path: Path, kind: str) -> None:
    if not path.is_file():  # reading a pipe or a terminal would wait
        return
    with path.open("rb") as file:
        start = file.read(16)
    for magic, other in _OTHER_FORMATS.items():
        if start.startswith(magic):
            raise ConfigError(
                f"{path} is {other}, which {kind} lines would damage. Name another file."
            )


def _append(descriptor: int, line: bytes) -> None:
    if _ends_torn(descriptor):
        line = b"\n" + line
    while line:
        line = line[os.write(descriptor, line) :]


def _ends_torn(descriptor: int) -> bool:
    try:
        os.lseek(descriptor, -1, os.SEEK_END)
    except OSError:  # it is empty, or a pipe
        return False
    return os.read(descriptor, 1) not in (b"\n", b"")
