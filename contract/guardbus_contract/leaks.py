"""Searches everything that an object refers to for a piece of text."""

import gc
import logging
import types
from typing import Any

_CODE = (type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType, types.MethodType)
# An error's context can lead to a running task, and so to the test's own variables.
_RUNNING = (types.CodeType, types.FrameType, types.CoroutineType)


def holds(root: object, *secrets: str | bytes) -> bool:
    """Whether a secret is in any string or bytes that can be reached from `root` through data."""
    texts = [each for each in secrets if isinstance(each, str)]
    raw = [each.encode() if isinstance(each, str) else each for each in secrets]
    seen: dict[int, object] = {}  # holds each, so that its id is not used again
    waiting: list[Any] = [root]
    while waiting:
        value = waiting.pop()
        if id(value) in seen or isinstance(value, (*_CODE, *_RUNNING, logging.Logger)):
            continue
        seen[id(value)] = value
        if isinstance(value, str) and any(text in value for text in texts):
            return True
        if isinstance(value, (bytes, bytearray)) and any(each in value for each in raw):
            return True
        waiting += gc.get_referents(value)
        if isinstance(value, dict):
            waiting += value  # the collector skips keys that are all strings
        elif type(value).__name__ == "DataFrame":  # and the cells of a table
            waiting += value.to_numpy().tolist()
    return False
