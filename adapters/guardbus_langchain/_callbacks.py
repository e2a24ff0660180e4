"""Keeps unchecked content away from the caller's callbacks, which feed every stream."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from typing import cast

from langchain_core.callbacks import BaseCallbackHandler, BaseCallbackManager, CallbackManager
from langchain_core.runnables.config import RunnableConfig, var_child_runnable_config


def node_config() -> RunnableConfig:
    """The config of the node that is executing, to read only. `ensure_config` would copy it."""
    return var_child_runnable_config.get() or {}


class ProcessWideHandler(BaseCallbackHandler):
    """A handler that the adapter registers for every run in the process."""


class NodeCallbacks:
    """The callbacks of the node that is executing.

    `handlers` leaves out process-wide handlers, such as LangSmith's, because LangChain adds those
    to every call by itself.
    """

    def __init__(self) -> None:
        self._config = node_config()
        self.manager = cast(BaseCallbackManager, self._config.get("callbacks"))
        present = self.manager.handlers if isinstance(self.manager, BaseCallbackManager) else []
        ambient = _process_wide({*map(type, present)})
        self._ambient = [handler for handler in present if type(handler) in ambient]
        self.handlers = [handler for handler in present if type(handler) not in ambient]

    def replaced_by(self, *handlers: BaseCallbackHandler) -> BaseCallbackManager:
        manager = self.manager.copy()
        manager.set_handlers([*self._ambient, *handlers])
        return manager

    @contextmanager
    def only(self, *handlers: BaseCallbackHandler) -> Iterator[None]:
        """Inside the block, report to `handlers` in place of the caller's handlers."""
        if not (self.handlers or handlers):
            yield
            return
        config = self._config.copy()
        config["callbacks"] = self.replaced_by(*handlers)
        token = var_child_runnable_config.set(config)
        try:
            yield
        finally:
            var_child_runnable_config.reset(token)


def _process_wide(kinds: set[type]) -> set[type]:
    """Which of `kinds` are process-wide. Asking LangChain is slow, so known kinds skip that."""
    ours = {kind for kind in kinds if issubclass(kind, ProcessWideHandler)}
    if all(kind.__module__.startswith("langgraph.pregel.") for kind in kinds - ours):
        return ours
    return {*map(type, CallbackManager.configure().handlers)}


@contextmanager
def muted() -> Iterator[NodeCallbacks]:
    """Hide the caller's callbacks, or a guard that calls a model would stream what it checks."""
    callbacks = NodeCallbacks()
    with callbacks.only():
        yield callbacks
