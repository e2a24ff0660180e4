"""Appends to a JSON Lines file that several processes may share.

The file is opened for each line. That costs about as much as checking an open file for rotation,
and it leaves nothing to flush, to close, or to share by accident with a forked child.
"""

from __future__ import annotations

import os
from pathlib import Path

from guardbus._types.errors import ConfigError

from ._lock import lock, unlock

_FLAGS = os.O_RDWR | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_OWNER_ONLY = 0o600
_PATIENCE = 0.25  # seconds to wait for the lock, before writing without it
_OTHER_FORMATS = {
    b"SQLite format 3": "a SQLite database",
    b"\x1f\x8b": "compressed",
    b"\xff\xfe": "in UTF-16",
    b"\xfe\xff": "in UTF-16",
}


class LineFile:
    """A text file that several processes can append lines to. `AuditFile` is built on it.

    Nothing is buffered. If a crash cut the last line short, the next line starts on a line of its
    own. You can rename or delete the file at any time, and the next line then starts a new file.

    :param path: The file to append to. If it does not exist, it is created with mode 0600.
    :param kind: What error messages call the file. With `"audit"`, they say "the audit file".
    :ivar path: The absolute path of the file.
    :raises ConfigError: If the file cannot be written, or is a SQLite, gzip or UTF-16 file.
    """

    def __init__(self, path: str | os.PathLike[str], *, kind: str) -> None:
        if not isinstance(path, str | os.PathLike) or path == "":
            raise ConfigError(f'The {kind} file needs a file path, such as "{kind}.jsonl".')
        # Path.expanduser() raises for a name such as ~audit.jsonl.
        self.path = Path(os.path.expanduser(path)).absolute()  # noqa: PTH111
        self._encoded_path = os.fsencode(self.path)  # converting it for each line is slow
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
        """Write one line, followed by a line break.

        :param line: The text to write. It must not contain a line break.
        :raises OSError: If the file cannot be opened or written.
        """
        data = f"{line}\n".encode()
        descriptor = os.open(self._encoded_path, _FLAGS, _OWNER_ONLY)
        locked = False
        try:
            locked = lock(descriptor, self._patience)
            # If another writer froze while it held the lock, wait for it once, not for each line.
            self._patience = _PATIENCE if locked else 0
            if _ends_mid_line(descriptor):
                data = b"\n" + data
            while data:
                data = data[os.write(descriptor, data) :]
        finally:
            try:
                if locked:
                    unlock(descriptor)  # closing is not enough: a fork may share the descriptor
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
                f"{path} is {other}, so appending {kind} lines would damage it. Name another file."
            )


def _ends_mid_line(descriptor: int) -> bool:
    try:
        os.lseek(descriptor, -1, os.SEEK_END)
    except OSError:  # the file is empty, or is a pipe
        return False
    return os.read(descriptor, 1) not in (b"\n", b"")
