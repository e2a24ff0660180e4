"""An exclusive lock on an open file, which the system releases if its holder dies."""

from __future__ import annotations

import os
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager

if sys.platform == "win32":
    import msvcrt

    # Windows bars readers from locked bytes, so the one that is locked lies far past the end.
    _FAR_BYTE = 1 << 40

    def _set_lock(descriptor: int, held: bool) -> None:
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK if held else msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _set_lock(descriptor: int, held: bool) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB if held else fcntl.LOCK_UN)


@contextmanager
def locked(descriptor: int, *, patience: float) -> Iterator[bool]:
    """Gives whether the lock was had within `patience` seconds. The block runs either way."""
    held = _acquire(descriptor, time.monotonic() + patience)
    try:
        yield held
    finally:
        if held:
            _set_lock(descriptor, False)  # closing is not enough: a fork may share the descriptor


def _acquire(descriptor: int, deadline: float) -> bool:
    while True:
        try:
            _set_lock(descriptor, True)
        except (BlockingIOError, PermissionError):
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.0001)
        except OSError:  # a file system without locks
            return False
        else:
            return True
