"""Tells the stores about a fork, so that no child inherits a held lock or a live connection."""

import os
import threading
import weakref
from functools import partial
from typing import Protocol


class ForkAware(Protocol):
    def before_fork(self) -> None: ...

    def after_fork(self, in_child: bool) -> None: ...


_lock = threading.Lock()
_watched: weakref.WeakSet[ForkAware] = weakref.WeakSet()
_forking: list[ForkAware] = []


def watch(store: ForkAware) -> None:
    with _lock:
        _watched.add(store)


def _before() -> None:
    _lock.acquire()
    _forking.extend(_watched)
    for store in _forking:
        store.before_fork()


def _after(in_child: bool) -> None:
    while _forking:
        _forking.pop().after_fork(in_child)
    _lock.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=partial(_after, False), after_in_child=partial(_after, True)
    )
