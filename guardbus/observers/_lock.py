"""An exclusive lock on an open file, which the system releases if its holder dies."""

from __future__ import annotations

import os
import sys
import time

if sys.platform == "win32":
    import msvcrt

    # Windows stops other processes from reading locked bytes, so lock a byte far past the end.
    _FAR_BYTE = 1 << 40

    def _try_lock(descriptor: int) -> None:
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_NBLCK, 1)

    def unlock(descriptor: int) -> None:
        os.lseek(descriptor, _FAR_BYTE, os.SEEK_SET)
        msvcrt.locking(descriptor, msvcrt.LK_UNLCK, 1)

else:
    import fcntl

    def _try_lock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)

    def unlock(descriptor: int) -> None:
        fcntl.flock(descriptor, fcntl.LOCK_UN)


def lock(descriptor: int, patience: float) -> bool:
    """Take the lock, waiting at most `patience` seconds. Return whether it was taken."""
    deadline = None
    while True:
        try:
            _try_lock(descriptor)
        except (BlockingIOError, PermissionError):
            deadline = deadline or time.monotonic() + patience
            if time.monotonic() >= deadline:
                return False
            time.sleep(0.0001)
        except OSError:  # a file system without locks
            return False
        else:
            return True
